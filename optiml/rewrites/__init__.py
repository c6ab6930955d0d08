"""Edits that need no model. docs/rewrites.md lists them."""

from optiml.rewrites.driver import apply, moves, refusals, require_offered, survey
from optiml.source.declined import Declined

__all__ = ["Declined", "apply", "moves", "refusals", "require_offered", "survey"]
