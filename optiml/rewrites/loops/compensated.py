"""Kahan's sum of floats as a plain sum in double, which lanes can share and which is at least as accurate."""

from dataclasses import replace

from optiml.source.ctype import DOUBLE, FLOAT
from optiml.source.kernel import ONE, Kernel, counted, without_unused
from optiml.source.kernel.statements import assign, plus
from optiml.source.kernel.tidy import own_jumps
from optiml.source.syntax import Assign, Binary, Body, Call, Cast, Declare, Evaluate, For, If, Name, Stmt, number
from optiml.source.trees import assigned, has_loads, map_bodies, names, replace_where


def _as_step(body: Body) -> tuple[Name, Name, Body] | None:
    """The sum and its compensation, if the statements end by adding a term to them; and those with a plain addition."""
    match body:
        case (
            *head,
            Declare(_, y, Binary("-", term, Name() as lost)) as first,
            Declare(_, t, Binary("+", a, b)),
            Evaluate(Assign("=", corrected, correction)),
            Evaluate(Assign("=", Name() as total, Name(result))),
        ) if {a, b} == {total, Name(y)} and (corrected, result) == (lost, t):
            is_kahan = correction == Binary("-", Binary("-", Name(t), total), Name(y))
            adding = Evaluate(Assign("+=", total, term), comments=first.comments)
            return (total, lost, (*head, adding)) if is_kahan else None
    return None


def in_double(kernel: Kernel) -> Body:
    """For a compensation that starts at zero just ahead of the loop, and that nothing else reads."""
    scope = kernel.scope

    def summed(statement: For, before: Body, after: Body) -> Body | None:
        own, step = counted(statement, scope), _as_step(statement.body)
        if own is None or step is None or own.step != ONE or own_jumps(own.body) or has_loads((own.start, own.stop)):
            return None
        total, lost, body = step
        start = next((each.value for each in before if isinstance(each, Declare) and each.name == lost.name), None)
        values = (total, lost, *(Name(each.name) for each in statement.body[-4:] if isinstance(each, Declare)))
        is_fresh = start is not None and scope.constant(start) == 0 and lost.name not in assigned(before) | names(after)
        others = names((replace(statement, body=body[:-1]), statement.body[-4]))
        is_fresh = is_fresh and names(own.start).isdisjoint(assigned(own.body))
        if not is_fresh or total.name in others or lost.name in names(replace(statement, body=body)):
            return None
        wide = Name(kernel.fresh(f"{total.name}_wide"))
        new = replace(statement, body=replace_where(body, {total: wide}.get))
        is_spoilt = Binary("&&", Call("isinf", (total,)), Binary("<", plus(own.start, number(1)), own.stop))
        spoiling = If(is_spoilt, (assign(total, Name("NAN")),), comments=("// As in Kahan's sum, which this was.",))
        result = (Declare(DOUBLE, wide.name, total), new, assign(total, Cast(FLOAT, wide)), spoiling)
        return result if all(scope.type_of(each) == FLOAT for each in values) else None

    def change(body: Body) -> Body:
        done: list[Stmt] = []
        for at, each in enumerate(body):
            done += (isinstance(each, For) and summed(each, body[:at], body[at + 1 :])) or (each,)
        return tuple(done)

    body = kernel.body if kernel.terms.precision == "exact" else map_bodies(kernel.body, change)
    return body if body == kernel.body else without_unused(body)
