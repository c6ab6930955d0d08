"""The analyses of a kernel. Syntax trees come from optiml.source.syntax and .trees.

`Unit(text, entry, terms).kernels[name]` is a Kernel: its body as written and in normal form, and its launches.

- `kernel.scope` says what names mean. `scope.form(e)` is an index as a Poly, in which spellings compare equal.
- `kernel.facts` speaks of every valid launch: what it grants is proved, or else `install` tests it. `facts.timed` and
  `facts.is_usual` only serve to choose. `comparisons` turns tests into forms and back.
- `accesses` lists loads, stores and atomics; `may_overlap` and `carried` relate them; `counted` reads a loop.
- `domain_of(kernel)` gives the points that independent threads compute. Its `split` takes flat indices apart. A bound
  that only the launch knows is an implied size: use its name like a parameter's, and `install` adds the parameter.
- `phases_of(kernel)`, in `phases`, is the domain of a kernel whose threads cooperate.
"""

from optiml.source.kernel.accesses import Access, accesses, address
from optiml.source.kernel.dependences import (
    carried,
    carried_variables,
    distance,
    may_change,
    may_overlap,
    may_share_buffer,
)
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
    "may_change",
    "may_overlap",
    "may_share_buffer",
    "negated",
    "without_returns",
    "without_unused",
]
