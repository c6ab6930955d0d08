"""Reading a launcher's calls: does its work stay on the caller's stream, and could a graph capture it?"""

from collections import defaultdict

from optiml.core.records import Call, Calls, Launch
from optiml.toolchain.build import source_name

_LEGACY, _LEGACY_HANDLE, _PER_THREAD, _NON_BLOCKING = 0, 1, 2, 1


def disorder(calls: Calls, stream: int) -> str:
    """Why some work may run before the caller's earlier work on `stream`, or after its later work."""
    # Each stream, event and the host has a set of the work that it is known to follow. Bit 0 is the caller's.
    follows: dict[int, int] = defaultdict(int, {stream: 1})
    events: dict[int, int] = defaultdict(int)
    blocking, host, work = {_LEGACY, _PER_THREAD}, 0, list[Call | Launch]()

    def view(of: int) -> int:
        implied = blocking if of == _LEGACY else {of, _LEGACY} if of in blocking else {of}
        known = host
        for each in implied:
            known |= follows[each]
        return known

    for call in calls:
        on = _LEGACY if call.stream == _LEGACY_HANDLE else call.stream
        if isinstance(call, Launch) or call.kind == "copy":
            if not view(on) & 1:
                return f"{_name(call)} runs on another stream than the caller's, without waiting for it"
            work.append(call)
            follows[on] = view(on) | 1 << len(work)
        elif call.kind == "stream":
            (blocking.discard if call.number & _NON_BLOCKING else blocking.add)(on)
        elif call.kind == "record":
            events[call.event] = view(on)
        elif call.kind == "wait":
            follows[on] |= events[call.event]
        elif call.kind == "sync_event":
            host |= events[call.event]
        elif call.kind.startswith("sync"):
            for each in list(follows) if call.kind == "sync_device" else [on]:
                host |= view(each)
    loose = (call for index, call in enumerate(work, 1) if not view(stream) >> index & 1)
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
