"""A kernel's own code, which a search may change, apart from the context that it shares with the application."""

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

from optiml.inputs.application.units import Kernel, LeftAlone, Unit, Units
from optiml.source import saved_text
from optiml.source.clang import Declaration, Place, TranslationUnit, reach
from optiml.source.clang.facts import Part
from optiml.source.ctype import is_library_function
from optiml.source.directives import OPENERS, directives
from optiml.source.edits import Splice, splice
from optiml.source.excerpt import excerpt
from optiml.source.tokens import code_only, tokenize

_COLLECTIVE = re.compile(r"(Block|Warp)(Reduce|Scan|Load|Store|Exchange)")


@dataclass(frozen=True)
class Copy:
    name: str
    text: str
    original: str  # the kernel's name, with its template arguments


@dataclass(frozen=True)
class OwnCode:
    context: dict[str, str]  # the unit's files, with only what the rest needs
    opening: str  # includes the context, and opens the kernel's namespaces
    bindings: tuple[str, ...]  # the template's arguments, as aliases and constants
    foreign: tuple[str, ...]  # copies from the units that define what this one only declares
    helpers: tuple[str, ...]  # the device functions that only the kernel's own code calls
    helper_names: tuple[str, ...]
    foreign_names: tuple[str, ...]
    kernels: tuple[Copy, ...]

    def text(self, *rest: str) -> str:
        """With these in place of the kernels."""
        return "\n\n".join(filter(None, [self.opening, "\n".join(self.bindings), *self.foreign, *self.helpers, *rest]))


def own_code(kernels: Mapping[str, Kernel], units: Units, *, lean: bool) -> OwnCode:
    """Of kernels from one unit and one namespace, by the names for their copies. `lean` may not compile."""
    kernel = next(iter(kernels.values()))
    parsed, definition = kernel.unit.parsed, kernel.definition
    reached = list(dict.fromkeys(each for own in kernels.values() for each in own.reach.declarations))
    copies = tuple(
        Copy(name, ("" if lean else _template_head(each)) + _copy(each, name), each.spelled)
        for name, each in kernels.items()
    )
    foreign, needed = _foreign(kernel.unit, reached, units)
    cut = excerpt(parsed, [*_compiled(reached, parsed), *needed], lean=lean)
    functions = [each for each in cut.reach.declarations if each.kind == "function" and not each.owner]
    idle = [each for each in functions if each.space != "device" and "constexpr" not in _head(each, parsed)]
    staying = [(each, parsed.text(each.place)) for each in cut.reach.declarations if each not in idle]
    helpers = _movable([each for each in functions if each.space == "device"], staying, foreign, parsed)
    defined = {each.name for each in helpers if each.body}
    gone = [*idle, *helpers, *(each for each in functions if each.name in foreign.values())]
    methods = [each for each in cut.reach.declarations if each.owner and each.space == "host" and each.body]
    launching = [each for each in methods if {e.name for e in idle} & set(re.findall(r"\w+", parsed.text(each.place)))]
    end = max(_reading_order(parsed, each.place) for each in _compiled([*reached, *needed], parsed))
    hidden = {file: cut.hidden[file] | _late_macros(parsed, file, end) for file in cut.files}
    context = {file: _without(parsed, file, gone, launching, hidden[file]) for file in cut.files}
    if lean:
        words = {word for each in kernels.values() for word in each.reach.words}
        context = {file: _with_parts_of_cub(text, words) for file, text in context.items()}
    scopes = definition.qualified_name.split("::")[:-1]
    usings = [f"using namespace {'::'.join(scopes[: at + 1])};" for at in range(len(scopes))]
    return OwnCode(
        context,
        "\n".join([f'#include "{kernel.unit.sources.main}"', *usings]),
        tuple(dict.fromkeys(binding for each in kernels.values() for binding in _bindings(each))),
        tuple(map(saved_text.plain, foreign)),
        tuple(saved_text.plain(parsed.text(each.place)) for each in helpers if each.name in defined),
        tuple(sorted(defined)),
        tuple(filter(None, foreign.values())),
        copies,
    )


def _head(declaration: Declaration, parsed: TranslationUnit) -> str:
    return parsed.files[declaration.place.file][declaration.place.start : declaration.name_at]


