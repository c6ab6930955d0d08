"""A kernel with its launches, and the file that it is part of."""

import copy
import functools
import math
import re
from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from typing import Any, TypeVar

from optiml.core.records import Terms
from optiml.source import Function, read
from optiml.source.ctype import INT, Typer, is_integer, is_unsigned, size_of
from optiml.source.declined import Declined
from optiml.source.host import LaunchSite, all_launches, bound_types, members_of
from optiml.source.kernel.accesses import Access, accesses
from optiml.source.kernel.facts import Facts
from optiml.source.kernel.fresh_names import FILE_LEVEL, fresh
from optiml.source.kernel.normalise import in_normal_form
from optiml.source.kernel.poly import LONG
from optiml.source.kernel.scope import Scope
from optiml.source.syntax import Binary, Body, Cast, Conditional, Declare, Expr, Member, Name, Node, Type, TypeName
from optiml.source.trees import declared_in, dotted, find, names, transform

T = TypeVar("T")
_RESERVED = {"min", "max", "abs", "exp", "log", "pow", "half", "y0", "y1", "j0", "j1", "warpSize", "index", "round"}


class Unit:
    """A program as one text, with the terms under which it may be changed."""

    def __init__(self, text: str, entry: str, terms: Terms) -> None:
        self.text, self.entry, self.terms, self.source = text, entry, terms, read(text, terms.card.arch)
        self.assumed: defaultdict[str, list[tuple[Facts, Expr]]] = defaultdict(list)  # by all views of each kernel

    def with_text(self, text: str) -> "Unit":
        return Unit(text, self.entry, self.terms)

    @functools.cached_property
    def launches(self) -> list[LaunchSite]:
        """Those that the entry reaches, in order, and then those of the file's other host functions."""
        return all_launches(self.source, self.entry)

    @functools.cached_property
    def kernels(self) -> dict[str, "Kernel"]:
        """By name. Overloaded kernels are left out."""
        found = [function for function in self.source.functions if function.kind == "global"]
        return {f.name: Kernel(self, f) for f in found if self.source.function(f.name) is f}

    @functools.cached_property
    def reached(self) -> list[Function]:
        """The entry, and every function that it may call or launch."""
        return self.source.reachable(*self.source.overloads(self.entry.rpartition("::")[2]))

    @functools.cached_property
    def private_variables(self) -> set[str]:
        """The file-level variables to which no pointer that a kernel is given can lead."""
        is_asked_for = "cudaGetSymbolAddress" in self.source.identifiers
        return {
            name
            for name, variable in self.source.variables.items()
            if "__constant__" in variable.type.qualifiers
            or not (is_asked_for or "__managed__" in variable.type.qualifiers)
            if not variable.type.pointers
        }

    def fresh(self, hint: str) -> str:
        """A name that the file does not use anywhere: for kernels, constants and host variables."""
        return fresh(hint, self.source.identifiers, FILE_LEVEL)


