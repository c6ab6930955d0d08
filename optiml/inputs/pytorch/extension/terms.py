"""What a wrapper tells about its launches: preconditions, temporary buffers, and tensors that cannot overlap."""

import re
from collections.abc import Sequence
from dataclasses import replace

from optiml.core.errors import InputError
from optiml.core.formulas import evaluate
from optiml.inputs.pytorch.extension.tensors import factory_of
from optiml.inputs.pytorch.extension.values import Input, Values
from optiml.inputs.pytorch.extension.wrapper import words
from optiml.source.printer import show
from optiml.source.syntax import Call, Cast, Evaluate, Expr, Launch, Name, Node
from optiml.source.trees import chain, find, names, operands, transform

_CHECKS = ("TORCH_CHECK", "TORCH_INTERNAL_ASSERT", "AT_ASSERT", "AT_ASSERTM")


def checked_conditions(values: Values) -> list[Expr]:
    """What the wrapper has made sure of by the time that it reaches the site."""
    calls = [each.expr for each in values.site.earlier if isinstance(each, Evaluate) and isinstance(each.expr, Call)]
    tests = (test for call in calls if call.function in _CHECKS for test in operands(call.arguments[0], "&&"))
    return [test for test in tests if all(map(values.is_settled, names(test)))]


def preconditions(values: Values) -> tuple[str, ...]:
    formulas = (_formula(values, [test]) for test in checked_conditions(values))
    return tuple(dict.fromkeys(each for each in formulas if each and not re.fullmatch(r"(.*) == \1", each)))


def temporaries(values: Values) -> dict[str, str]:
    """The buffers that start undefined and that nothing reads after the launches, with their lengths."""
    site, found = values.site, dict[str, str]()
    for each in (each for each in values.inputs.values() if each.what == "pointer" and not site.loops):
        asked = [accessor for accessor in site.wrapper.accessors(site.statements) if accessor.owner == each.tensor]
        is_private = words(site.wrapper.body).count(each.tensor) == len(asked)
        is_recast = any(find(accessor.node, Cast) for accessor in asked)
        if factory_of(values.value_of(each.tensor)) == "empty" and is_private and not is_recast:
            shape = values.shape(each.tensor)
            found |= {each.name: length} if shape and (length := _formula(values, shape)) else {}
    return found


def outputs_are_new(values: Values, inputs: tuple[Input, ...]) -> bool:
    """Whether all that may be written is allocated by the wrapper, so that no caller can work in place."""
    tensors = [each.tensor for each in inputs if "*" in each.type]
    written = [each.tensor for each in inputs if _is_mutable(each)]
    return all(factory_of(values.value_of(tensor)) and tensors.count(tensor) == 1 for tensor in written)


def is_only_read(values: Values, input: Input) -> bool:
    """Whether a pointer to mutable data goes nowhere but to `const` parameters."""
    source, read_only = values.wrapper.whole, 0
    code = values.plain(tuple(each for each in values.site.statements if not values.wrapper.obstacle(each)))
    for launch in find(code, Launch):
        types = source.parameter_types(kernel).values() if (kernel := source.function(launch.kernel)) else ()
        pairs = zip(launch.arguments, types, strict=False)
        read_only += sum(given == Name(input.name) and "const" in type.qualifiers for given, type in pairs)
    is_copied = any(input.name in re.findall(r"\w+", copy) for copy in values.copies.values())
    return _is_mutable(input) and 0 < read_only == words(code).count(input.name) and not is_copied


def _is_mutable(input: Input) -> bool:
    return "*" in input.type and not input.type.startswith("const ")


def _formula(values: Values, factors: Sequence[Expr]) -> str:
    """The product of the expressions as a formula over the launcher's integers, or "" if there is none."""
    trial = replace(values, inputs=dict(values.inputs), copies={}, copied=set(), guards={})
    integers = {name for name, each in values.inputs.items() if not re.search(r"\*|float|double|Stream", each.type)}
    constants = values.wrapper.whole.constants

    def resolved(value: Expr) -> Expr:
        return transform(trial.plain(value), simplified) if values.is_repeatable(value) else Name("$unknown")

    def simplified(node: Node) -> Expr | None:
        match node:
            case Cast(type, operand) if re.search(r"int|long|size_t|unsigned", type.name):
                return operand
            case Call("std::min" | "std::max" as function, arguments):
                return Call(function[-3:], arguments)
            case Name(name) if name not in trial.inputs and (variable := values.variables.get(name)):
                value = values.value_of(name)
                return resolved(value) if value and variable.type.name not in ("float", "double") else None
            case Name(name) if name in constants and name not in trial.inputs:
                return transform(constants[name], simplified)
        return None

    try:
        product = chain("*", map(resolved, factors))
        evaluate(formula := show(product), dict.fromkeys(integers, 1))
    except InputError:
        return ""
    is_plain = names(product) <= integers and "." not in formula and trial.guards.keys() <= values.guards.keys()
    return formula if is_plain else ""
