"""Syntax trees as text."""

from collections.abc import Iterable
from dataclasses import replace

from optiml.source.syntax import (
    PRECEDENCE,
    Alias,
    Assign,
    Binary,
    Block,
    Body,
    Braces,
    Call,
    Cast,
    Conditional,
    Declare,
    Evaluate,
    Expr,
    For,
    If,
    Index,
    Jump,
    Launch,
    Literal,
    Member,
    Name,
    Node,
    Opaque,
    Stmt,
    Type,
    TypeName,
    Unary,
    While,
)
from optiml.source.trees import children, replace_where, substitute

WIDTH = 116
_ASSIGNMENT, _CHOICE, _PREFIX, _POSTFIX = 2, 3, 14, 15


def show_type(type: Type) -> str:
    stars = "*" * type.pointers + ("&" if type.is_reference else "")
    return " ".join([*type.qualifiers, type.name + stars, *(word for word in type.suffix if word != "&")])


def show(expr: Expr, at_least: int = 0) -> str:
    """The expression as C, in parentheses if it binds less tightly than `at_least`."""
    text, strength = _shown(expr)
    return f"({text})" if strength < at_least else text


def show_operand(expr: Expr) -> str:
    """The expression as C that any operator can be put next to."""
    return show(expr, _PREFIX)


def _listed(items: Iterable[Expr]) -> str:
    return ", ".join(show(item, _ASSIGNMENT) for item in items)


def _template(arguments: tuple[Expr, ...]) -> str:
    return f"<{', '.join(show(argument, PRECEDENCE['+']) for argument in arguments)}>" if arguments else ""


def _shown(expr: Expr) -> tuple[str, int]:
    match expr:
        case Literal(text) | Name(text):
            return text, _POSTFIX
        case TypeName(type):
            return show_type(type), _POSTFIX
        case Binary(op, left, right):
            strength, spaced = PRECEDENCE[op], f"{op} " if op == "," else f" {op} "
            return _side(left, op, strength) + spaced + _side(right, op, strength + 1), strength
        case Unary(op, operand) if op.startswith("post"):
            return show(operand, _POSTFIX) + op[4:], _POSTFIX
        case Unary(op, operand):
            inner = show(operand, _PREFIX)
            return (f"{op}({inner})" if inner[0] == op[0] and op[0] in "+-&" else op + inner), _PREFIX
        case Assign("+=" | "-=" as op, target, Literal("1")) if expr.spelling:
            return _shown(Unary(expr.spelling[:-2] + op[0] * 2, target))
        case Assign(op, target, value):
            return f"{show(target, _PREFIX)} {op} {show(value, _ASSIGNMENT)}", _ASSIGNMENT
        case Conditional(test, then, otherwise):
            return f"{show(test, _CHOICE + 1)} ? {show(then, _CHOICE + 1)} : {show(otherwise, _CHOICE)}", _CHOICE
        case Call(function, _, template) if function.startswith("&"):
            return function[1:] + _template(template), _POSTFIX
        case Call(".operator[]" | ".operator()" as function, arguments, _, Expr() as receiver):
            return f"{show(receiver, _POSTFIX)}{function[-2]}{_listed(arguments)}{function[-1]}", _POSTFIX
        case Call("assert", (test,)) if "," in show(test):  # a macro, which a template's commas would confuse
            return f"assert(({show(test)}))", _POSTFIX
        case Call(function, arguments, template, receiver):
            owner = show(receiver, _POSTFIX) if receiver else ""
            return f"{owner}{function}{_template(template)}({_listed(arguments)})", _POSTFIX
        case Index(base, index):
            return f"{show(base, _POSTFIX)}[{show(index)}]", _POSTFIX
        case Member(Unary("*", pointer), name):
            return f"{show(pointer, _POSTFIX)}->{name}", _POSTFIX
        case Member(base, name):
            return f"{show(base, _POSTFIX)}.{name}", _POSTFIX
        case Cast(type, operand) if expr.style == "function":
            inner = show(operand, _ASSIGNMENT)
            return show_type(type) + (inner if isinstance(operand, Braces) else f"({inner})"), _POSTFIX
        case Cast(type, operand) if expr.style:
            return f"{expr.style}<{show_type(type)}>({show(operand)})", _POSTFIX
        case Cast(type, operand):
            return f"({show_type(type)}){show(operand, _PREFIX)}", _PREFIX
        case Braces(items):
            return f"{{{_listed(items)}}}", _POSTFIX
    raise TypeError(f"{expr!r} is not an expression")


