"""Loads, stores and atomics of many lanes at once, with their bounds, alignment and poison checks."""

from collections.abc import Callable

import numpy as np

from optiml.emulator.access import VERBS, Access, Addresses, Place
from optiml.emulator.kernel import variable_name
from optiml.emulator.memory import PEER_SHIFT, SHARED_POISON, WINDOWS, Buffer
from optiml.emulator.results import FaultError
from optiml.emulator.state import Batch

_FAR = 1 << 24  # bytes; an index made of poison lands much further away than any off-by-one


def load(batch: Batch, access: Access, addresses: Addresses, offset: int = 0) -> np.ndarray:
    """A value (or a row of `count` values) for each of the lanes, or a single one if all read the same."""
    gathered = None
    for place in _locate(batch, access, addresses, offset):
        values = place.buffer.rows(access.dtype, access.count).take(place.offsets >> access.shift, axis=0)
        if batch.races:
            batch.races.read(access, place)
            if place.buffer is batch.shared:
                _note_poison(batch, access, place, values)
        if place.chosen is None:
            return values
        gathered = _blank(access, len(addresses.lanes)) if gathered is None else gathered
        gathered[place.chosen] = values
    return _blank(access, 1) if gathered is None else gathered


def locate_shared(batch: Batch, access: Access, addresses: Addresses, offset: int) -> Place:
    """For an instruction that works on shared memory alone."""
    places = _locate(batch, access, addresses.for_each_lane(), offset)
    if any(place.buffer is not batch.shared for place in places):
        text = f"{batch.who(addresses.lanes[0])} gives {access.instruction.opcode} an address outside shared memory"
        raise batch.stop("out_of_bounds", access.instruction.site, text)
    return places[0]


def store(batch: Batch, access: Access, addresses: Addresses, offset: int, values: np.ndarray) -> None:
    for place in _locate(batch, access, addresses.for_each_lane(), offset):
        _write(batch, access, place, values if place.chosen is None or len(values) == 1 else values[place.chosen])


def _write(batch: Batch, access: Access, place: Place, values: np.ndarray) -> None:
    rows, at = place.buffer.rows(access.dtype, access.count), place.offsets >> access.shift
    races = None if place.buffer is batch.local else batch.races
    if not races and not batch.memory.watching:
        rows[at] = values
        batch.memory.changes += 1
        return
    changed = _differs(rows.take(at, axis=0), values)
    rows[at] = values
    batch.memory.changes += int(np.count_nonzero(changed))
    if races:
        races.write(access, place, changed, overwritten=lambda: _differs(rows.take(at, axis=0), values))
        if batch.findings.uninitialised and place.buffer.is_region and not batch.verdict:
            _refuse_poison(batch, access, place, values)


def update(
    batch: Batch,
    access: Access,
    addresses: Addresses,
    offset: int,
    apply: Callable[[Buffer, np.ndarray, np.ndarray], np.ndarray],
) -> np.ndarray:
    """An atomic. `apply(buffer, host pointers, positions among the lanes)` performs it and returns the old values."""
    old = _blank(access, len(addresses.lanes))
    for place in _locate(batch, access, addresses.for_each_lane(), offset):
        positions = np.arange(len(old)) if place.chosen is None else place.chosen
        offsets = place.offsets
        if batch.run.shuffler:
            order = batch.run.shuffler.permutation(len(positions))
            positions, offsets = positions[order], offsets[order]
        rows, at = place.buffer.rows(access.dtype, access.count), place.offsets >> access.shift
        before = rows.take(at, axis=0)
        old[positions] = apply(place.buffer, offsets + place.buffer.pointer, positions)
        changed = _differs(rows.take(at, axis=0), before)
        batch.memory.changes += bool(changed.any())
        if batch.races:
            batch.races.write(access, place, changed)
            if place.buffer is batch.shared and "exch" not in access.instruction.modifiers:
                _note_poison(batch, access, place, before)
    return old


def _blank(access: Access, length: int) -> np.ndarray:
    return np.zeros((length, access.count) if access.count > 1 else length, access.dtype)


