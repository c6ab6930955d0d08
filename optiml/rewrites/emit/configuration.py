"""The user's settings on whose values a rewritten kernel rests: constants, type names and #if branches.

The analyses see through all of them, so the launch tests them, and runs the original kernel once one has changed.
"""

import contextlib
from dataclasses import dataclass

from optiml.source.ctype import is_builtin_type, is_floating, is_integer, size_of
from optiml.source.declined import Declined
from optiml.source.kernel import Kernel, Scope
from optiml.source.kernel.calls import with_helpers
from optiml.source.kernel.scope import THREAD_INDICES
from optiml.source.syntax import Binary, Body, Call, Cast, Conditional, Declare, Expr, If, Literal, Name, Type, TypeName
from optiml.source.trees import has_loads, names, replace_where, walk


@dataclass(frozen=True)
class Configuration:
    at_kernel: tuple[Expr, ...]  # tests over the names that the kernel can see
    at_launch: tuple[Expr, ...]


def configuration(kernel: Kernel) -> Configuration:
    is_free = _is_free_of_its_launch(kernel)
    code = with_helpers(_without_point_indices(kernel.written) if is_free else kernel.written, kernel.source)
    types = [
        *kernel.parameters.values(),
        *(node.type for node in walk(code) if isinstance(node, Declare | Cast | TypeName)),
    ]
    own = (*_value_tests(_settings(code, kernel), kernel.written_scope), *type_tests(types, kernel.written_scope))
    launching: list[Expr] = []
    for site in kernel.launches:
        source, launch = kernel.source, site.statement
        scope = Scope(source, source.body(site.host), source.typer(site.host), source.constants)
        given = (*launch.template, *launch.arguments, *(() if is_free else launch.config[:2]))
        launching += _value_tests(
            {name for name in scope.depends_on(given) if is_integer(scope.type_of(Name(name)))}, scope
        )
    return Configuration(own, tuple(test for test in dict.fromkeys(launching) if test not in own))


def _is_free_of_its_launch(kernel: Kernel) -> bool:
    """Whether its own guards bound its points, so that nothing rests on the old grid and block."""
    with contextlib.suppress(Declined):
        bounds = [axis.upper for axis in kernel.domain.axes]
        return all(bound.atoms and bound.names <= kernel.parameters.keys() for bound in bounds)
    return False


def _without_point_indices(body: Body) -> Body:
    def is_index(node: object) -> bool:
        return isinstance(node, Declare) and len(names(node) & THREAD_INDICES) > 1 and not has_loads(node)

    return replace_where(body, lambda node: () if is_index(node) else None)


def _settings(code: Body, kernel: Kernel) -> set[str]:
    """Integers shape indices and loops. Other values keep their names, unless they decide a branch."""
    tests = [names(node.test) for node in walk(code) if isinstance(node, If | Conditional)]
    deciding = {name for test in tests if test <= kernel.constants.keys() for name in test}
    return {
        name
        for name in names(code) - kernel.template.keys()
        if name in deciding or is_integer(kernel.typer.of(Name(name)))
    }


def _value_tests(mentioned: set[str], scope: Scope) -> list[Expr]:
    values = {name: scope.constant(Name(name)) for name in sorted(mentioned & scope.constants.keys())}
    return [
        Binary("==", Name(name), _spelled(value, scope.type_of(Name(name))))
        for name, value in values.items()
        if value is not None
    ]


def _spelled(value: float, type: Type | None) -> Expr:
    return Literal(f"{float(value)}f" if type == Type("float") else str(value))


def type_tests(written: list[Type], scope: Scope) -> list[Expr]:
    """That each type name among them still stands for the kind of number that it does now."""
    tests: list[Expr] = []
    for name in dict.fromkeys(type.name for type in written if type.name in scope.typer.aliases):
        meaning = scope.typer.standard(Type(name))
        if name in scope.source.aliases and not meaning.pointers and is_builtin_type(meaning.name):
            tests.append(Binary("==", Call("sizeof", (TypeName(Type(name)),)), Literal(str(size_of(meaning)))))
            if is_integer(meaning) or (is_floating(meaning) and size_of(meaning) != 2):
                half = Cast(Type(name), Literal("0.5"))
                tests.append(Binary("!=" if is_floating(meaning) else "==", half, Literal("0")))
    return tests
