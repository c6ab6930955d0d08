"""The threads that share a point, and the statements with which they join their partial results."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from optiml.rewrites.emit.helpers import Helpers
from optiml.rewrites.loops.folds import Carried, Choice, Fold, Scan
from optiml.rewrites.loops.online_softmax import Running
from optiml.source.ctype import BOOL, FLOAT, INT, is_floating
from optiml.source.kernel import Counted, Scope
from optiml.source.kernel.operators import IDEMPOTENT, exchanged, identity, is_identity, widened
from optiml.source.kernel.statements import BARRIER, assign, constant
from optiml.source.parser import parse_expression
from optiml.source.syntax import (
    Assign,
    Binary,
    Body,
    Call,
    Cast,
    Conditional,
    Declare,
    Evaluate,
    Expr,
    If,
    Name,
    Stmt,
    Type,
    Unary,
    number,
)
from optiml.source.trees import replace_where

SLICE = Name("blockIdx.y")  # which of the blocks that share a point


@dataclass(frozen=True)
class Group:
    """Neighbouring threads; or, with a `width`, a column of a block whose rows are that wide.

    Between sweeps all lanes hold the same variables, so they take the same branches.
    """

    helpers: Helpers
    lane: Expr
    lanes: Expr
    width: Expr | None = None
    live: Expr | None = None  # false in a column past the last, which only keeps the others company at barriers
    slices: Expr | None = None  # the blocks along y that share the point

    @property
    def is_leader(self) -> Expr:
        test = Binary("==", self.lane, number(0))
        return Binary("&&", self.live, test) if self.live else test

    def sync(self) -> Stmt:
        if self.width:
            return BARRIER
        return Evaluate(Call(self.helpers.function("group_sync"), (), (self.lanes,)))

    def reduce(self, op: str, value: Expr) -> Expr:
        if self.width:
            return Call(self.helpers.function("column_reduce", op), (value,), (self.width, self.lanes))
        return Call(self.helpers.function("group_reduce", op), (value,), (self.lanes,))

    def scan(self, scan: Scan, value: Expr, restarts: Expr) -> Expr:
        """Folds the values of the earlier lanes into the variable, and gives what it would be after all."""
        kind, sizes = ("column_scan_reduce", (self.width, self.lanes)) if self.width else ("scan_reduce", (self.lanes,))
        arguments = (Name(scan.fold.variable), value, *([restarts] if scan.restarts else []))
        return Call(self.helpers.function(kind, scan.fold.op, scan.restarts, scan.keeps_nan), arguments, sizes)

    def split(self, fold: Fold, known: Mapping[str, Expr]) -> Body:
        """The value from before the loop must count once. `known` are the variables whose value is an expression."""
        if fold.op in IDEMPOTENT or (fold.variable in known and is_identity(fold.op, fold.type, known[fold.variable])):
            return ()
        is_other = Binary("!=", self.lane, number(0))
        is_other = Binary("||", is_other, Binary("!=", SLICE, number(0))) if self.slices else is_other
        return (If(is_other, (assign(Name(fold.variable), identity(fold.op, fold.type)),)),)

    def join(self, fold: Fold) -> Stmt:
        own = widened(Name(fold.variable), fold.type)
        joined = self.reduce(fold.op, own)
        if fold.takes_nan:  # as if the lane that ended on one came last
            has_nan = self.reduce("|", Cast(INT, Binary("!=", own, own)))
            joined = Binary("*", joined, Conditional(has_nan, Name("NAN"), number(1)))
        return assign(Name(fold.variable), joined)

    def around(self, loop: Counted, scope: Scope, carried: Carried, known: Mapping[str, Expr]) -> tuple[Body, ...]:
        """The statements before the loop, those of a trip, those that join lanes, and those after the last join."""
        before = [statement for fold in carried.folds for statement in self.split(fold, known)]
        body, after = loop.body, [self.join(fold) for fold in carried.folds]
        for choice in carried.choices:
            type = INT if scope.typer.standard(loop.type) == INT else Type("long long")
            trip = Name(self.helpers.owned(f"{choice.best.variable}_at", choice))
            before.append(Declare(type, trip.name, identity("max", type)))
            body = _noting(body, choice.statement, assign(trip, Name(loop.counter)))
            after += self._choose(choice, trip, type)
        last: Body = ()
        if running := carried.running:
            first, last = self._from_finite_top(running, loop, known)
            total = Fold(running.total, "+", running.total_type)
            before += [*first, *self.split(total, known)]
            raised = (self.join(Fold(running.top, "max", running.type)),)
            after += [*rescaling(running, self.helpers.owned("lane_top", running), raised), self.join(total)]
        return tuple(before), body, tuple(after), last

    def _from_finite_top(self, running: Running, loop: Counted, known: Mapping[str, Expr]) -> tuple[Body, Body]:
        """From minus infinity, a lane whose first values are masked would compute exp(-inf + inf)."""
        top, total = Name(running.top), Name(running.total)
        if known.get(running.top) == Unary("-", Name("FLT_MAX")):
            return (), ()
        lowest = parse_expression("-3.402823466e+38f" if running.type == FLOAT else "-1.7976931348623157e+308")
        first = Name(self.helpers.owned(f"first_{running.top}", running))
        masked = Call(running.exp, (Binary("-", Unary("-", Name("INFINITY")), first),))
        adding = If(Binary("<", loop.start, loop.stop), (Evaluate(Assign("+=", total, masked)),))
        has_no_term = Binary("||", Binary("==", total, number(0)), Binary("!=", total, total))
        is_unmoved = Binary("&&", Binary("==", top, lowest), has_no_term)
        restoring = If(is_unmoved, (assign(top, first), adding), comments=("// No value was above minus infinity.",))
        return (constant(running.type, first.name, top), assign(top, Call("max", (top, lowest)))), (restoring,)

    def _choose(self, choice: Choice, trip: Name, type: Type) -> Body:
        best = choice.best
        own, holds, winner = (
            Name(self.helpers.owned(hint, choice)) for hint in (f"lane_{best.variable}", "holds", "winner")
        )
        is_beaten = Binary("<" if best.op == "max" else ">", own, Name(best.variable))
        order = "min" if choice.first_wins else "max"
        wins = Binary("&&", holds, Binary("==", trip, winner))
        handed = []
        for name, own_type in choice.payloads:  # lanes that never found a better value all hold the same
            op = "max" if is_floating(own_type) else "|"
            offer = Conditional(wins, widened(Name(name), own_type), identity(op, exchanged(own_type)))
            handed.append(assign(Name(name), self.reduce(op, offer)))
        rule = f"// Among equal values, the {'first' if choice.first_wins else 'last'} wins."
        return (
            constant(best.type, own.name, Name(best.variable)),
            self.join(best),
            replace(constant(BOOL, holds.name, Unary("!", is_beaten)), comments=(rule,)),
            constant(type, winner.name, self.reduce(order, Conditional(holds, trip, identity(order, type)))),
            *handed,
            *([assign(trip, winner)] if self.slices else []),
        )


def _noting(body: Body, branch: If, note: Stmt) -> Body:
    return replace_where(body, lambda node: replace(branch, then=(*branch.then, note)) if node is branch else None)


def rescaling(running: Running, old: str, raising: Body) -> Body:
    """The statements that may raise the maximum, and the sum's correction for that."""
    factor = Call(running.exp, (Binary("-", Name(old), Name(running.top)),))
    return constant(running.type, old, Name(running.top)), *raising, Evaluate(Assign("*=", Name(running.total), factor))
