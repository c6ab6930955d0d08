"""From a model's reply to an edit: whole files, or SEARCH/REPLACE blocks."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import PurePosixPath

from optiml.core.errors import InputError, OptimlError
from optiml.core.records import Edit, Program
from optiml.llm.syntax import SYNTAXES, TOKEN, Syntax, tokens_of
from optiml.source.limits import MOST_BYTES

STRATEGY = re.compile(r"(?im)^[ \t#*_>]*+strategy[*_ ]*+(?::|$)[\s*_]*([^`\s].*)$")
FILE_LABEL = re.compile(r"(?i)^[\s#*_/]*file(?:name)?[*_ ]*:[\s*_`]*([^\s`*]+)")
FENCE = re.compile(r"\s*+(`{3,}+|~{3,}+)\s*+([^`]*)")
SEARCH, DIVIDER, REPLACE = (re.compile(rf"\s*{mark}\s*") for mark in ("<{4,} *SEARCH", "={4,}", ">{4,} *REPLACE"))

_LONGEST_PLACEHOLDER = 400  # characters in its line
_CODE = r"(?:rest|code|kernels?|functions?|launcher|helpers?|implementation|body|file|logic|everything else)"
_KEPT = r"(?:unchanged|unmodified|(?:the )?same(?: as (?:before|above|(?:in )?(?:the )?original))?|as before|omitted)"
_PLACEHOLDERS = [
    rf"(?:.*\b{_CODE} (?:(?:is|are|remains?|stays?) )?)?{_KEPT}",
    rf"(?:the )?(?:rest of (?:the )?|existing |remaining |previous )(?:\w+ )?{_CODE}(?: (?:goes )?here)?",
    r".*\bfor brevity",
]
# A line of dots, or a comment that says nothing but that code was left out. Such a kernel often still compiles.
ELISION = re.compile(
    rf"^\s*(?://|#|/\*)?\s*(?:\.\.\.|…)\s*(?:\*/)?\s*$"
    rf"|(?:^\s*(?://|#)|\{{\s*//|/\*)[\s.…(\[]*(?:{'|'.join(_PLACEHOLDERS)})[\s.…)\]]*(?:\*/|$)",
    re.IGNORECASE,
)


class BadReply(OptimlError):
    """A reply that yields no edit. `reason` is worded for the model; `title` is its strategy, if it named one."""

    def __init__(self, reason: str, title: str = "") -> None:
        super().__init__(reason)
        self.reason = reason
        self.title = title


@dataclass(frozen=True)
class Block:
    """A piece of code in a reply."""

    label: str  # the line that introduces it
    code: str
    search: str | None = None  # what it replaces, unless it is a whole file


def read_reply(base: Program, text: str) -> Edit:
    """Apply all of the reply to `base`, or raise BadReply."""
    if len(text) > MOST_BYTES:
        raise BadReply(f"The reply is longer than {MOST_BYTES / 1e6:g} MB.")
    answer = after_reasoning(text)
    if answer.lstrip().startswith("<think>"):
        raise BadReply("The reply ended inside its reasoning. Think less, and give the strategy and the code.")
    title, rationale = _plan(answer)
    try:
        files = _apply(base, list(_blocks(answer)))
    except BadReply as error:
        raise BadReply(error.reason, title) from None
    return Edit(replace(base, files=files), title or "Unnamed edit", rationale)


def after_reasoning(reply: str) -> str:
    """Drafts in a model's reasoning are never its answer. Some servers drop the opening tag."""
    return re.sub(r"\r\n?", "\n", reply).rpartition("</think>")[2]


def _plan(answer: str) -> tuple[str, str]:
    named = STRATEGY.search(answer)
    prose = re.split(r"(?m)^[ \t]*+(?:```|~~~|<{4})", answer[named.end() if named else 0 :])[0]
    rationale = " ".join(" ".join(line for line in prose.split("\n") if not FILE_LABEL.match(line)).split())
    return named[1].strip("*_ .")[:120] if named else "", rationale[:1000]


def _blocks(answer: str) -> Iterator[Block]:
    lines = iter(answer.split("\n"))
    label = fence = ""
    body: list[str] = []
    patched = False
    for line in lines:
        mark = FENCE.fullmatch(line)
        if SEARCH.fullmatch(line):
            label = next((each for each in reversed(body) if each.strip()), label)
            search = _until(DIVIDER, lines)
            yield Block(label, _until(REPLACE, lines), search)
            body, patched = [], True
        elif mark and not fence:
            fence, body, patched = mark[1], [], False
            label = mark[2] if "." in mark[2] else label
        elif mark and mark[1].startswith(fence) and not mark[2].strip():
            if not patched:
                yield Block(label, "".join(f"{each}\n" for each in body))
                label = ""
            fence, body = "", []
        elif fence:
            body.append(line)
        elif line.strip():
            label = line
    if fence and not patched and "".join(body).strip():
        raise BadReply("A code block is never closed, so the file is incomplete. Give all of it, and close the block.")


