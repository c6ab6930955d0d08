"""The sine and the cosine of one angle from one call, which reduces the angle once and gives the same bits."""

from dataclasses import replace

from optiml.rewrites.emit.kernel_edits import Version, install
from optiml.rewrites.rewrite import KernelRewrite, Option, Settings
from optiml.source.ctype import DOUBLE, FLOAT
from optiml.source.declined import Declined
from optiml.source.kernel import Kernel, Scope, accesses, may_change
from optiml.source.kernel.accesses import UNKNOWN_BUFFER
from optiml.source.kernel.fresh_names import claim
from optiml.source.syntax import (
    Alias,
    Assign,
    Body,
    Call,
    Declare,
    Evaluate,
    Expr,
    For,
    Name,
    Node,
    Opaque,
    Stmt,
    Type,
    Unary,
)
from optiml.source.trees import assigned, children, find, is_choice, map_bodies, names, replace_where, walk

_WORDS = {"sin": "sine", "cos": "cosine"}
_BOTH = {FLOAT: "sincosf", DOUBLE: "sincos"}
_Key = tuple[str, Expr, Type]  # "sin" or "cos", the angle, and the result's type


def _key(node: Node, scope: Scope) -> _Key | None:
    if not isinstance(node, Call) or len(node.arguments) != 1 or node.receiver is not None:
        return None
    function = node.function.removeprefix("std::")
    if (name := function.removesuffix("f")) not in _WORDS or scope.source.function(function):
        return None
    angle, type = node.arguments[0], scope.type_of(node)
    is_computed = scope.is_pure(angle, loads=True) and names(angle) - scope.constants.keys()
    return (name, angle, type) if is_computed and type and type in _BOTH else None


def _surely_computed(node: Node, scope: Scope) -> list[_Key]:
    own = [key] if (key := _key(node, scope)) else []
    return own + [
        key for child in children(node)[: 1 if is_choice(node) else None] for key in _surely_computed(child, scope)
    ]


def _reach(block: Body, angle: Expr, kernel: Kernel) -> int:
    """How many plain statements, from the first on, see one value of the angle."""
    scope = kernel.scope
    loads = accesses(scope, (Evaluate(angle),))

    def changes(code: Stmt) -> bool:
        stores = [access for access in accesses(scope, (code,)) if access.kind != "read"]
        is_stored = may_change(stores, loads, kernel.facts)
        is_variable = any(store.buffer in {*names(angle), UNKNOWN_BUFFER} for store in stores)  # through a pointer
        return is_stored or is_variable or not assigned(code).isdisjoint({*names(angle), *(a.buffer for a in loads)})

    for at, statement in enumerate(block):
        match statement:
            case Declare(value=value) if scope.is_pure(value, loads=True):
                pass
            case Evaluate(Assign(_, target, value)) if scope.is_pure((target, value), loads=True):
                if changes(statement):  # but only after it has computed its value
                    return at + 1
            case _:
                return at
    return len(block)


def _paired(block: Body, kernel: Kernel, taken: set[str]) -> Body:
    scope = kernel.scope
    for at, first in enumerate(block):
        for _, angle, type in _surely_computed(first, scope) if isinstance(first, Declare | Evaluate) else ():
            run = block[at : at + _reach(block[at:], angle, kernel)]
            if {key for each in run for key in _surely_computed(each, scope)} >= {(n, angle, type) for n in _WORDS}:
                new = _with_one_call(run, angle, type, scope, taken)
                return _paired((*block[:at], *new, *block[at + len(run) :]), kernel, taken)
    return block


def _with_one_call(run: Body, angle: Expr, type: Type, scope: Scope, taken: set[str]) -> Body:
    results = {(name, angle, type): Name(claim(word, taken, ("second", "third"))) for name, word in _WORDS.items()}
    sine, cosine = results.values()
    first, *others = replace_where(run, lambda node: results.get(key) if (key := _key(node, scope)) else None)
    return (
        Declare(type, sine.name, comments=first.comments),
        Declare(type, cosine.name, joined=True),
        Evaluate(Call(_BOTH[type], (angle, Unary("&", sine), Unary("&", cosine)))),
        replace(first, comments=(), joined=False) if isinstance(first, Declare) else replace(first, comments=()),
        *others,
    )


def check_angles_are_shared(kernel: Kernel) -> Body:
    is_plain = not any(isinstance(node, Opaque | Alias) for node in walk(kernel.body))
    is_plain = is_plain and not any(declare.type.is_reference for declare in find(kernel.body, Declare))
    taken = kernel.taken | set(kernel.scope.declarations)
    body = map_bodies(kernel.body, lambda block: _paired(block, kernel, taken)) if is_plain else kernel.body
    if body == kernel.body or any(map(kernel.source.function, _BOTH.values())):
        raise Declined("it does not take the sine and the cosine of one angle")
    kernel.check_nothing_is_volatile()
    kernel.check_launches_are_known()
    return body


def options(kernel: Kernel) -> list[Option]:
    """For floats, `intrinsics` gains more where it is allowed, and cannot follow this."""
    body = kernel.analysed(check_angles_are_shared)
    is_only_way = kernel.terms.precision == "exact" or any(call.function == _BOTH[DOUBLE] for call in find(body, Call))
    is_hot = any(call.function in _BOTH.values() for call in find(tuple(find(body, For)), Call))
    return [Option(prior=(0.85 if is_only_way else 0.5) * (1 if is_hot else 0.7))]


def transform(kernel: Kernel, settings: Settings) -> str:
    note = "The sine and the cosine of one angle come from one call."
    return install(kernel, Version(kernel.analysed(check_angles_are_shared), note))


REWRITE = KernelRewrite(
    name="sincos",
    title="Take a sine and a cosine in one call",
    rationale="Both start by reducing the angle, and the compiler does that twice.",
    size="patch",
    relieves=("compute", "fp64", "latency"),
    options=options,
    transform=transform,
)
