"""Reading a launcher's calls: does its work stay on the caller's stream, and could a graph capture it?"""

from optiml.core.records import Call, Calls, Launch
from optiml.emulator.hazards.streams import StreamOrder
from optiml.toolchain.build import source_name

_PER_THREAD, _NON_BLOCKING = 2, 1


def disorder(calls: Calls, stream: int) -> str:
    """Why some work may run before the caller's earlier work on `stream`, or after its later work."""
    blocking, work = {_PER_THREAD}, list[Call | Launch]()
    order = StreamOrder(blocking.__contains__)
    order.add_work(stream)  # bit 0 is the caller's
    for call in calls:
        if isinstance(call, Launch) or call.kind == "copy":
            if order.add_work(call.stream) & 1:
                return f"{_name(call)} runs on another stream than the caller's, without waiting for it"
            work.append(call)
        elif call.kind == "stream":
            (blocking.discard if call.number & _NON_BLOCKING else blocking.add)(call.stream)
        elif call.kind == "record":
            order.record(call.event, call.stream)
        elif call.kind == "wait":
            order.wait(call.stream, call.event)
        elif call.kind == "sync_event":
            order.synchronise_event(call.event)
        elif call.kind.startswith("sync"):
            order.synchronise(None if call.kind == "sync_device" else call.stream)
    unordered = order.unordered(stream)
    loose = (call for index, call in enumerate(work, 1) if unordered >> index & 1)
    return next(
        (f"{_name(call)} is left running on a stream that the caller's does not wait for" for call in loose), ""
    )


def uses_stream(calls: Calls, stream: int) -> bool:
    return any(call.stream == stream and call.kind in ("launch", "copy", "record") for call in calls)


def capture_obstacle(calls: Calls) -> str:
    """A graph can hold a workspace from cudaMallocAsync that the call frees again, on the stream of all its work."""
    verbs = {"allocate": "allocates", "symbol": "keeps data in a device variable"}
    taken = [call for call in calls if call.name == "cudaMallocAsync"]
    for call in (call for call in calls if call not in taken):
        if verb := "synchronises" if call.kind.startswith("sync") else verbs.get(call.kind):
            return f"it {verb} ({call.name})"
    if len(taken) > sum(call.kind == "release" for call in calls):
        return "it allocates (cudaMallocAsync), and does not free that within the call"
    if taken and len({call.stream for call in calls if call.kind in ("launch", "copy", "allocate", "release")}) > 1:
        return "it allocates (cudaMallocAsync) or frees on another stream than some of its work"
    return ""


def _name(call: Call | Launch) -> str:
    return f"`{source_name(call.name)}`"
