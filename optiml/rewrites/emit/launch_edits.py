"""Writing host code at a launch."""

import re
import textwrap
from collections import Counter
from dataclasses import replace

from optiml.rewrites.emit.functions import removal
from optiml.source import Function, Source, read
from optiml.source.ctype import is_integer, size_of
from optiml.source.declined import Declined
from optiml.source.edits import Splice, deletion, margin, splice
from optiml.source.host import LaunchSite
from optiml.source.kernel.calls import is_pure, only_computes, with_helpers
from optiml.source.kernel.kernel import Kernel
from optiml.source.printer import show_body
from optiml.source.syntax import (
    Assign,
    Binary,
    Block,
    Body,
    Call,
    Cast,
    Declare,
    Evaluate,
    Expr,
    For,
    If,
    Literal,
    Member,
    Name,
    Node,
    Opaque,
    Stmt,
    Type,
    TypeName,
    number,
)
from optiml.source.tokens import between, code_only
from optiml.source.trees import (
    T,
    contains,
    find,
    has_stores,
    names,
    operands,
    substitute,
    transform,
    uncommented,
    variable_of,
)

DIM3 = Type("dim3")


def gets_shared_memory(kernel: str, nbytes: str) -> str:
    """A host test that opts in to more than 48 KiB. On a card with less it is false, and leaves no error behind."""
    request = f"cudaFuncSetAttribute({kernel}, cudaFuncAttributeMaxDynamicSharedMemorySize, {nbytes})"
    return f"({request} == cudaSuccess || !cudaGetLastError())"


def at_site(kernel: Kernel, site: LaunchSite, tree: T) -> T:
    """Code over the kernel's parameters, as the host function would write it at the launch."""
    launch = site.statement
    if has_stores(launch):
        raise Declined("its launch has side effects", "host_code")
    values: dict[str, Expr] = {"STREAM": site.stream}
    for at, (_, name, _) in enumerate(kernel.function.template_parameters):
        if value := launch.template[at] if at < len(launch.template) else site.template.get(name):
            values[name] = (
                TypeName(Type(value.name))
                if isinstance(value, Name) and isinstance(site.template.get(name), TypeName)
                else value
            )
    for (name, written), argument in zip(kernel.parameters.items(), launch.arguments, strict=True):
        type, given = kernel.typer.standard(written), site.typer.of(argument)
        converts = is_integer(type) and given != type and not (isinstance(argument, Literal) and size_of(type) == 4)
        values[name] = Cast(type, argument) if converts else argument
    paths = [other for other in kernel.launches if other.statement.span == launch.span]  # the text serves them all
    for at, d in enumerate("xyz"):
        values[f"gridDim.{d}"] = _component(site, launch.config[0], at, {path.grid[at] for path in paths})
        values[f"blockDim.{d}"] = _component(site, launch.config[1], at, {path.block[at] for path in paths})
    tree = substitute(tree, kernel.facts.implied)
    for call in find(tuple(values[name] for name in kernel.parameters if name in names(tree)), Call):
        if not is_pure(call, kernel.source) and has_stores(with_helpers((Evaluate(call),), kernel.source)):
            raise Declined(
                f"its launch calls {call.function}, which may have side effects and would run twice", "host_code"
            )
    scoped = kernel.function.qualified_name != kernel.name
    hidden = {name for name in names(tree) & set(kernel.constants) if scoped or name in site.variables} - set(values)
    values |= {name: number(known) for name in hidden if (known := kernel.facts.constant(Name(name))) is not None}
    types = {name: value.type for name, value in values.items() if isinstance(value, TypeName)}

    def tidy(node: Node) -> Node | None:
        if isinstance(node, Binary) and node.op == "*" and Literal("1") in (node.left, node.right):
            return node.left if node.right == Literal("1") else node.right
        if isinstance(node, Cast | Declare | TypeName) and node.type.name in types:
            return replace(node, type=replace(node.type, name=types[node.type.name].name))
        return None

    return transform(substitute(tree, values), tidy)


