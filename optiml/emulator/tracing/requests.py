"""Measures of memory requests. Each takes an array with a row of 32 addresses per request, and -1 for idle lanes."""

import numpy as np

_LANE = np.arange(32)


def firsts(ordered: np.ndarray) -> np.ndarray:
    """Flags the first of each run of equal values in sorted rows."""
    flags = np.empty(ordered.shape, bool)
    flags[:, 0] = ordered[:, 0] >= 0
    np.not_equal(ordered[:, 1:], ordered[:, :-1], out=flags[:, 1:])
    return flags


def coalescing(rows: np.ndarray, size: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each request's sectors, the sectors that its bytes would fill, and its 128-byte lines."""
    ordered = np.sort(rows, axis=1)
    addresses, sectors, lines = (np.count_nonzero(firsts(ordered >> shift), axis=1) for shift in (0, 5, 7))
    return sectors, -(-addresses * size // 32), lines


def scatter(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each request's 2 MiB pages, and its lines that lie a multiple of 4 KiB from another of them."""
    ordered = np.sort(rows, axis=1)
    pages, lines = (np.count_nonzero(firsts(ordered >> shift), axis=1) for shift in (21, 7))
    places = np.bitwise_or.reduce(np.where(rows >= 0, 1 << (rows >> 7 & 31), 0), axis=1)
    return pages, lines - np.bitwise_count(places)


def phases(rows: np.ndarray) -> np.ndarray:
    """At how many different words of their sectors each request's lanes stand."""
    return np.bitwise_count(np.bitwise_or.reduce(np.where(rows >= 0, 1 << (rows >> 2 & 7), 0), axis=1))


def wavefronts(rows: np.ndarray, size: int, broadcasts: bool, pairs: bool) -> tuple[np.ndarray, np.ndarray]:
    """Each shared request's passes through the banks, and the passes that it would need without conflicts.

    A pass serves 128 bytes, so wide accesses go by half or quarter warps, or by twice that many lanes
    if neighbouring lanes read the same address.
    """
    unit = max(size, 4)
    units = np.where(rows < 0, -1, rows >> unit.bit_length() - 1 & 0x7FFFFFFF).astype(np.int32)
    paired = np.zeros(len(rows), bool)
    if unit > 4 and pairs:
        for distance in (1, 2):
            partners = units[:, _LANE ^ distance]
            paired |= ((units == partners) | (units < 0) | (partners < 0)).all(axis=1)
    passes, ideal = np.zeros((2, len(rows)), np.int64)
    banks = 128 // unit
    for chosen, together in ((~paired, banks), (paired, min(2 * banks, 32))):
        ordered = np.sort(units[chosen].reshape(-1, together), axis=1)
        counted = firsts(ordered) if broadcasts else ordered >= 0
        slots = np.arange(len(ordered))[:, None] * banks + (ordered & banks - 1)
        load = np.bincount(slots[counted], minlength=len(ordered) * banks).reshape(-1, banks).max(axis=1)
        passes[chosen] = load.reshape(-1, 32 // together).sum(axis=1)
        ideal[chosen] = (load > 0).reshape(-1, 32 // together).sum(axis=1)
    return passes, ideal


def serial_updates(rows: np.ndarray, aggregated: bool) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each sector of each atomic request: the request, the sector, and its turns at the sector's busiest address.

    With `aggregated`, a warp whose lanes all name one address takes one turn, as ptxas arranges for integer sums.
    """
    ordered = np.sort(rows, axis=1)
    active = ordered >= 0
    request, addresses, starts = active.nonzero()[0], ordered[active], firsts(ordered)[active].nonzero()[0]
    turns = np.diff(starts, append=len(addresses))
    if aggregated:
        turns[np.bincount(request[starts])[request[starts]] == 1] = 1
    sector_starts = firsts(ordered >> 5)[active][starts].nonzero()[0]
    at = starts[sector_starts]
    return request[at], addresses[at] >> 5, np.maximum.reduceat(turns, sector_starts)
