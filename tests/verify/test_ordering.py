import pytest

from optiml.core.records import Call, Launch
from optiml.verify.ordering import disorder

OWN, SIDE, EVENT = 100, 200, 7


def launch(stream):
    return Launch("k", stream, 0, 0, (1, 1, 1), (1, 1, 1))


def call(kind, stream=0, number=0):
    return Call(kind, "cudaCall", stream, EVENT, number)


BLOCKING, FREE = call("stream", SIDE), call("stream", SIDE, 1)
FORK, JOIN = (call("record", OWN), call("wait", SIDE)), (call("record", SIDE), call("wait", OWN))


@pytest.mark.parametrize(
    ("calls", "stream", "complaint"),
    [
        ((launch(OWN), launch(OWN)), OWN, ""),
        ((FREE, *FORK, launch(SIDE), *JOIN), OWN, ""),
        ((FREE, *FORK, launch(SIDE), call("sync_stream", SIDE)), OWN, ""),
        ((BLOCKING, launch(SIDE)), 0, ""),
        ((call("copy", 0), launch(OWN)), OWN, "without waiting"),
        ((FREE, launch(SIDE), *JOIN), OWN, "without waiting"),
        ((FREE, launch(SIDE), call("sync_device")), 0, "without waiting"),
        ((FREE, *FORK, *JOIN, launch(SIDE)), OWN, "left running"),
    ],
)
def test_all_work_lies_between_the_callers_earlier_and_later_work(calls, stream, complaint):
    found = disorder(calls, stream)
    assert complaint in found
    assert bool(found) == bool(complaint)