def _with_parts_of_cub(text: str, words: set[str]) -> str:
    """The whole of it takes twice as long to compile as a collective's own header."""
    collectives = filter(None, map(_COLLECTIVE.fullmatch, sorted(words)))
    parts = [f"#include <cub/{each[1]}/{each[1]}_{each[2]}.cuh>".lower() for each in collectives]
    return text.replace("#include <cub/cub.cuh>", "\n".join(parts)) if parts else text


def _compiled(declarations: Iterable[Declaration], parsed: TranslationUnit) -> list[Declaration]:
    """Without those in the branches of an #if that were not taken."""
    known = set(map(id, parsed.declarations))
    return [each for each in declarations if id(each) in known]


def _reading_order(parsed: TranslationUnit, place: Place) -> tuple[int, ...]:
    """The positions of the #includes that first lead to it, and its own."""
    first = next((each for each in parsed.includes if each.found == place.file), None)
    if first is None or place.file == next(iter(parsed.files)):
        return (place.start,)
    return *_reading_order(parsed, first.place), place.start


def _late_macros(parsed: TranslationUnit, file: str, end: tuple[int, ...]) -> set[int]:
    """The lines that define or undefine one after `end`. A kernel's copy comes last, and would see them."""
    text, lines = parsed.files[file], set[int]()
    for start, stop in (each.span for each in directives(tokenize(text)) if each.macro):
        if _reading_order(parsed, Place(file, start, stop)) > end:
            lines.update(range(text.count("\n", 0, start), text.count("\n", 0, stop) + 1))
    return lines


def _require_plain(kernel: Kernel) -> None:
    definition, place = kernel.definition, kernel.definition.place
    if not kernel.unit.is_editable(place.file):
        raise LeftAlone(f"it is defined in {kernel.file}, which is outside the folder or made by the build")
    if not kernel.unit.parsed.files[place.file].startswith(definition.name, definition.name_at):
        raise LeftAlone("a macro defines it")
    if definition.owner:
        raise LeftAlone("it is a class's member")


def _arguments(kernel: Kernel) -> Iterator[tuple[Part, str]]:
    """Its template's parameters that have names, each with its value."""
    for part, argument in zip(kernel.definition.template, kernel.instance.template_arguments, strict=False):
        value = argument.replace("(anonymous namespace)::", "")
        if re.search(r"\((lambda|unnamed)", value):
            raise LeftAlone("it is instantiated for a lambda, which no other code can name")
        if part.name:
            yield part, value


def _bindings(kernel: Kernel) -> Iterator[str]:
    for part, value in _arguments(kernel):
        is_type = part.type == "typename"
        yield f"using {part.name} = {value};" if is_type else f"constexpr {part.type} {part.name} = {value};"


def _template_head(kernel: Kernel) -> str:
    """Only in a template may the branch that `if constexpr` discards be invalid. The defaults are the instance's."""
    parts, text = kernel.definition.template, kernel.unit.parsed.text(kernel.definition.place)
    heads = [f"{part.type} {part.name} = {value}" for part, value in _arguments(kernel)]
    return f"template <{', '.join(heads)}>\n" if parts and re.search(r"\bif\s+constexpr\b", text) else ""


def _copy(kernel: Kernel, name: str) -> str:
    """Without its linkage, its template's head, and a specialization's arguments."""
    _require_plain(kernel)
    definition, text = kernel.definition, kernel.unit.parsed.files[kernel.definition.place.file]
    start = text.index(">", definition.template[-1].place.end) + 1 if definition.template else definition.place.start
    head = re.sub(r'extern\s*"C"|template\s*<\s*>|(\w+::)+$', "", text[start : definition.name_at]).lstrip()
    rest = text[definition.name_at + len(definition.name) : definition.place.end]
    return saved_text.plain(head + name + re.sub(r"^\s*<[^(]*>", "", rest))


def _movable(
    functions: list[Declaration],
    staying: list[tuple[Declaration, str]],
    foreign: Iterable[str],
    parsed: TranslationUnit,
) -> list[Declaration]:
    """Those whose copies can take another name: they have one definition, and nothing that stays behind names them."""
    names = [each.name for each in functions if each.body]
    own = {name for name in names if names.count(name) == 1 and name.isidentifier() and not is_library_function(name)}
    own -= {name for text in parsed.files.values() for name in re.findall(r"::\s*(\w+)", text)}
    for text in (*foreign, *(parsed.text(macro.place) for macro in parsed.macros)):
        own -= set(re.findall(r"\w+", text))
    own -= {each.name for each in functions if each.name not in re.findall(r"\w+", parsed.text(each.place))}
    own -= {each.name for each in functions if not _is_balanced(parsed.text(each.place))}
    while True:
        texts = (text for each, text in staying if not (each in functions and each.name in own))
        named = own.intersection(word for text in texts for word in re.findall(r"\w+", text))
        if not named:
            return [each for each in functions if each.name in own]
        own -= named


