"""The preprocessor: definitions, conditionals and expansion. Included files are not read."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

from optiml.core.errors import InputError
from optiml.source.evaluate import evaluate
from optiml.source.expressions import ExpressionParser, ParseError
from optiml.source.limits import MOST_EXPANSION, MOST_NESTING
from optiml.source.tokens import Token, closing, code_only, tokenize

_PREDEFINED = {"__CUDACC__": "1", "__NVCC__": "1", "__cplusplus": "201703", "__CUDA_ARCH__": "900", "__linux__": "1"}
_GROWTH = 100  # how many times longer its macros may make a function, beyond the limit of one use


@dataclass(frozen=True)
class Macro:
    name: str
    parameters: tuple[str, ...] | None  # None for an object macro
    body: tuple[Token, ...]
    start: int  # it holds from here
    end: int = 1 << 62  # up to its #undef or its next definition


@dataclass
class _Use:
    """A macro's use in the text, while it is being expanded."""

    token: Token
    tokens: int = 0
    depth: int = 0

    def count(self, tokens: int) -> None:
        self.tokens += tokens
        if self.tokens > MOST_EXPANSION or self.depth > MOST_NESTING:
            limit = f"{MOST_NESTING} macros deep" if self.depth > MOST_NESTING else f"{MOST_EXPANSION:,} tokens"
            raise InputError(f"The macro `{self.token.text}` expands to more than {limit}, which is the limit.")


@dataclass
class Macros:
    definitions: dict[str, list[Macro]] = field(default_factory=dict)

    def at(self, name: str, position: int) -> Macro | None:
        return next((macro for macro in self.definitions.get(name, ()) if macro.start <= position < macro.end), None)

    def expand(self, tokens: Sequence[Token], keep: Callable[[str], bool] = lambda name: False) -> list[Token]:
        """The tokens with every macro replaced, but for those whose name `keep` accepts."""
        return self._expand(tokens, keep, None, frozenset())

    def _expand(
        self, tokens: Sequence[Token], keep: Callable[[str], bool], outer: _Use | None, open_macros: frozenset[str]
    ) -> list[Token]:
        result: list[Token] = []
        index = 0
        while index < len(tokens):
            token, last = tokens[index], index
            macro = (
                self.at(token.text, (outer.token if outer else token).start) if token.text in self.definitions else None
            )
            called = index + 1 < len(tokens) and tokens[index + 1].text == "("
            if (
                not macro
                or macro.name in open_macros
                or keep(macro.name)
                or (macro.parameters is not None and not called)
            ):
                result.append(token)
                index += 1
                continue
            body, use = list(macro.body), outer or _Use(token)
            use.depth += 1
            use.count(len(body))
            if macro.parameters is not None:
                last = min(closing(tokens, index + 1), len(tokens) - 1)
                written = _arguments(code_only(tokens[index + 2 : last]), macro.parameters)
                expanded = {name: self._expand(value, keep, use, open_macros) for name, value in written.items()}
                use.count(sum(len(expanded.get(word.text, ())) for word in macro.body))
                body = _substitute(macro.body, written, expanded)
            body = self._expand(body, keep, use, open_macros | {macro.name})
            use.depth -= 1
            use.count(len(body))
            if not outer and len(result) > MOST_EXPANSION + _GROWTH * len(tokens):
                use.count(len(result))
            start, end = token.start, tokens[last].end
            result += [Token(t.kind, t.text, start, end, n == 0, n == len(body) - 1) for n, t in enumerate(body)]
            index = last + 1
        return result


def preprocess(tokens: Sequence[Token]) -> tuple[list[Token], Macros]:
    """The tokens that conditionals leave in force, directives included, and the macros that they define."""
    macros, active = Macros(), []
    branches = [(True, True)]  # for the file and each open #if: is its code in force, and has a branch been taken?
    for token in tokens:
        if token.kind == "directive":
            after = token.text.index("#") + 1
            words = code_only(tokenize(token.text[after:], token.start + after))
            command = words[0].text if words else ""
            if command in ("if", "ifdef", "ifndef"):
                branches.append((False, not branches[-1][0]))
            if len(branches) > 1 and command in ("if", "ifdef", "ifndef", "elif", "else"):
                taken = branches[-1][1]
                on = not taken and _holds(command, words[1:], macros, token.start)
                branches[-1] = (on, taken or on)
            elif len(branches) > 1 and command == "endif":
                branches.pop()
            elif not branches[-1][0]:
                continue
            elif command in ("define", "undef") and len(words) > 1:
                _record(macros, words, token.end)
            active.append(token)
        elif branches[-1][0]:
            active.append(token)
    return active, macros


def _record(macros: Macros, words: list[Token], position: int) -> None:
    name, body = words[1], words[2:]
    history = macros.definitions.setdefault(name.text, [])
    if history:
        history[-1] = replace(history[-1], end=min(position, history[-1].end))
    if words[0].text == "undef":
        return
    parameters = None
    if body and body[0].text == "(" and body[0].start == name.end:
        last = closing(body, 0)
        parameters = tuple("__VA_ARGS__" if t.text == "..." else t.text for t in body[1:last] if t.text != ",")
        body = body[last + 1 :]
    history.append(Macro(name.text, parameters, tuple(body), position))


def _holds(command: str, words: list[Token], macros: Macros, position: int) -> bool:
    def defined(name: str) -> bool:
        return name in _PREDEFINED or macros.at(name, position) is not None

    if command == "else":
        return True
    if command in ("ifdef", "ifndef"):
        return bool(words) and defined(words[0].text) == (command == "ifdef")
    text = " ".join(word.text for word in words)
    text = re.sub(r"defined (?:\( (\w+) \)|(\w+))", lambda found: str(int(defined(found[1] or found[2]))), text)
    expanded = macros.expand([token._replace(start=position) for token in tokenize(text)])
    numbers = [
        word._replace(kind="number", text=_PREDEFINED.get(word.text, "1" if word.text == "true" else "0"))
        if word.kind == "name"
        else word
        for word in expanded
    ]
    parser = ExpressionParser(numbers, ())
    try:
        test = parser.expression()
        return parser.at == len(numbers) and bool(evaluate(test))  # the call of an unknown macro leaves tokens over
    except (ParseError, RecursionError):
        return False


def _arguments(tokens: list[Token], parameters: tuple[str, ...]) -> dict[str, list[Token]]:
    values: list[list[Token]] = [[]]
    depth = 0
    for token in tokens:
        depth += (token.text == "(") - (token.text == ")")
        if token.text == "," and depth == 0 and len(values) < len(parameters):
            values.append([])
        else:
            values[-1].append(token)
    return {name: values[at] if at < len(values) else [] for at, name in enumerate(parameters)}


def _substitute(
    body: tuple[Token, ...], written: dict[str, list[Token]], expanded: dict[str, list[Token]]
) -> list[Token]:
    result: list[Token] = []
    for index, token in enumerate(body):
        before = body[index - 1].text if index else ""
        after = body[index + 1].text if index + 1 < len(body) else ""
        if token.text in ("#", "##"):
            continue
        value = (written if "##" in (before, after) else expanded).get(token.text, [token])
        if before == "#":
            value = [token._replace(kind="string", text=f'"{token.text}"')]
        if before == "##" and result and value and result[-1].text != ",":
            result[-1] = result[-1]._replace(text=result[-1].text + value[0].text)
            value = value[1:]
        result += value
    return result
