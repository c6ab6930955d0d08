"""What a launch tests before it runs a new kernel in place of the user's.

The analyses see through constants, type names and #if branches, and a view may take for granted what the timed launch
shows. Where any of that no longer holds, the original runs.
"""

import contextlib
from dataclasses import dataclass, replace

from optiml.rewrites.emit.launch_edits import at_site, tests_around
from optiml.rewrites.emit.preprocessor import ARCH, conditions, expansions
from optiml.rewrites.emit.skeleton import skeleton
from optiml.source.ctype import MERGED, is_integer, is_unsigned, size_of
from optiml.source.declined import Declined
from optiml.source.edits import Span
from optiml.source.evaluate import evaluate
from optiml.source.host import AS_TUNED
from optiml.source.kernel import Kernel, Scope, domain_of
from optiml.source.kernel.calls import with_helpers
from optiml.source.kernel.forms import THREAD_INDICES
from optiml.source.kernel.fresh_names import fresh
from optiml.source.kernel.scope import function_scope
from optiml.source.printer import show
from optiml.source.syntax import (
    Binary,
    Body,
    Call,
    Cast,
    Conditional,
    Expr,
    If,
    Literal,
    Name,
    Node,
    Type,
    TypeName,
    number,
)
from optiml.source.trees import find, names, replace_where, types_in, walk


@dataclass(frozen=True)
class Guards:
    tests: dict[Span | None, list[Expr]]  # by launch, for those that need any
    definition: str  # of a variable that the tests use, to go ahead of the kernel


def guards_of(kernel: Kernel) -> Guards:
    """A launch that an earlier rewrite put under a test does not get it again."""
    written = kernel.unit.kernels[kernel.name]
    name = fresh(f"{kernel.name}{AS_TUNED}", kernel.source.identifiers, ("again",))  # no word may replace the marker
    needs, (own, launching) = kernel.conditions, _settings_tests(kernel)
    tests: dict[Span | None, list[Expr]] = {}
    definition = ""
    own_sites = [
        s for s in written.launches if not kernel.is_one_of_several or s.template == kernel.launches[0].template
    ]
    for site in own_sites:
        known = tests_around(kernel.source, site)
        wanted = [*launching, *(at_site(written, site, need) for need in needs)]
        if earlier := next((each for each in sorted(names(tuple(known))) if AS_TUNED in each), None):
            wanted += _not_tested_by(earlier, own, kernel)
        elif definition := _definition(kernel, name, own):
            wanted.insert(0, Name(site.statement.kernel.removesuffix(kernel.name) + name))
        if wanted := [test for test in dict.fromkeys(wanted) if test not in known]:
            tests[site.statement.span] = wanted
    return Guards(tests, definition)


def _not_tested_by(variable: str, tests: list[Expr], kernel: Kernel) -> list[Expr]:
    """An earlier rewrite's variable knows nothing of the constants that were added since."""
    value = kernel.source.text.partition(f"{variable.rpartition('::')[2]} =")[2].partition(";")[0]
    tested = {" ".join(part.split()) for part in value.split("&&")}
    return [test for test in tests if show(test) not in tested]


def instance_tests(kernel: Kernel) -> list[Expr]:
    """That the template's arguments are those for which it was analysed."""
    tests: list[Expr] = []
    for name, value in kernel.template.items():
        if isinstance(value, TypeName):
            tests += _is_still(Type(name), value.type)
        elif (known := evaluate(value)) is not None:
            tests.append(Binary("==", Name(name), Literal(str(known))))
    return tests


def _definition(kernel: Kernel, name: str, tests: list[Expr]) -> str:
    """The host sees no architecture, only the list of all that the device code is built for."""
    decided = conditions(kernel)
    on_arch = " && ".join(f"({each.replace(ARCH, 'ARCH')})" for each in decided if ARCH in each)
    on_macros = " && ".join(f"({each})" for each in decided if ARCH not in each)
    parts = [*map(show, tests), *([f"{name}_for<__CUDA_ARCH_LIST__>"] if on_arch else [])]
    macros, spelled = expansions(kernel), name.upper() + "_TEXT"
    parts += [f"!__builtin_strcmp({spelled}({use}), {spelled}({meaning}))" for use, meaning in macros]
    if not parts and not on_macros:
        return ""
    return skeleton(
        "as_tuned",
        kernel=kernel.name,
        name=name,
        value=("\n    && " if macros else " && ").join(parts) or "true",
        on_arch=on_arch,
        on_macros=on_macros,
        spelled=spelled if macros else "",
    )


def _settings_tests(kernel: Kernel) -> tuple[list[Expr], list[Expr]]:
    """Over the names that the kernel sees, and over those that only its launches do."""
    is_free = _is_free_of_its_launch(kernel)
    code = with_helpers(_without_block_sizes(kernel.written) if is_free else kernel.written, kernel.source)
    types = [*kernel.parameters.values(), *types_in(code)]
    own = [*_value_tests(_settings(code, kernel), kernel.written_scope), *_type_tests(types, kernel.written_scope)]
    launching: list[Expr] = []
    for site in kernel.launches:
        source, launch, scope = kernel.source, site.statement, function_scope(kernel.source, site.host)
        if launch.template or kernel.template:
            passed = [*source.parameter_types(site.host).values(), *(each.type for each in find(launch, TypeName))]
            launching += _type_tests(passed, scope)
        given = (*launch.template, *launch.arguments, *(() if is_free else launch.config[:2]))
        launching += _value_tests(
            {name for name in scope.depends_on(given) if is_integer(scope.type_of(Name(name)))}, scope
        )
    return own, [test for test in dict.fromkeys(launching) if test not in own]


def _is_free_of_its_launch(kernel: Kernel) -> bool:
    """Whether its own guards bound its points, so that nothing rests on the old grid and block."""
    with contextlib.suppress(Declined):
        bounds = [axis.upper for axis in domain_of(kernel).axes]
        return all(bound.atoms and bound.names <= kernel.parameters.keys() for bound in bounds)
    return False


def _without_block_sizes(body: Body) -> Body:
    """`blockIdx.x * BLOCK + threadIdx.x` names the same points whatever BLOCK is."""

    def change(node: Node) -> Expr | None:
        match node:
            case Binary("+", Binary("*") as first, Name() as own) | Binary("+", Name() as own, Binary("*") as first):
                return own if own.name in THREAD_INDICES and names(first) & THREAD_INDICES else None
        return None

    return replace_where(body, change)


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


def _type_tests(written: list[Type], scope: Scope) -> list[Expr]:
    """That each type name among them still stands for the number or vector that it does now."""
    aliases = scope.source.aliases
    named = dict.fromkeys(type.name for type in written if type.name in aliases)
    meanings = {name: replace(scope.typer.standard(Type(name)), qualifiers=aliases[name].qualifiers) for name in named}
    return [test for name, meaning in meanings.items() for test in _is_still(Type(name), meaning)]


def _is_still(named: Type, meaning: Type) -> list[Expr]:
    if meaning.pointers or not (size := size_of(meaning)):
        return []
    if meaning.name not in MERGED:
        return [Call("__is_same", (TypeName(named), TypeName(meaning)))]
    all_ones, sign = (Literal(hex(2 ** (8 * size) - 1)), ">") if is_unsigned(meaning) else (number(-1), "<")
    return [
        Binary("==", Call("sizeof", (TypeName(named),)), number(size)),
        Binary("==", Cast(named, Literal("0.5")), number(0)),
        Binary(sign, Cast(named, all_ones), number(0)),
    ]