def _until(mark: re.Pattern[str], lines: Iterator[str]) -> str:
    taken: list[str] = []
    for line in lines:
        if mark.fullmatch(line):
            return "\n".join(taken)
        if any(other.fullmatch(line) for other in (SEARCH, DIVIDER, REPLACE)):
            break
        taken.append(line)
    raise BadReply("A SEARCH/REPLACE block is malformed. It needs <<<<<<< SEARCH, ======= and >>>>>>> REPLACE.")


def _apply(base: Program, blocks: list[Block]) -> dict[str, str]:
    before = {name: text.replace("\r\n", "\n") for name, text in base.files.items()}
    patches = [block for block in blocks if block.search is not None]
    # Beside patches or labelled files, any other block is an illustration.
    plain = [block for block in blocks if block.search is None]
    labelled = [block for block in plain if FILE_LABEL.match(block.label) or block.label.strip("#*`: ") in _names(base)]
    wholes = labelled if labelled or patches else plain
    written = _whole_files(base, wholes)
    if not (written or patches):
        raise BadReply(
            "The reply holds no code to apply. Give a whole file in a fenced block, or SEARCH/REPLACE blocks."
        )
    files = {**before, **written}
    for block in patches:
        _patch(files, block)
    syntax = SYNTAXES[base.language]
    for name, text in files.items():
        _refuse_elisions(before[name], text)
        _refuse_unreadable(name, text, syntax)
    if all(syntax.code(files[name]) == syntax.code(before[name]) for name in files):
        raise BadReply("The edit changes nothing but comments or spacing.")
    return {
        name: base.files[name] if text == before[name] else _endings(base.files[name], text)
        for name, text in files.items()
    }


def _whole_files(base: Program, blocks: list[Block]) -> dict[str, str]:
    entry = base.entry.partition("<")[0].rpartition("::")[2].partition(".")[0].strip()

    def has_entry(code: str) -> bool:
        return entry in tokens_of(code)

    written = {}
    fragment = ""
    for block in blocks:
        name = _named(base.files, block.label)
        label = FILE_LABEL.match(block.label)
        if name is None and label and (len(base.files) > 1 or not has_entry(block.code)):
            raise BadReply(
                f"There is no file {label[1]}, and none can be added. The files are: {', '.join(base.files)}."
            )
        if name is None and (label or SYNTAXES[base.language].kernel_mark in block.code):
            name = _most_like(base.files, block.code)
        if name is None:
            continue
        if has_entry(base.files[name]) and not has_entry(block.code):
            fragment = name
        else:
            written[name] = block.code
    if fragment and fragment not in written:
        raise BadReply(f"The new {fragment} lacks `{entry}`. Give the whole file, or use SEARCH/REPLACE blocks.")
    return written


def _names(program: Program) -> set[str]:
    return {*program.files, *(PurePosixPath(name).name for name in program.files)}


def _named(files: dict[str, str], label: str) -> str | None:
    words = [word.removeprefix("./").rstrip(".") for word in re.findall(r"[\w./+-]+", label)]
    found = [name for name in files if name in words] or [name for name in files if PurePosixPath(name).name in words]
    return found[0] if len(found) == 1 else None


def _most_like(files: dict[str, str], code: str) -> str:
    words = set(tokens_of(code))
    theirs = {name: set(tokens_of(text)) for name, text in files.items()}
    return max(files, key=lambda name: len(words & theirs[name]) / max(len(words | theirs[name]), 1))


def _patch(files: dict[str, str], block: Block) -> None:
    tokens = TOKEN.findall(block.search or "")
    if not tokens:
        raise BadReply("A SEARCH section is empty. To insert code, search for a line next to the place, and repeat it.")
    anywhere = r"\s*".join(rf"\b{token}\b" if re.match(r"\w", token) else re.escape(token) for token in tokens)
    named = _named(files, block.label)
    names = [named] if named else list(files)
    for pattern, code in ((rf"^[ \t]*{anywhere}[ \t]*$", block.code), (anywhere, block.code.strip())):
        # Whole lines are tried first. The lookahead also finds matches that overlap.
        search = re.compile(f"(?=({pattern}))", re.MULTILINE)
        matches = [(name, found.span(1)) for name in names for found in search.finditer(files[name])]
        if len(matches) == 1:
            name, (start, end) = matches[0]
            files[name] = files[name][:start] + code + files[name][end:]
            return
        if matches:
            break
    fault = f"matches {len(matches)} places; add lines around it" if matches else "matches nothing; copy it exactly"
    raise BadReply(f"No change was applied, because this SEARCH section {fault}:\n{(block.search or '')[:600]}")


def _refuse_elisions(before: str, after: str) -> None:
    old = {line.strip() for line in before.split("\n")}
    for line in after.split("\n"):
        if len(line) <= _LONGEST_PLACEHOLDER and line.strip() not in old and ELISION.search(line):
            raise BadReply(f"The line `{line.strip()}` seems to stand for code that was left out. Write all the code.")


def _refuse_unreadable(name: str, text: str, syntax: Syntax) -> None:
    if re.search(r"[\0\ud800-\udfff]", text):
        raise BadReply(f"The new {name} holds a null or a broken character.")
    try:
        syntax.require_readable(text, name)
    except InputError as error:
        raise BadReply(str(error)) from None


def _endings(original: str, text: str) -> str:
    return text.replace("\n", "\r\n") if "\r\n" in original else text
