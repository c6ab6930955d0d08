"""The user's operators, conversions and constructors that do more than compute a value.

Syntax trees show their uses as arithmetic, which rewrites move, repeat and drop. So such a use is not read at all.
"""

import re
from collections.abc import Callable
from itertools import pairwise

from optiml.source.clang.facts import Declaration, Part, Reference, TranslationUnit
from optiml.source.ctype import is_library_function
from optiml.source.edits import Span
from optiml.source.tokens import Token

Code = Callable[[Span], list[Token]]  # the tokens of a span, with macros expanded
_SHOWN_AS_CALLS = ("operator[]", "operator()")
_NO_CALLS = {"if", "for", "while", "switch", "return", "operator", "const"}
_STATE = {"threadIdx", "blockIdx", "blockDim", "gridDim", "__shared__", "static", "volatile", "asm", "__asm__"}
_SETTING = re.compile(r"([-+*/%&|^]|<<|>>)?=|\+\+|--")


def uses_with_effects(unit: TranslationUnit, code: Code, constants: set[str]) -> set[int]:
    """Where they stand."""
    functions = {each.name_at: each for each in unit.declarations if each.kind == "function" and each.body}
    hidden = {at for at, each in functions.items() if _is_implicit(each) and each.space == "device"}
    effects = {at for at in hidden if may_have_effects(functions[at], unit, code, constants)}
    return {each.place.start for each in unit.references if each.target.start in effects}


def may_have_effects(function: Declaration, unit: TranslationUnit, code: Code, constants: set[str]) -> bool:
    return any(_has_effects(each, unit, code, constants) for each in _run_by(function, unit))


def _is_implicit(function: Declaration) -> bool:
    return function.name == function.owner or not (function.name.isidentifier() or function.name in _SHOWN_AS_CALLS)


def _references(function: Declaration, unit: TranslationUnit) -> list[Reference]:
    return [each for each in unit.references if function.place.holds(each.place)]


def _run_by(function: Declaration, unit: TranslationUnit) -> list[Declaration]:
    """It, what it calls, and for a constructor the destructor."""
    found = [function, *(each for each in unit.declarations if each.name == f"~{function.name}")]
    for caller in found:
        targets = {each.target.start for each in _references(caller, unit)}
        found += [each for each in unit.declarations if each.body and each.name_at in targets and each not in found]
    return found


def _has_effects(function: Declaration, unit: TranslationUnit, code: Code, constants: set[str]) -> bool:
    words = [each.text for each in code((function.name_at, function.place.end))]
    fixed = constants | {each.name for each in unit.declarations if each.kind in ("function", "enumerator")}
    members = _members(function, unit)
    if any(each.name not in fixed for each in _references(function, unit)):
        return True
    own = {
        *_NO_CALLS,
        *function.locals,
        *(each.name for each in unit.declarations if each.body or each.kind != "function"),
    }
    called = {word for word, after in pairwise(words) if after == "(" and word.isidentifier()}
    if not all(map(is_library_function, called - own - {part.name for part in members})):
        return True
    if not _STATE.isdisjoint(words) or any("*" in part.type for part in (*function.parts, *members)):
        return True
    # An assignment changes its left side, and the trees show that. They show no other change.
    is_setter = function.name == function.owner or bool(_SETTING.fullmatch(function.name.removeprefix("operator")))
    others = function.parts[1:] if is_setter and not function.owner else function.parts
    outside = {part.name for part in others if "&" in part.type and "const" not in part.type}
    outside |= {"this", *(part.name for part in members)} if function.owner and not is_setter else set()
    return _may_set(words, outside)


def _members(function: Declaration, unit: TranslationUnit) -> list[Part]:
    """Those of its class and of its parameters' types."""
    types = {word for part in function.parts for word in re.findall(r"\w+", part.type)} | {function.owner}
    return [part for each in unit.declarations if each.kind == "type" and each.name in types for part in each.parts]


def _may_set(words: list[str], variables: set[str]) -> bool:
    """Whether one of them starts what an assignment or a step applies to."""
    text = " ".join(words)
    start = rf"(?<!\. )\b(?:{'|'.join(filter(None, variables))})\b"
    after = rf"{start}(?: (?:\.|->) \w+| \[[^;=]*\])* (?:{_SETTING.pattern}) "
    return bool(variables - {""}) and bool(re.search(rf"{after}|(?:\+\+|--) {start}", text))