def _component(site: LaunchSite, size: Expr, at: int, values: set[Expr]) -> Expr:
    """The x, y or z of a launch's grid or block, which has `values` on the paths that reach the launch."""
    resolved = next(iter(values)) if len(values) == 1 else None
    parameters = {parameter.name for parameter in site.host.parameters} - set(site.variables)
    if isinstance(resolved, Literal) or (isinstance(resolved, Name) and resolved.name in parameters):
        return resolved
    if isinstance(size, Call) and size.function == "dim3" and len(size.arguments) > max(at, 1):
        size = size.arguments[at]
    elif site.typer.of(size) == DIM3:
        size = Member(size, "xyz"[at])
    elif site.typer.of(size) is None:  # a number, or a dim3
        size = Member(Call("dim3", (size,)), "xyz"[at])
    return size if site.typer.of(size) == Type("int") else Cast(Type("int"), size)


def tests_around(source: Source, site: LaunchSite) -> list[Expr]:
    """The tests of the branches that the launch stands in, as the host function spells them."""
    branches = [b for b in find(source.body(site.host), If) if contains(b.then, site.statement)]
    return [test for branch in branches for test in operands(branch.test, "&&")]


def is_governed(source: Source, position: int) -> bool:
    """Whether the statement that starts there is all that an `if`, an `else` or a loop governs."""
    earlier = code_only(between(source.tokens, 0, position))
    return earlier[-1].text not in (";", "{", "}")


def replace_statement(source: Source, old: Stmt, new: Body) -> Splice:
    """In braces, if the old one is all that an `if` or a loop governs."""
    assert old.span is not None
    (start, end), gap = old.span, ""
    outer = margin(source.text, start)
    if is_governed(source, start) and (len(new) != 1 or isinstance(new[0], If | Declare)):
        new, previous = (Block(new),), between(source.tokens, 0, start)[-1]
        if previous.kind not in ("comment", "directive"):  # the brace goes on the line of what governs it
            start, gap, outer = previous.end, " ", margin(source.text, previous.start)
    depth = len(outer) // len(source.indent)
    text = show_body(new, source.indent, depth)
    return Splice((start, end), gap + textwrap.indent(text, outer[depth * len(source.indent) :]).lstrip())


def without_dead_variables(before: Source, text: str) -> str:
    """Remove the host variables and static helpers that were used before an edit and are no longer."""
    for _ in range(6):
        after = read(text, before.arch)
        edits = []
        for function in after.functions:
            old = before.function(function.qualified_name)
            is_helper = function.kind == "host" and function.is_static and not function.owner
            if is_helper and _mentions(after, function.name) == 1 < _mentions(before, function.name):
                edits.append(removal(after, function))
            elif function.kind == "host" and old:
                edits += _dead_statements(after, function, _reads(before.body(old)))
        if not edits:
            break
        text = splice(text, edits)
    return text


def _mentions(source: Source, name: str) -> int:
    return len(re.findall(rf"\b{name}\b", source.text))


def _reads(body: Body) -> Counter[str]:
    counts = Counter(name.name for name in find(body, Name))
    counts.update(name for opaque in find(body, Opaque) for name in opaque.names)
    counts.subtract(variable_of(s.expr.target) or "" for s in find(body, Evaluate) if isinstance(s.expr, Assign))
    return counts


def _dead_statements(source: Source, function: Function, read_before: Counter[str]) -> list[Splice]:
    body = source.body(function)
    reads, declarations = _reads(body), find(body, Declare)
    in_headers = {id(declare) for loop in find(body, For) for declare in loop.init}
    spans = Counter(statement.span for statement in find(body, Evaluate))  # `a = 1, b = 2;` is two with one span
    dead = {d.name for d in declarations if read_before[d.name] > 0 and reads[d.name] <= 0}
    stores = [s for s in find(body, Evaluate) if isinstance(s.expr, Assign) and variable_of(s.expr.target) in dead]
    for statement in [*declarations, *stores]:
        if isinstance(statement, Declare):
            name, value = statement.name, statement.value
        else:
            assert isinstance(statement, Evaluate) and isinstance(statement.expr, Assign)
            name, value = variable_of(statement.expr.target) or "", statement.expr.value
        is_plain = statement.span and not is_governed(source, statement.span[0]) and id(statement) not in in_headers
        if not is_plain or spans[statement.span] > 1 or not only_computes(value, source):
            dead.discard(name)
    edits = []
    for span in dict.fromkeys(d.span for d in declarations if d.name in dead and d.span):
        left = tuple(uncommented(d) for d in declarations if d.span == span and d.name not in dead)
        edits.append(replace_statement(source, left[0], left) if left else deletion(source.text, span))
    for store in stores:
        if isinstance(store.expr, Assign) and variable_of(store.expr.target) in dead and store.span:
            edits.append(deletion(source.text, store.span))
    return edits