def _differs(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    unequal = a != b
    # A row's flags, read as one integer, are much quicker to test than any(axis=1).
    return unequal if unequal.ndim == 1 else unequal.view(f"u{unequal.shape[1]}")[:, 0] != 0


def _locate(batch: Batch, access: Access, addresses: Addresses, offset: int) -> list[Place]:
    offset += access.window
    buffer = batch.shared if access.space == "shared" else batch.buffer_at(addresses.lowest + offset + access.unused[0])
    if buffer and (place := _within(batch, access, buffer, addresses, offset - buffer.origin)):
        return [place]
    addresses = addresses.for_each_lane()
    if buffer is batch.shared and (place := _in_cluster(batch, access, addresses, offset)):
        return [place]
    return _scattered(batch, access, addresses.lanes, addresses.values + offset)


def _in_cluster(batch: Batch, access: Access, addresses: Addresses, offset: int) -> Place | None:
    """The access, if it lies in the shared memory of the lanes' clusters."""
    peers, blocks = addresses.values + offset - WINDOWS["shared"] >> PEER_SHIFT, batch.launch.cluster_blocks
    if blocks == 1 or batch.recorder or peers.min() < 0 or peers.max() > blocks:
        return None
    remote = Addresses(addresses.lanes, addresses.values - (peers << PEER_SHIFT), addresses.agents)
    own = addresses.lanes // batch.width
    remote.owners = np.where(peers, own - own % blocks + peers - 1, own) * batch.width
    return _within(batch, access, batch.shared, remote, offset - batch.shared.origin)


def _within(batch: Batch, access: Access, buffer: Buffer, addresses: Addresses, shift: int) -> Place | None:
    """The access, if all of it is aligned and inside the buffer. `shift` turns addresses into offsets."""
    size, kind = access.size, access.kind
    start, end = addresses.lowest + shift + access.unused[0], addresses.highest + shift + size - access.unused[1]
    if start < buffer.start or end > buffer.end:
        return None
    if (addresses.bits | shift) & size - 1 and np.count_nonzero(addresses.values + shift & size - 1):
        return None
    if kind != "write" and end > buffer.read_end:
        buffer.read_end = end
    if kind != "read" and end > buffer.write_end:
        buffer.write_end = end
    offsets = addresses.in_copies(buffer.bases) + shift
    if buffer.space == "global":
        batch.run.footprint.add(buffer, kind, offsets, size)
    elif access.variable and batch.races and buffer is batch.shared:
        _check_variable(batch, access, addresses, start, end)
    elif (array := access.local_array) and batch.races and (start < array.start or end > array.stop):
        lane = addresses.lanes[addresses.values.argmin() if start < array.start else addresses.values.argmax()]
        text = f"{batch.who(lane)} {VERBS[access.kind]} outside a local array of {len(array)} bytes"
        batch.note_undefined("overrun", access.instruction.site, text)
    if batch.recorder:
        seen = offsets if buffer.bases is None else addresses.values + shift
        batch.recorder.access(access, buffer, addresses.lanes, seen)
    return Place(buffer, offsets, addresses.lanes, start, end, addresses.agents)


def _check_variable(batch: Batch, access: Access, addresses: Addresses, start: int, end: int) -> None:
    """Which shared array follows which is the compiler's choice."""
    extent = batch.launch.kernel.shared_extents.get(access.variable)
    if extent and (start < extent.start or end > extent.stop):
        values = addresses.values
        at, offset = (values.argmin(), start) if start < extent.start else (values.argmax(), end - access.size)
        text = (
            f"{batch.who(addresses.lanes[at])} {VERBS[access.kind]} byte {offset - extent.start} of shared "
            f"`{variable_name(access.variable)}`, which lies outside it, in another shared variable"
        )
        batch.note_undefined("overrun", access.instruction.site, text)


def _scattered(batch: Batch, access: Access, lanes: np.ndarray, addresses: np.ndarray) -> list[Place]:
    """The slow way, for lanes that point into several buffers or into none."""
    places = []
    stray = np.ones(len(lanes), bool)
    aligned = addresses % access.size == 0
    for buffer in (*batch.memory.buffers, batch.shared, batch.local):
        last = buffer.address + buffer.nbytes - access.size + access.unused[1]
        inside = (addresses >= buffer.address - access.unused[0]) & (addresses <= last)
        chosen = np.flatnonzero(inside & aligned)
        part = Addresses(lanes[chosen], addresses[chosen]) if chosen.size else None
        if part and (place := _within(batch, access, buffer, part, -buffer.origin)):
            place.chosen = chosen
            places.append(place)
            stray[chosen] = False
    if stray.any() and batch.recorder:  # a trace computes with garbage, so there a stray proves nothing
        batch.recorder.strayed = True
    elif stray.any():
        first = stray.argmax()
        raise _bad_access(batch, access, int(lanes[first]), int(addresses[first]))
    return places


def _bad_access(batch: Batch, access: Access, lane: int, address: int) -> FaultError:
    site = access.instruction.site
    action = f"{batch.who(lane)} {VERBS[access.kind]} {access.size} byte{'s' if access.size > 1 else ''}"
    buffer = batch.buffer_at(address) or batch.memory.nearest(address)
    offset = address - buffer.address if buffer else _FAR
    if buffer is None:
        where = "through a null pointer" if 0 <= address < 1 << 20 else f"at {address:#x}, which is not device memory"
    elif buffer is batch.shared:
        name, inner = batch.launch.kernel.shared_variable_at(offset)
        where = f"at byte {inner} of shared `{name}` (byte {offset} of the block's {buffer.nbytes} shared bytes)"
    else:
        where = f"at byte {offset} of `{buffer.name}`, which has {buffer.nbytes} bytes"
    if buffer and 0 <= offset <= buffer.nbytes - access.size:
        return batch.stop("misaligned", site, f"{action} {where}, and that address is not a multiple of {access.size}")
    if batch.findings.uninitialised and abs(offset) >= _FAR + (buffer.nbytes if buffer else 0):
        source = next(reversed(batch.findings.uninitialised))
        text = f"{action} {where}. The address probably comes from an uninitialised value read at {source}"
        return batch.stop("uninitialised_shared", site, text)
    return batch.stop("out_of_bounds", site, f"out of bounds: {action} {where}")


def _note_poison(batch: Batch, access: Access, place: Place, values: np.ndarray) -> None:
    site = access.instruction.site
    if site in batch.findings.uninitialised:
        return
    # Real data can equal a byte or two of the pattern, so narrow reads are judged by the whole word.
    words = values if access.size >= 4 else place.buffer.rows(np.dtype(np.uint32), 1).take(place.offsets >> 2)
    poisoned = words.reshape(-1).view(np.uint32) == SHARED_POISON
    if np.count_nonzero(poisoned):
        at = int(poisoned.argmax()) * len(words) // poisoned.size
        name, inner = batch.launch.kernel.shared_variable_at(int(place.offsets[at]) % batch.shared_stride)
        text = f"{batch.who(place.lanes[at])} reads byte {inner} of shared `{name}`, which nothing has initialised"
        batch.findings.uninitialised[site] = batch.fault("uninitialised_shared", site, text)


def _refuse_poison(batch: Batch, access: Access, place: Place, values: np.ndarray) -> None:
    """Copies and arithmetic keep the bits of a NaN, so the pattern in an output came from shared memory."""
    if access.size < 4:
        return
    poisoned = np.ascontiguousarray(values).reshape(-1).view(np.uint32) == SHARED_POISON
    if poisoned.any():
        at = int(poisoned.argmax()) * len(values) // poisoned.size
        source = next(reversed(batch.findings.uninitialised.values()))
        text = (
            f"{batch.who(place.lanes[at])} writes an uninitialised value to byte "
            f"{place.offsets[at] - place.buffer.start} of `{place.buffer.name}`. {source.message[:-1]}"
        )
        batch.verdict = batch.stop("uninitialised_shared", access.instruction.site, text)
