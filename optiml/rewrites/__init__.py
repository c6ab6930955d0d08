"""Edits that need no model. docs/rewrites.md lists them."""

from optiml.rewrites.driver import apply, moves, refusals, require_offered, survey
from optiml.rewrites.inference import infer_launch
from optiml.source.declined import Declined

__all__ = ["Declined", "apply", "infer_launch", "moves", "refusals", "require_offered", "survey"]
