"""Runs the blocks of a launch, a batch at a time."""

import numpy as np

from optiml.emulator.hazards.ordering import Clock, Ordering
from optiml.emulator.hazards.races import RaceCheck
from optiml.emulator.kernel import Launch
from optiml.emulator.results import CannotRunError, FaultError
from optiml.emulator.sampling import corners_and_middle
from optiml.emulator.scheduler import Scheduler, site_of
from optiml.emulator.state import Batch, Run

BATCH_LANES = 1 << 14  # more would spill the registers' arrays out of the CPU's cache
BATCH_BYTES = 1 << 22  # of shared and local memory
SAMPLED_BLOCKS = 8  # a grid this small runs whole


def run_grid(run: Run, launch: Launch) -> None:
    is_sampled = run.sampled and launch.blocks > SAMPLED_BLOCKS
    cluster_ids = corners_and_middle(launch.clusters) if is_sampled else _all_clusters(launch)
    block_ids = launch.blocks_of(run.shuffler.permutation(cluster_ids) if run.shuffler else cluster_ids)
    run.start_work()
    races, undefined = dict(run.findings.races), dict(run.findings.undefined)
    try:
        _run_blocks(run, launch, block_ids)
    except FaultError as error:
        if inputs := run.completeness.unfinished_inputs(run.footprint):
            raise CannotRunError(
                f"{launch.kernel.name} reads `{inputs[0]}`, which a sample of an earlier launch left unfinished, "
                f"so this may not happen in a full run: {error}"
            ) from None
        raise
    finally:
        if run.completeness.unfinished_inputs(run.footprint):  # it may have taken its indices from garbage
            run.findings.races, run.findings.undefined = races, undefined
    run.finish_work(launch.kernel.name, partial=len(block_ids) < launch.blocks)


def blocks_per_batch(launch: Launch) -> int:
    nbytes = launch.shared_bytes + launch.width * launch.kernel.function.body.frame_bytes
    blocks = min(BATCH_LANES // launch.width, BATCH_BYTES // max(nbytes, 1))
    return max(blocks // launch.cluster_blocks, 1) * launch.cluster_blocks


def stall_error(scheduler: Scheduler) -> Exception:
    """Why a batch that waits for memory to change will never go on."""
    batch = scheduler.batch
    for sleeper in scheduler.sleepers:
        if any("shared" not in poll.modifiers and poll.opcode != "mbarrier" for poll in sleeper.loop.polls):
            return CannotRunError(
                f"In {batch.launch.kernel.name} at {site_of(sleeper.loop)}, threads wait for a value in global "
                "memory that none of the blocks being emulated writes."
            )
    sleeper = scheduler.sleepers[0]
    if sleeper.loop.awaits_mbarrier:
        text = (
            f"{batch.who(sleeper.group.lanes.index[0])} waits for a phase of an mbarrier that never completes. Check "
            "its count of arrivals, the bytes that it expects, and the parity"
        )
        return batch.stop("barrier", site_of(sleeper.loop), text)
    text = f"{batch.who(sleeper.group.lanes.index[0])} never leaves this loop: a trip changes no variable or memory"
    return batch.stop("endless_loop", site_of(sleeper.loop), text)


def _all_clusters(launch: Launch) -> np.ndarray:
    if launch.blocks * launch.width >= 1 << 30:
        raise CannotRunError(f"{launch.kernel.name} has {launch.blocks} blocks, too many to emulate.")
    return np.arange(launch.blocks // launch.cluster_blocks)


def _run_blocks(run: Run, launch: Launch, block_ids: np.ndarray) -> None:
    clock = Clock(block_ids, launch.width)
    overlapped, run.shadows = run.shadows if launch.overlapping else {}, {}
    waiting: list[Scheduler] = []  # batches that spin on memory, which a later one may write
    step = blocks_per_batch(launch)
    for first in range(0, len(block_ids), step):
        run.check_time()
        batch = Batch(run, launch, block_ids[first : first + step])
        if run.check_races:
            batch.races = RaceCheck(batch, Ordering(batch, clock, first), run.shadows, overlapped)
        waiting.append(Scheduler(batch))
        while runnable := [scheduler for scheduler in waiting if not scheduler.stalled]:
            for scheduler in runnable:
                if scheduler.run():
                    if scheduler.batch.verdict:
                        raise scheduler.batch.verdict
                    if scheduler.batch.races:
                        scheduler.batch.races.engines.check_exits()
                    waiting.remove(scheduler)
                    scheduler.batch.races = scheduler.batch.members = None  # cycles would keep its memory alive
                elif isinstance(error := stall_error(scheduler), FaultError):
                    raise error
        if sum(scheduler.batch.size for scheduler in waiting) > run.card.sm_count * run.card.threads_per_sm:
            break
    if waiting:
        raise stall_error(waiting[0])