def _side(expr: Expr, op: str, at_least: int) -> str:
    """An operand, also in the parentheses that C does not need but its readers do."""
    mixed = isinstance(expr, Binary) and expr.op != op
    unclear = op in ("<<", ">>", "&", "|", "^") or (op == "||" and isinstance(expr, Binary) and expr.op == "&&")
    return show(expr, _PREFIX if mixed and unclear else at_least)


def show_body(body: Body, indent: str = "    ", depth: int = 0) -> str:
    """Statements as lines of C, each indented by `depth` times `indent`."""
    lines = _lines(replace_where(body, _as_macro))
    while lines and not lines[0]:
        lines.pop(0)
    return reindent("\n".join(part for line in lines for part in _wrapped(line, WIDTH - 4 * depth)), indent, depth)


def _as_macro(node: Node) -> Call | None:
    """The use of a macro that gives just this expression."""
    if not isinstance(node, Expr) or (form := node.macro) is None:
        return None
    arguments: dict[str, Expr] = {}
    for written, actual in (pairs := [(form.value, node)]):
        if isinstance(written, Name) and written.name in form.parameters:
            arguments[written.name] = actual
        else:
            pairs += zip(children(written), children(actual), strict=False)  # type: ignore[arg-type]
    is_safe = all(_shown(value)[1] == _POSTFIX for name, value in arguments.items() if name in form.bare)
    if is_safe and len(arguments) == len(form.parameters) and substitute(form.value, arguments) == node:
        has_commas = any(", " in show(value) and "<" in show(value) for value in arguments.values())  # of a template
        return None if has_commas else Call(form.name, tuple(arguments[name] for name in form.parameters))
    return None


def reindent(text: str, indent: str, depth: int = 0) -> str:
    """Text that is indented by fours, in the indentation of a file."""
    lines = []
    for line in text.splitlines():
        levels, spaces = divmod(len(line) - len(line.lstrip(" ")), 4)
        lines.append(indent * (depth + levels) + " " * spaces + line.lstrip(" ") if line.strip() else "")
    return "\n".join(lines)


def _lines(body: Body) -> list[str]:
    lines: list[str] = []
    previous: Stmt | None = None
    for statement in body:
        if _continues(previous, statement) and isinstance(statement, Declare) and len(lines[-1]) < WIDTH // 2:
            lines[-1] = f"{lines[-1][:-1]}, {_declarator(statement)};"
        else:
            lines += [f" {line}" if line.startswith("*") else line for line in statement.comments]
            lines += _statement(statement)
        if statement.remark:
            lines[-1] += f"  {statement.remark}"
        previous = statement
    return lines


def _continues(previous: Stmt | None, statement: Stmt) -> bool:
    if not (isinstance(previous, Declare) and isinstance(statement, Declare) and statement.joined):
        return False
    plain = not (statement.type.pointers or statement.type.suffix or statement.comments or previous.remark)
    return plain and previous.type == statement.type and statement.type.name != "auto"


def _declarator(declare: Declare) -> str:
    text = declare.name + "".join(f"[{show(dim)}]" for dim in declare.dims)
    if declare.direct and isinstance(declare.value, Call | Braces):
        return text + show(declare.value).removeprefix(declare.type.name)
    return text if declare.value is None else f"{text} = {show(declare.value, _ASSIGNMENT)}"


