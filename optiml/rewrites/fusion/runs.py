"""Launches in a row, with their kernels' parameters over the names of the host."""

import functools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

from optiml.rewrites.contraction.views import widest, with_digits
from optiml.rewrites.emit.launch_edits import at_site
from optiml.rewrites.fusion.formulas import Memory, Reader
from optiml.rewrites.fusion.pairs import consecutive
from optiml.rewrites.fusion.ranges import Ranges
from optiml.rewrites.serial.serial_domain import serial_points
from optiml.source.ctype import is_integer, is_pointer
from optiml.source.declined import Declined
from optiml.source.host import LaunchSite
from optiml.source.kernel import Domain, Facts, Kernel, Scope, Unit
from optiml.source.kernel.facts import are_apart
from optiml.source.kernel.scope import function_scope
from optiml.source.kernel.variants import own_copy
from optiml.source.syntax import Binary, Body, Call, Cast, Expr, Index, Member, Name, Node, Type, Unary, number
from optiml.source.trees import assigned, find, names, transform

_LONGEST_RUN = 6


@dataclass(frozen=True, eq=False)
class Run:
    unit: Unit
    sites: tuple[LaunchSite, ...]
    between: Body  # statements that every launch ahead of them may be moved past

    @functools.cached_property
    def kernels(self) -> list[Kernel]:
        return [self.unit.kernels[site.statement.kernel.rpartition("::")[2]] for site in self.sites]

    @functools.cached_property
    def host(self) -> Scope:
        return function_scope(self.unit.source, self.sites[0].host)

    def facts(self, variables: Iterable[str]) -> Facts:
        """Of the host's variables, as if they were a kernel's parameters."""
        site, own = self.sites[-1], self.kernels[0].facts
        site = replace(site, arguments={name: site.variables.get(name, Name(name)) for name in variables})
        return Facts([site], own.entry, own.terms, self.host.constants, {}, own.private)

    def apart_tests(self, read: Iterable[str], written: Iterable[str]) -> list[Expr]:
        """That no buffer which is written is one that is read, under another name."""
        pairs = [(a, b) for b in written for a in read if a != b]
        facts = self.facts({name for pair in pairs for name in pair})
        pairs = [pair for pair in pairs if facts.may_alias(*pair)]
        if not all(facts.coincide(a, b) for a, b in pairs):
            raise Declined("its buffers may overlap", "dependence")
        return [are_apart(Name(a), Name(b)) for a, b in pairs]

    def parameters(self, used: set[str], written: str = "") -> dict[str, Type]:
        """The host's variables among the names, with the types in which a kernel takes them."""
        source, host, found = self.unit.source, self.sites[0].host, {}
        if unknown := [name for name in used if name.endswith("$") or name == "$unknown"]:
            raise Declined(f"the value of `{unknown[0].partition('$')[0] or 'a variable'}` cannot be followed")
        declared = source.parameter_types(host) | {name: each.type for name, each in self.host.declarations.items()}
        for name in [name for name in declared if name in used]:
            type, own = self.host.type_of(Name(name)), declared[name]
            if type is None or own.pointers != type.pointers:
                raise Declined(f"`{name}` cannot be passed to a kernel", "host_code")
            qualifiers = ("const",) if type.pointers and name != written else ()
            found[name] = Type(own.name if own.name in source.aliases else type.name, type.pointers, qualifiers)
        return found

    def argument(self, kernel: Kernel, site: LaunchSite, name: str) -> Expr:
        """For a parameter or an implied size. A pointer is `buffer + offset`."""
        host, type = self.host, kernel.typer.of(Name(name))

        def component(node: Node) -> Expr | None:
            match node:
                case Member(Name(whole), "x" | "y" | "z" as d) if isinstance(made := host.definitions.get(whole), Call):
                    is_plain = made.function == "dim3" and len(made.arguments) > 1
                    return (*made.arguments, number(1))["xyz".index(d)] if is_plain else None
            return None

        value = transform(at_site(kernel, site, Name(name)), component)
        if not host.is_pure(value) or type is None:
            raise Declined(f"the argument for `{name}` is not a plain value", "host_code")
        if is_integer(type):
            return host.resolve(value)
        if not is_pointer(type):
            return value if host.type_of(value) == type else Cast(type, value)
        match host.resolve(value):
            case Name() as buffer:
                return Binary("+", buffer, number(0))
            case Binary("+", Name() as buffer, offset) | Unary("&", Index(Name() as buffer, offset)):
                if is_pointer(host.type_of(buffer)):
                    return Binary("+", buffer, offset)
        raise Declined(f"it cannot be told which buffer `{name}` is", "host_code")

    def memory_after(self, count: int) -> Memory:
        """What the first `count` launches leave behind."""
        host, function = self.host, self.sites[0].host
        if function.owner or function.template_parameters or any(k.function.template_parameters for k in self.kernels):
            raise Declined("its kernels or its launcher are templates or methods", "launch")
        hidden = frozenset({*host.declarations, *(parameter.name for parameter in function.parameters)})
        constants = {name: value for name, value in host.constants.items() if name not in hidden}
        memory = Memory(Ranges(Scope(host.source, (), host.typer, constants, frozenset()), hidden))
        for at, (kernel, site) in enumerate(zip(self.kernels[:count], self.sites, strict=False)):
            domain = kernel.analysed(points_of)
            inputs = (*kernel.parameters, *domain.kernel.facts.implied)
            given = {name: self.argument(domain.kernel, site, name) for name in inputs}
            Reader(domain, given, memory.ranges, f"${at}$").run(memory)
        return memory


def points_of(kernel: Kernel) -> Domain:
    return widest(with_digits(serial_points(own_copy(kernel))))


def runs_of(unit: Unit) -> Iterator[Run]:
    """Those that are timed. For each last launch, the longest first."""
    before = {id(pair.late): pair for pair in consecutive(unit)}
    for site in unit.launches:
        kernel = unit.kernels.get(site.statement.kernel.rpartition("::")[2])
        is_once = sum(other.statement is site.statement for other in unit.launches) == 1
        if not kernel or not is_once or not any(timed is site for timed, _ in kernel.facts.timed_launches):
            continue
        found = [Run(unit, (site,), ())]
        while (pair := before.get(id(found[-1].sites[0]))) and len(found) < _LONGEST_RUN:
            later = found[-1].between
            if assigned(later) & names(pair.early.statement) or any("Memset" in c.function for c in find(later, Call)):
                break
            found.append(Run(unit, (pair.early, *found[-1].sites), pair.between + later))
        yield from reversed(found)
