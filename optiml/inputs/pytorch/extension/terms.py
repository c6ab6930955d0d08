"""What a wrapper tells about its launches: preconditions, temporary buffers, and tensors that cannot overlap."""

import re
from dataclasses import replace

from optiml.core.errors import InputError
from optiml.core.formulas import evaluate
from optiml.inputs.pytorch.extension.values import Input, Values
from optiml.source.edits import Span
from optiml.source.expressions import ParseError
from optiml.source.parser import parse_expression
from optiml.source.printer import show
from optiml.source.syntax import Call, Cast, Expr, Name, Node
from optiml.source.tokens import closing, code_only, listed
from optiml.source.trees import names, transform

_CHECKS = ("TORCH_CHECK", "TORCH_INTERNAL_ASSERT", "AT_ASSERT", "AT_ASSERTM")


def checked_conditions(values: Values) -> dict[Span, str]:
    """What the wrapper has made sure of by the time that it reaches the site."""
    found = {}
    for check in (each for each in values.site.earlier if each.keyword in _CHECKS):
        condition = next(iter(listed(code_only(values.wrapper.tokens(check.span))[2:-2])), [])
        if not condition or {"||", "?"} & {token.text for token in condition}:
            continue
        ands = [at for at, token in enumerate(condition) if token.text == "&&"]
        for before, after in zip([-1, *ands], [*ands, len(condition)], strict=True):
            span = (condition[before + 1].start, condition[after - 1].end)
            code = values.mask[slice(*span)]
            if code.count("(") != code.count(")"):
                break
            if all(map(values.is_settled, values.wrapper.names(span))):
                found[span] = code
    return found


def preconditions(values: Values) -> tuple[str, ...]:
    formulas = (_formula(values, [span]) for span in checked_conditions(values))
    return tuple(dict.fromkeys(each for each in formulas if each and not re.fullmatch(r"(.*) == \1", each)))


def temporaries(values: Values) -> dict[str, str]:
    """The buffers that start undefined and that nothing reads after the launches, with their lengths."""
    site, wrapper, found = values.site, values.wrapper, {}
    for each in (each for each in values.inputs.values() if each.what == "pointer"):
        variable, shape = values.variables.get(each.tensor), values.shape(each.tensor)
        if values.made_by(each.tensor)[0] != "empty" or shape is None or variable not in values.homes:
            continue
        is_recast = "cast" in each.argument or each.argument.startswith("(") or each.argument == each.name
        uses = wrapper.names(wrapper.function.span).count(each.tensor)
        asked = sum(accessor.owner == each.tensor for accessor in wrapper.accessors(site.span))
        if uses == asked + 1 and not (is_recast or site.loops) and (length := _formula(values, shape)):
            found[each.name] = length
    return found


def outputs_are_new(values: Values, inputs: tuple[Input, ...]) -> bool:
    """Whether all that may be written is allocated by the wrapper, so that no caller can work in place."""
    written = [each for each in inputs if _is_mutable(each)]
    tensors = [each.tensor for each in inputs if "*" in each.type]
    return all(values.made_by(each.tensor)[0] and tensors.count(each.tensor) == 1 for each in written)


def is_only_read(values: Values, input: Input) -> bool:
    """Whether a pointer to mutable data goes nowhere but to `const` parameters."""
    if not _is_mutable(input):
        return False
    source = values.wrapper.unit
    tokens = code_only(values.wrapper.tokens(values.site.span))
    wanted, read_only = "".join(input.argument.split()), 0
    for at in (at for at, token in enumerate(tokens) if token.text == "<<<"):
        called = re.search(r"(\w+)\s*(<[^;(){}]*>)?\s*$", values.mask[values.site.span[0] : tokens[at].start])
        kernel, opener = called and source.function(called[1]), closing(tokens, at) + 1
        if not kernel or opener >= len(tokens) or tokens[opener].text != "(":
            return False
        for argument, parameter in zip(
            listed(tokens[opener + 1 : closing(tokens, opener)]), kernel.parameters, strict=False
        ):
            is_const = re.search(r"\bconst\b.*\*", parameter.type_text)
            read_only += bool(is_const and "".join(token.text for token in argument) == wanted)
    code = re.sub(r"\s", "", values.mask[slice(*values.site.span)])
    uses = len(re.findall(rf"(?<![\w.]){re.escape(wanted)}(?!\w)", code))
    is_copied = any(re.search(rf"\b{input.name}\b", copy) for copy in values.copies.values())
    has_other_spelling = input.argument == input.name and any(
        each.what == "pointer" and each.owner == input.tensor for each in values.wrapper.accessors(values.site.span)
    )
    return 0 < read_only == uses and not is_copied and not has_other_spelling


def _is_mutable(input: Input) -> bool:
    return "*" in input.type and not re.match(r"const\b", input.type)


def _formula(values: Values, factors: list[Span]) -> str:
    """The product of the expressions as a formula over the launcher's integers, or "" if there is none."""
    trial = replace(values, inputs=dict(values.inputs), copies={}, copied=set(), guards={})
    integers = {name for name, each in values.inputs.items() if not re.search(r"\*|float|double|Stream", each.type)}
    constants = values.wrapper.unit.constants

    def resolved(span: Span) -> Expr:
        if not values.is_repeatable(span):
            raise ParseError("it is no plain value")
        return transform(parse_expression(trial.translated(span)), plain)

    def plain(node: Node) -> Expr | None:
        match node:
            case Cast(type, operand) if re.search(r"int|long|size_t|unsigned", type.name):
                return operand
            case Call("std::min" | "std::max" as function, arguments):
                return Call(function[-3:], arguments)
            case Name(name) if name not in trial.inputs and (variable := values.variables.get(name)):
                is_whole = variable.value and not re.search(r"float|double", variable.type)
                return resolved(variable.value) if is_whole and variable.value else None
            case Name(name) if name in constants and name not in trial.inputs:
                return transform(constants[name], plain)
        return None

    try:
        parts = [resolved(span) for span in factors]
        formula = " * ".join(f"({show(part)})" if len(parts) > 1 else show(part) for part in parts) or "1"
        evaluate(formula, dict.fromkeys(integers, 1))
    except (ParseError, InputError):
        return ""
    is_plain = names(tuple(parts)) <= integers and "." not in formula and trial.guards.keys() <= values.guards.keys()
    return formula if is_plain else ""