def _foreign(unit: Unit, reached: list[Declaration], units: Units) -> tuple[dict[str, str], list[Declaration]]:
    """Separate compilation: the texts to copy, callees first, each with its function's name; and what they need."""
    parsed = unit.parsed
    here = {(unit.path(each.place.file), each.place.span): each for each in parsed.declarations}
    paths = {unit.path(file) for file in parsed.files}
    groups, needed = list[dict[str, str]](), list[Declaration]()
    pending = _undefined(reached)
    for name in pending:
        other, definition = _definition_of(name, units)
        found = reach(other.parsed, [definition])
        later = _undefined(found.declarations)
        macros = (each for each in other.parsed.macros if each.name in found.words)
        copies = {f"#define {other.parsed.text(m.place)}": "" for m in macros if other.path(m.place.file) not in paths}
        for each in _compiled(found.declarations, other.parsed):
            if (twin := here.get((other.path(each.place.file), each.place.span))) is not None:
                needed.append(twin)
            elif each.kind == "variable" and not re.search(r"\bconst(expr)?\b", other.parsed.text(each.place)):
                raise LeftAlone(f"it calls `{name}`, which uses another file's variable `{each.name}`")
            elif not each.owner and each.name not in later:
                text = re.sub(r'^\s*extern\s*"C"', "", other.parsed.text(each.place))
                copies.setdefault(text, each.name if each.kind == "function" else "")
        pending += [each for each in later if each not in pending]
        groups.append(copies)
    return {text: name for copies in reversed(groups) for text, name in copies.items()}, needed


def _undefined(declarations: Iterable[Declaration]) -> list[str]:
    functions = [e for e in declarations if e.kind == "function" and e.space == "device" and not e.owner]
    return sorted({each.name for each in functions} - {each.name for each in functions if each.body})


def _definition_of(name: str, units: Units) -> tuple[Unit, Declaration]:
    for unit in units.mentioning(name):
        for each in unit.parsed.declarations:
            if each.name == name and each.space == "device" and each.body:
                return unit, each
    raise LeftAlone(f"it calls `{name}`, whose source was not compiled")


def _without(
    parsed: TranslationUnit, file: str, gone: list[Declaration], emptied: list[Declaration], hidden: frozenset[int]
) -> str:
    """Lines keep their numbers."""
    text = parsed.files[file]
    spans = {each.place.span: "" for each in gone if each.place.file == file}
    spans |= {each.body: "{ __builtin_trap(); }" for each in emptied if each.place.file == file and each.body}
    blanks = (Splice(span, left + "\n" * text.count("\n", *span)) for span, left in spans.items())
    lines = saved_text.plain(splice(text, blanks)).removeprefix(saved_text.MARK).split("\n")
    return "\n".join("" if at in hidden else line for at, line in enumerate(lines)).rstrip() + "\n"


def _is_balanced(text: str) -> bool:
    """No conditional begins or ends outside it, as one round a `__device__` does."""
    commands = [each.command for each in directives(tokenize(text))]
    return sum(each in OPENERS for each in commands) == commands.count("endif")


def flat_kernel(name: str, kernel: Kernel, parameters: dict[str, str], paths: dict[str, str]) -> str:
    """Only to be read: the kernel with these parameters, which stand for the members at these paths."""
    body = saved_text.plain(
        kernel.unit.parsed.files[kernel.definition.place.file][slice(*kernel.definition.body or (0, 0))]
    )
    for path, flat in sorted(paths.items(), key=lambda each: -len(each[0])):
        body = re.sub(rf"(?<![\w.]){re.escape(path)}(?!\w)", flat, body)
    return f"__global__ void {name}({', '.join(parameters.values())}) {body}"


def renamed(text: str, names: dict[str, str]) -> str:
    tokens = code_only(tokenize(text))
    pairs = zip([None, *tokens], tokens, strict=False)
    own = (token for before, token in pairs if token.text in names and not (before and before.text in (".", "->")))
    return splice(text, (Splice((token.start, token.end), names[token.text]) for token in own))
