"""A variable as an array, with an element for each of the points or threads that one thread stands for."""

from collections.abc import Sequence
from dataclasses import replace

from optiml.source.declined import Declined
from optiml.source.evaluate import evaluate
from optiml.source.kernel import Scope
from optiml.source.kernel.statements import assign
from optiml.source.syntax import Body, Braces, Cast, Declare, Expr, Name, Type


def expanded(declare: Declare, counts: Sequence[Expr], scope: Scope) -> Declare:
    """The array, which `first_value` fills. Arrays that start as zeros still do."""
    type, is_deduced = scope.type_of(Name(declare.name)), declare.type.name == "auto"
    type = type if is_deduced else declare.type
    is_zeroed = isinstance(declare.value, Braces) and all(evaluate(item) == 0 for item in declare.value.items)
    is_listed = declare.dims and declare.value and not (is_zeroed and all(map(scope.constant, declare.dims)))
    if type is None or declare.type.is_reference or is_listed or (type.pointers and is_deduced):
        raise Declined(f"`{declare.name}` cannot be kept for several threads")
    kept = tuple(word for word in type.qualifiers if type.pointers or "align" in word)
    value = Braces(()) if declare.dims and declare.value else None
    return Declare(Type(type.name, type.pointers, kept), declare.name, value, (*counts, *declare.dims))


def first_value(declare: Declare) -> Body:
    """What is left in the declaration's place, over the variable's own name."""
    if declare.value is None or declare.dims:
        return ()
    is_listed = isinstance(declare.value, Braces)
    value = Cast(declare.type.bare, declare.value, style="function") if is_listed else declare.value
    return (replace(assign(Name(declare.name), value), comments=declare.comments, remark=declare.remark),)
