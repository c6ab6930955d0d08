"""Finding the statements that give a host variable the value that it has at a region."""

import functools
import re
from dataclasses import dataclass

from optiml.inputs.kernel.entry import reachable
from optiml.source import Source
from optiml.source.kernel.calls import is_pure
from optiml.source.syntax import Assign, Binary, Body, Call, Declare, Evaluate, Expr, If, Opaque, Stmt, Unary
from optiml.source.trees import STEPS, assigned, children, dotted, find, has_loads, names, walk

_SET = re.compile(r"(?:\+\+|--)\s*(\w+)|(\w+)(?:\.\w+)*\s*(?:(?:[-+*/%&|^]|<<|>>)?=(?!=)|\+\+|--)")
_REFERENCE = re.compile(r"(?!.*\bconst\b)\s*\w[\w\s:<>*]*&\s*\w*\s*")


@dataclass(frozen=True)
class Definition:
    places: tuple[int, ...]  # of its statements, among those that lead to the region
    operands: frozenset[str]  # the variables and members that they read


def definition_of(name: str, before: Body, source: Source) -> Definition | None:
    """None unless running those statements again at the region would give the same value."""
    start = max((at for at, each in enumerate(before) if isinstance(each, Declare) and each.name == name), default=None)
    if start is None:
        return None
    declaration = before[start]
    assert isinstance(declaration, Declare)
    later = [at for at in range(start + 1, len(before)) if _touches(_changes(before[at], source), name)]
    if declaration.dims or declaration.type.is_reference or (declaration.value is None and not later):
        return None
    if "static" in declaration.type.qualifiers and not {"const", "constexpr"} & set(declaration.type.qualifiers):
        return None
    operands, aliased = set[str](), _aliased(before)
    if _touches(aliased, name):
        return None
    for at in (start, *later):
        read = {each for each in paths(before[at]) if each.partition(".")[0] != name}
        changed = aliased | {each for statement in before[at + 1 :] for each in _changes(statement, source)}
        if not _only_sets(before[at], name, source) or any(_touches(changed, each) for each in read):
            return None
        operands |= read
    return Definition((start, *later), frozenset(operands))


def paths(node: Stmt | Expr) -> list[str]:
    """The names that it mentions, each with the members that follow it: `n`, `image.width`."""
    if path := dotted(node):
        return [path]
    return [each for child in children(node) for each in paths(child)]  # type: ignore[arg-type]


def _touches(changed: set[str], path: str) -> bool:
    return any(f"{each}.".startswith(f"{path}.") or path.startswith(f"{each}.") for each in changed)


def _only_sets(statement: Stmt, name: str, source: Source) -> bool:
    simple = all(isinstance(each, Declare | Evaluate | If) for each in walk(statement) if isinstance(each, Stmt))
    calls = (call for call in find(statement, Call) if call.function != "dim3")
    is_stream = any(isinstance(each.expr, Binary) for each in find(statement, Evaluate))
    return (
        simple
        and not (is_stream or has_loads(statement))
        and assigned(statement) | {each.name for each in find(statement, Declare)} <= {name}
        and all(is_pure(call, source) for call in calls)
    )


def _changes(statement: Stmt, source: Source) -> set[str]:
    """The variables and members that it may change or hide."""
    found: set[str | None] = {statement.name} if isinstance(statement, Declare) else set()
    for node in walk(statement):
        match node:
            case Assign(target=target):
                found.add(dotted(target))
            case Unary(op, operand) if op in STEPS or op == "&":
                found.add(dotted(operand))
            case Declare(type, value=Expr() as value) if type.is_reference:
                found.add(dotted(value))
            case Binary(">>", left, right) if any(
                each.endswith(("in", "file", "ss", "stream")) for each in names(left)
            ):
                found.add(dotted(right))
            case Evaluate(Binary(">>") as reading):
                found |= names(reading)
            case Opaque(names=mentioned):
                found |= mentioned
            case Call():
                found |= _changed_by_call(node, source)
    return set(filter(None, found))


def _aliased(before: Body) -> set[str]:
    """The variables and members that a pointer, a reference or a lambda may change without naming them."""
    found: set[str | None] = set()
    for node in walk(before):
        match node:
            case Declare(type, value=Expr() as value) if type.is_reference and "const" not in type.qualifiers:
                found.add(dotted(value))
            case Declare(value=Unary("&", operand)) | Assign(value=Unary("&", operand)):
                found.add(dotted(operand))
            case Opaque(text=text) if re.search(r"=\s*\[[^\]]*&", text):
                found |= {each[1] or each[2] for each in _SET.finditer(text)}
    return set(filter(None, found))


@functools.lru_cache(maxsize=256)
def _reference_places(name: str, source: Source) -> set[int]:
    """Of the parameters that a prototype, a method or a lambda of that name takes by a reference that is not const."""
    lists = re.findall(rf"\b{re.escape(name)}\s*(?:=\s*\[[^\]]*\]\s*)?\(([^()]*)\)", source.text)
    return {at for each in lists for at, parameter in enumerate(each.split(",")) if _REFERENCE.fullmatch(parameter)}


def _changed_by_call(call: Call, source: Source) -> set[str | None]:
    places = _reference_places(re.split(r"[.>:]", call.function)[-1], source)
    found = {dotted(argument) for at, argument in enumerate(call.arguments) if at in places}
    if call.receiver is not None:
        return {dotted(call.receiver), *found}
    if call.function.endswith(("swap", "tie")):
        return set(map(dotted, call.arguments))
    for callee in (each for each in source.functions if each.name == call.function.rpartition("::")[2]):
        for type, argument in zip(source.parameter_types(callee).values(), call.arguments, strict=False):
            if type.is_reference and "const" not in type.qualifiers:
                found.add(dotted(argument))
        for function in (each for each in reachable(source, callee) if each.kind == "host"):
            found |= assigned(source.body(function)) & set(source.variables)
    return found