class Kernel:
    def __init__(self, unit: Unit, function: Function, launches: list[LaunchSite] | None = None) -> None:
        """With `launches`, it is the kernel as those see it: one instance, or in blocks of another shape."""
        self.unit, self.source, self.terms, self.function, self.name = (
            unit,
            unit.source,
            unit.terms,
            function,
            function.name,
        )
        self.parameters: dict[str, Type] = self.source.parameter_types(function)  # as written
        self.all_launches = [site for site in unit.launches if self.source.function(site.statement.kernel) is function]
        self.launches = self.all_launches if launches is None else launches
        bindings = [site.template for site in self.launches] or [{}]
        # The values of the template parameters on which all launches agree.
        self.template = {name: v for name, v in bindings[0].items() if all(b.get(name) == v for b in bindings)}
        self.typer = self.source.typer(function, bound_types(self.template))
        hidden = {*self.parameters, *(name for _, name, _ in function.template_parameters)}
        self.constants: dict[str, Expr] = {n: v for n, v in self.source.constants.items() if n not in hidden}
        self.constants |= {name: value for name, value in self.template.items() if not isinstance(value, TypeName)}
        self.needs: list[Expr] = []  # what this view of it takes for granted, and a launch must therefore test
        self._outcomes: dict[Callable[[Kernel], Any], Any] = {}

    def analysed(self, analysis: Callable[["Kernel"], T]) -> T:
        """What the analysis gives for it, or the refusal that it raises. Many rewrites ask, so it runs once."""
        if analysis not in self._outcomes:
            try:
                self._outcomes[analysis] = analysis(self)
            except Declined as refusal:
                self._outcomes[analysis] = refusal
        if isinstance(outcome := self._outcomes[analysis], Declined):
            raise outcome
        return outcome

    def needing(self, *tests: Expr) -> "Kernel":
        """This view of it, for the launches that pass more tests."""
        other = copy.copy(self) if tests else self
        other.needs = [*self.needs, *tests] if tests else self.needs
        return other

    @property
    def written(self) -> Body:
        """The body as it stands in the file. Its nodes' spans can be edited."""
        return self.source.body(self.function)

    @functools.cached_property
    def written_scope(self) -> Scope:
        return self.scope_of(self.written)

    @functools.cached_property
    def body(self) -> Body:
        """The body in normal form. Its spans mean nothing."""
        return in_normal_form(self.written, self.source, self.function, self.typer, self.constants, self.taken)

    @functools.cached_property
    def scope(self) -> Scope:
        return self.scope_of(self.body)

    def scope_of(self, body: Body) -> Scope:
        """Of another body over its parameters."""
        return Scope(self.source, body, self.typer, self.constants)

    @functools.cached_property
    def accesses(self) -> list[Access]:
        return accesses(self.scope)

    @functools.cached_property
    def facts(self) -> Facts:
        variables: list[Expr] = [*map(Name, self.parameters)]
        for each in variables:  # it grows by the members of structs, and then by theirs
            variables += members_of(each, self.source, self.typer)
        types = {dotted(each) or "": type for each in variables if is_integer(type := self.typer.of(each))}
        largest = {
            name: 2 ** (8 * max(size_of(type) or 0, 4) - (not is_unsigned(type))) - 1 for name, type in types.items()
        }
        entry = self.unit.entry.rpartition("::")[2]
        private, assumed = self.unit.private_variables, self.unit.assumed[self.name]
        return Facts(self.launches, entry, self.terms, self.constants, largest, private, assumed)

    @property
    def conditions(self) -> list[Expr]:
        """All that a launch must test: its needs, and what analyses have assumed of the sizes and cannot prove."""
        tests = [test for facts, each in dict.fromkeys(self.unit.assumed[self.name]) for test in facts.unproved(each)]
        return [*self.needs, *(_in_64_bits(test, self.typer) for test in tests)]

    @functools.cached_property
    def block(self) -> tuple[int, int, int] | None:
        """The block's shape, if it is the same constant at every launch."""
        x, y, z = (self.facts.constant(Name(f"blockDim.{d}")) for d in "xyz")
        return (x, y, z) if x and y and z else None

    @property
    def is_one_of_several(self) -> bool:
        return len(self.launches) < len(self.all_launches)

    @property
    def may_be_timed(self) -> bool:
        """False for a kernel that the timed workloads never reach, such as the general one behind a fast path."""
        return bool(self.facts.timed_launches) or not self.launches

    @property
    def timed_threads(self) -> int | None:
        sizes = [self.facts.timed(Name(f"{kind}.{d}")) for kind in ("gridDim", "blockDim") for d in "xyz"]
        return None if None in sizes else math.prod(size or 0 for size in sizes)

    def check_launches_are_known(self) -> None:
        """Decline unless every use of the kernel's name is a launch that can be edited."""
        if not self.launches:
            raise Declined("no launch of it was found", "launch")
        spans = {site.statement.span for site in self.all_launches}
        if None in spans:
            raise Declined("it is launched from inside a macro", "launch")
        if any(re.match(r"template\s*[^\s<]", self.source.text[at:]) for at, _ in self.source.prototypes(self.name)):
            raise Declined("it is instantiated explicitly", "launch")
        known = [span for span in spans if span] + self.source.prototypes(self.name) + [self.function.span]
        tokens = self.source.tokens
        for at, token in enumerate(tokens):
            if token.text == self.name and not any(start <= token.start < end for start, end in known):
                if not self._is_variable_at(token.start) and tokens[at - 1].text not in (".", "->"):
                    raise Declined("its name is used in a way that is not a plain launch", "launch")
            elif token.kind == "directive" and f"{self.name}<<" in "".join(token.text.split()):
                raise Declined("it is launched from inside a macro", "launch")
        calls = {call.position for f in self.source.functions for call in f.launches if call.kernel == self.name}
        if len(spans) < len(calls):
            raise Declined("one of its launches is not understood", "launch")

    def check_nothing_is_volatile(self) -> None:
        if any("volatile" in type.qualifiers for type in self.parameters.values()):
            raise Declined("it has volatile accesses", "volatile")

    def _is_variable_at(self, position: int) -> bool:
        for function in self.source.functions:
            if function.span[0] <= position < function.span[1]:
                declared = [declare.name for declare in find(self.source.body(function), Declare)]
                return self.name in (*declared, *(parameter.name for parameter in function.parameters))
        return False

    @functools.cached_property
    def taken(self) -> set[str]:
        """The names that a new local variable must avoid."""
        source, body = self.source, self.written
        file_level = {*source.macros.definitions, *source.variables, *source.constants, *source.aliases}
        own = {*self.parameters, *(name for _, name, _ in self.function.template_parameters), *self.function.calls}
        functions = {function.name for function in source.functions}
        return file_level | own | functions | names(body) | declared_in(body) | _RESERVED

    def fresh(self, hint: str) -> str:
        """A name for a new local variable. The same hint gives the same name."""
        return fresh(hint, self.taken | declared_in(self.body))

    def imply(self, size: Expr, hint: str) -> str:
        """A name for a size that only the launch knows. A new kernel that mentions it gets it as a parameter."""
        name = next((name for name, known in self.facts.implied.items() if known == size), None) or self.fresh(hint)
        self.taken.add(name)
        self.facts.implied[name] = size
        self.typer.variables[name] = self.scope.typer.variables[name] = self.implied_type(size)
        return name

    def implied_type(self, size: Expr) -> Type:
        bound = size.then if isinstance(size, Conditional) else size  # the smaller of two sizes fits where one does
        is_small = str(dotted(bound)).startswith(("gridDim.", "blockDim.")) or self.typer.of(bound) == INT
        return INT if is_small else LONG


def _in_64_bits(test: Expr, typer: Typer) -> Expr:
    """With signs, so that nothing in it overflows or wraps round."""

    def change(node: Node) -> Expr | None:
        if isinstance(node, Name | Member | Cast) and is_unsigned(typer.of(node)):
            return Cast(LONG, node)
        if isinstance(node, Binary) and node.op in ("+", "-", "*") and typer.of(node) == INT:
            return replace(node, left=Cast(LONG, node.left))
        return None

    return transform(test, change)
