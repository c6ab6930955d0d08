"""A program's files as one text and back, so that a kernel in a header and its launch can change together."""

import posixpath
import re
from dataclasses import replace

from optiml.core.records import Program

_INCLUDE = re.compile(r'^[ \t]*#[ \t]*include[ \t]*["<]([^">\n]+)[">][^\n]*\n', re.MULTILINE)
_INNERMOST = re.compile(
    r"#pragma file_begin ([^\r\n]*)\r?\n((?:(?!#pragma file_begin ).)*?)\r?\n#pragma file_end\r?\n", re.DOTALL
)


def joined(program: Program) -> str:
    """The main file, with the flags' definitions ahead of it and each included file after its first #include."""
    seen = {program.main}
    folders = [flag[2:] for flag in program.flags if flag.startswith("-I")]

    def expanded(path: str) -> str:
        def include(found: re.Match[str]) -> str:
            beside = posixpath.normpath(posixpath.join(posixpath.dirname(path), found[1]))
            places = [beside] * (f'"{found[1]}"' in found[0])
            places += [posixpath.normpath(posixpath.join(folder, found[1])) for folder in folders]
            name = next((place for place in places if place in program.files), None)
            if name is None or name in seen:
                return found[0]
            seen.add(name)
            return found[0] + _marked(name, expanded(name))

        return _INCLUDE.sub(include, program.files[path])

    flags = re.findall(r"(?m)^(?:-D\s?|--define-macro[=\s])(\w+)(=.*)?", "\n".join(program.flags))
    definitions = "\n".join(f"#define {name} {value[1:] if value else 1}" for name, value in flags)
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