def _nested(head: str, body: Body, braces: bool) -> list[str]:
    inner = _lines(body)
    while inner and not inner[0]:
        inner.pop(0)
    alone = len(body) == 1 and not braces and not body[0].comments
    if alone and isinstance(body[0], Evaluate | Jump | Launch) and len(head) + len(inner[0]) < WIDTH - 20:
        return [f"{head} {inner[0]}"]
    indented = [f"    {line}" if line else "" for line in inner]
    if alone and not isinstance(body[0], Declare | Opaque | Alias) and not any(line.endswith("{") for line in inner):
        return [head, *indented]
    return [f"{head} {{".lstrip(), *indented, "}"]


def _statement(statement: Stmt) -> list[str]:
    match statement:
        case Declare(type):
            return [f"{show_type(type)} {_declarator(statement)};"]
        case Alias(name, type, text):
            return text.splitlines() or [f"using {name} = {show_type(type)};"]
        case Evaluate(expr):
            return [f"{show(expr)};"]
        case Jump(kind, value):
            return [f"{kind} {show(value)};" if value else f"{kind};"]
        case Launch(kernel, template, config, arguments):
            return [f"{kernel}{_template(template)}<<<{_listed(config)}>>>({_listed(arguments)});"]
        case Block(body):
            return _nested("", body, braces=True)
        case If(test, then, otherwise, constexpr):
            head = f"if constexpr ({show(test)})" if constexpr else f"if ({show(test)})"
            lines = _nested(head, then, statement.braces or bool(otherwise))
            if len(otherwise) == 1 and isinstance(otherwise[0], If) and not otherwise[0].comments:
                chained = _statement(replace(otherwise[0], braces=True))
                return [*lines[:-1], f"}} else {chained[0]}", *chained[1:]]
            return [*lines[:-1], *_nested("} else", otherwise, braces=True)] if otherwise else lines
        case For(init, test, step, body, pragma):
            head = f"for ({_init(init)}; {show(test) if test else ''}; {_listed(step)})"
            lines = _nested(head, body, statement.braces)
            return [f"#pragma {pragma}", *lines] if pragma else lines
        case While(test, body, False):
            return _nested(f"while ({show(test)})", body, braces=True)
        case While(test, body):
            return [*_nested("do", body, braces=True)[:-1], f"}} while ({show(test)});"]
        case Opaque(text):
            return text.splitlines()
    raise TypeError(f"{statement!r} is not a statement")


def _init(init: Body) -> str:
    parts = [_statement(statement)[0][:-1] for statement in init]
    for at, statement in enumerate(init):
        if at and isinstance(statement, Declare):
            parts[at] = "*" * statement.type.pointers + _declarator(statement)
    return ", ".join(parts)


def _wrapped(line: str, width: int) -> tuple[str, ...]:
    """Break a long line of code after a comma or before an operator, as far out of brackets as it can."""
    margin = " " * (len(line) - len(line.lstrip()) + 4)
    head, chevrons, arguments = line.partition(">>>(")
    if chevrons and len(line) > width and "//" not in line and '"' not in line:
        *first, last = _wrapped(f"{head}>>>", width - 1)
        whole = f"{last}({arguments}"
        return (*first, whole) if len(whole) <= width else (*first, f"{last}(", *_wrapped(margin + arguments, width))
    parts: list[str] = []
    while len(line) > width and not any(mark in line for mark in ("//", "/*", '"', "#")):
        depth, breaks = 0, []
        for at, character in enumerate(line[:width]):
            depth += (character in "([") - (character in ")]") + 3 * (line[at : at + 3] == "<<<")
            depth -= 3 * (line[at : at + 3] == ">>>")
            if at > max(width // 3, len(margin)) and depth == 0 and line[at - 2 : at + 2] == " = *":
                breaks.append((0, True, at))  # between the two casts of a vector copy
            elif at > max(width // 2, len(margin)) and character == " ":
                word = line[at + 1 :].split(" ", 1)[0]
                if line[at - 1] in ",;" or word in ("+", "-", "*", "&&", "||", "?", ":"):
                    breaks.append((-depth, word != "*", at))
        if not breaks:
            break
        at = max(breaks)[2]
        parts.append(line[:at])
        line = margin + line[at + 1 :]
    return (*parts, line)
