"""A program's files as one text and back, so that a kernel in a header and its launch can change together."""

import posixpath
import re
from dataclasses import replace

from optiml.records import Program

_INCLUDE = re.compile(r'^[ \t]*#[ \t]*include[ \t]*"([^"]+)"[^\n]*\n', re.MULTILINE)
_INNERMOST = re.compile(
    r"#pragma file_begin ([^\r\n]*)\r?\n((?:(?!#pragma file_begin ).)*?)\r?\n#pragma file_end\r?\n", re.DOTALL
)


def joined(program: Program) -> str:
    """The main file, with the flags' definitions ahead of it and each included file after its first #include."""
    seen = {program.main}

    def expanded(path: str) -> str:
        def include(found: re.Match[str]) -> str:
            beside = posixpath.normpath(posixpath.join(posixpath.dirname(path), found[1]))
            matches = [name for name in program.files if name == found[1] or name.endswith(f"/{found[1]}")]
            name = beside if beside in program.files else matches[0] if len(matches) == 1 else None
            if name is None or name in seen:
                return found[0]
            seen.add(name)
            return found[0] + _marked(name, expanded(name))

        return _INCLUDE.sub(include, program.files[path])

    flags = re.findall(r"(?:^| )(?:-D ?|--define-macro[= ])(\w+)(?:=(\S*))?", " ".join(program.flags))
    definitions = "\n".join(f"#define {name} {value or 1}" for name, value in flags)
    return (_marked("", definitions) if flags else "") + expanded(program.main)


def _marked(name: str, text: str) -> str:
    newline = "\r\n" if "\r\n" in text else "\n"
    return f"#pragma file_begin {name}{newline}{text}{newline}#pragma file_end{newline}"


def separated(program: Program, text: str) -> Program:
    """The program whose joined text is `text`."""
    files = dict(program.files)
    while found := _INNERMOST.search(text):
        files |= {found[1]: found[2]} if found[1] else {}
        text = text[: found.start()] + text[found.end() :]
    return replace(program, files=files | {program.main: text})
