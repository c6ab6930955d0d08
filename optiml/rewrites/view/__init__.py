"""The normalised view of a kernel: see docs/rewrites.md. Syntax trees come from optiml.source.syntax and .trees."""

from optiml.rewrites.view.accesses import Access, accesses, address
from optiml.rewrites.view.dependences import carried, carried_variables, distance, may_overlap, may_share_buffer
from optiml.rewrites.view.domain import Axis, Domain
from optiml.rewrites.view.editing import Version, aligned, install, noted, with_body
from optiml.rewrites.view.facts import Facts
from optiml.rewrites.view.kernel import Kernel, Unit
from optiml.rewrites.view.loops import Counted, Update, as_update, counted
from optiml.rewrites.view.poly import ONE, ZERO, Poly, ceil_div
from optiml.rewrites.view.scope import MEMORY, Scope
from optiml.rewrites.view.skeleton import render
from optiml.rewrites.view.tidying import negated, without_returns, without_unused

__all__ = [
    "MEMORY",
    "ONE",
    "ZERO",
    "Access",
    "Axis",
    "Counted",
    "Domain",
    "Facts",
    "Kernel",
    "Poly",
    "Scope",
    "Unit",
    "Update",
    "Version",
    "accesses",
    "address",
    "aligned",
    "as_update",
    "carried",
    "carried_variables",
    "ceil_div",
    "counted",
    "distance",
    "install",
    "may_overlap",
    "may_share_buffer",
    "negated",
    "noted",
    "render",
    "with_body",
    "without_returns",
    "without_unused",
]
