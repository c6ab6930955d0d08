"""The normalised view of a kernel: see docs/rewrites.md. Syntax trees come from optiml.source.syntax and .trees."""

from optiml.source.kernel.accesses import Access, accesses, address
from optiml.source.kernel.dependences import carried, carried_variables, distance, may_overlap, may_share_buffer
from optiml.source.kernel.domain import Axis, Domain
from optiml.source.kernel.facts import Facts
from optiml.source.kernel.find_domain import domain_of
from optiml.source.kernel.kernel import Kernel, Unit
from optiml.source.kernel.loops import Counted, Update, as_update, counted
from optiml.source.kernel.poly import ONE, ZERO, Poly, ceil_div
from optiml.source.kernel.scope import MEMORY, Scope
from optiml.source.kernel.tidy import negated, without_returns, without_unused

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
    "accesses",
    "address",
    "as_update",
    "carried",
    "carried_variables",
    "ceil_div",
    "counted",
    "distance",
    "domain_of",
    "may_overlap",
    "may_share_buffer",
    "negated",
    "without_returns",
    "without_unused",
]
