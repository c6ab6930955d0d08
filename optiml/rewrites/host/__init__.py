"""Rewrites of what a launcher does around its launches: see docs/rewrites.md."""

from optiml.rewrites.host import asynchronous, batch_steps, direct_buffers, finish_on_device
from optiml.rewrites.rewrite import Rewrite

REWRITES: list[Rewrite] = [direct_buffers.REWRITE, finish_on_device.REWRITE, batch_steps.REWRITE, asynchronous.REWRITE]
