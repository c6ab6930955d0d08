"""The sizes that a program computes from its entry's scalar parameters."""

from optiml.source.ctype import INTEGER_BYTES, is_integer, standard_name
from optiml.source.evaluate import evaluate
from optiml.source.host import trace_host
from optiml.source.lowering import as_expression
from optiml.source.outline import Function
from optiml.source.reader import Source
from optiml.source.syntax import PRECEDENCE, Binary, Call, Cast, Declare, Expr, Name, Node, Unary
from optiml.source.trees import assigned, children, dotted, find, names, substitute, transform

_OPERATORS = {"+": "+", "-": "-", "*": "*", "/": "//", "%": "%", "<<": "<<", ">>": ">>"}
_TIGHTEST = 20


def size_expressions(source: Source, entry: str) -> tuple[str, ...]:
    """The integer expressions over the entry's scalar parameters that it and its kernels compute, as Python."""
    function = source.function(entry)
    if function is None:
        return ()
    typer = source.typer(function)
    scalars = {p.name for p in function.parameters if is_integer(typer.of(Name(p.name)))}
    trace = trace_host(source, function)
    trees: list[Node] = list(trace.values)
    if function.kind == "global":
        trees += _inlined(source, function, {name: Name(name) for name in scalars})
    for site in trace.launches:
        if kernel := source.function(site.statement.kernel):
            trees += [*site.grid, *site.block, *_inlined(source, kernel, site.template | site.arguments)]
    found: dict[str, None] = {}
    for tree in trees:
        _collect(tree, scalars, found)
    return tuple(found)


def _inlined(source: Source, function: Function, arguments: dict[str, Expr], depth: int = 0) -> list[Node]:
    """The function's statements with its arguments, its temporaries and the helpers that it calls substituted."""
    body = source.body(function)
    changed = assigned(body)
    values: dict[str, Expr] = {}
    for name, value in source.constants.items():
        values[name] = substitute(value, values)
    values |= {name: Name("$") for name in changed} | {n: v for n, v in arguments.items() if n not in changed}

    def inline_call(node: Node) -> Expr | None:
        if not isinstance(node, Call) or not (callee := source.callee(node)):
            return None
        bound = {p.name: value for p, value in zip(callee.parameters, node.arguments, strict=False)}
        trees.extend(_inlined(source, callee, bound, depth + 1) if depth < 3 else ())
        result = as_expression(source.body(callee))
        return result and substitute(result, values | bound)

    trees: list[Node] = []
    for declare in find(body, Declare):
        value = transform(substitute(declare.value, values), inline_call) if declare.value else Name("$")
        is_size = standard_name(source.aliases.get(declare.type.name, declare.type).name) in (*INTEGER_BYTES, "auto")
        small = len(find(value, Node)) < 100
        values[declare.name] = value if is_size and small and declare.name not in changed else Name("$")
        trees.append(value)
    return [*trees, *transform(substitute(body, values), inline_call)]


def _collect(node: Node, scalars: set[str], found: dict[str, None]) -> None:
    for child in children(node):
        _collect(child, scalars, found)
    if isinstance(node, Expr) and (text := _python(node, scalars, 0)) and names(node):
        found[text] = None


def _python(expr: Expr, scalars: set[str], at_least: int) -> str | None:
    if dotted(expr) in scalars:
        return dotted(expr)
    match expr:
        case _ if not names(expr):
            value = evaluate(expr)
            return (str(value) if value >= 0 else f"({value})") if isinstance(value, int) else None
        case Cast(type, operand) if not type.pointers and INTEGER_BYTES.get(standard_name(type.name), 0) >= 4:
            return _python(operand, scalars, at_least)
        case Unary("-", operand):
            return (inner := _python(operand, scalars, _TIGHTEST)) and f"(-{inner})"
        case Call("min" | "max" | "std::min" | "std::max" as function, (left, right)):
            a, b = _python(left, scalars, 0), _python(right, scalars, 0)
            return a and b and f"{function[-3:]}({a}, {b})"
        case Binary(op, left, right) if op in _OPERATORS:
            a, b = _python(left, scalars, PRECEDENCE[op]), _python(right, scalars, PRECEDENCE[op] + 1)
            text = a and b and f"{a} {_OPERATORS[op]} {b}"
            return f"({text})" if text and PRECEDENCE[op] < at_least else text
    return None
