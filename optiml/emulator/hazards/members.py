"""Checks the member masks of shuffles, votes, matches, reductions and __syncwarp.

The hardware waits until each lane in the mask has come, with the same mask, or has exited. Here the lanes that have
come go on at once, and the others are then in their debt: they may do anything before they exit but synchronise.
"""

from typing import NamedTuple

import numpy as np

from optiml.emulator.flow import Block
from optiml.emulator.lanes import LANE_BITS, WHOLE_WARP, Lanes, warp_bits
from optiml.emulator.ptx import Instruction
from optiml.emulator.results import CannotRunError
from optiml.emulator.threads import Threads


class Meeting(NamedTuple):
    instruction: Instruction
    block: Block
    path: tuple[int, ...]  # the calls that led there


class MemberCheck:
    def __init__(self, threads: Threads) -> None:
        self.threads = threads
        self._debts: dict[Meeting, np.ndarray] = {}  # for each lane, the bits of the lanes that went on without it
        self._checked: tuple[Lanes | None, np.ndarray | None] = None, None

    def meet(self, meeting: Meeting, lanes: Lanes, members: np.ndarray, also_present: np.ndarray | int = 0) -> None:
        """`also_present` are each warp's lanes that take part from another instruction."""
        if self._debts:
            self._collect(meeting.instruction, lanes, members, meeting)
        if lanes is self._checked[0] and members is self._checked[1]:  # as in the steps of a reduction
            return
        if members.size > 1 or members[0] != WHOLE_WARP:
            self._check_masks(meeting.instruction, lanes, self.threads.expand(members))
        live = self.threads.live
        if lanes.count < live.count and (absent := live.bits & ~(lanes.bits | also_present)).any():
            named = np.bitwise_or.reduce(np.where(lanes.mask, members, 0).reshape(-1, 32), axis=1)
            if (missed := absent & named).any():
                debts = np.where(missed[:, None] & LANE_BITS, lanes.bits[:, None], 0).reshape(-1)
                self._debts[meeting] = self._debts.get(meeting, 0) | debts
                return
        self._checked = lanes, members

    def pass_barrier(self, barrier: Instruction, lanes: Lanes) -> None:
        if self._debts:
            self._collect(barrier, lanes, np.array([WHOLE_WARP], np.uint32), None)

    def _check_masks(self, instruction: Instruction, lanes: Lanes, members: np.ndarray) -> None:
        masks = members.reshape(-1, 32)
        wrong, cause = lanes.mask & (masks & LANE_BITS == 0).reshape(-1), "which leaves out its own lane"
        if not wrong.any() and (masks != masks[:, :1]).any():
            disagreeing = warp_bits((masks[:, :, None] != masks[:, None, :]).reshape(-1))
            wrong = lanes.mask & (disagreeing & members & lanes.bits.repeat(32) != 0)
            cause = "which names a lane that gives another mask"
        if wrong.any():
            lane = wrong.argmax()
            text = f"{self.threads.who(lane)} gives {_name(instruction)} the member mask {members[lane]:#x}, {cause}"
            self.threads.note_undefined("member_mask", instruction.site, f"{text}. That is undefined")

    def _collect(self, instruction: Instruction, lanes: Lanes, members: np.ndarray, here: Meeting | None) -> None:
        for missed, debts in list(self._debts.items()):
            debtors = lanes.mask & (debts & members != 0)
            if not debtors.any():
                continue
            site, name = missed.instruction.site, _name(missed.instruction)
            is_alike = here is not None and instruction.name == missed.instruction.name
            if here and is_alike and (here.path != missed.path or not missed.block.reaches(here.block)):
                raise CannotRunError(
                    f"At {site}, lanes on two sides of a branch meet in one {name}, which the emulator cannot run."
                )
            text = (
                f"the member mask of {name} names {self.threads.who(debtors.argmax())}, which does not come but "
                f"goes on to {_name(instruction)} at {instruction.site}. That is undefined, and can hang a GPU"
            )
            self.threads.note_undefined("member_mask", site, text)
            del self._debts[missed]


def _name(instruction: Instruction) -> str:
    if instruction.opcode in ("bar", "barrier"):
        return "__syncwarp()" if "warp" in instruction.modifiers else "a barrier"
    return f"{instruction.opcode}.sync"
