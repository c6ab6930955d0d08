"""A program's files as one text and back, so that a kernel in a header and its launch can change together."""

import re
from dataclasses import replace

from optiml.core.records import Program
from optiml.source.clang import parse
from optiml.source.launch_macros import written_out

_INNERMOST = re.compile(
    r"#pragma file_begin ([^\r\n]*)\r?\n((?:(?!#pragma file_begin ).)*?)\r?\n#pragma file_end\r?\n", re.DOTALL
)


def joined(program: Program) -> str:
    """The main file, with the flags' definitions ahead of it and each included file after its first #include.

    Macros that launch kernels are written out.
    """
    return written_out(concatenated(program)).text


def concatenated(program: Program) -> str:
    seen = {program.main}
    includes = parse(program.files, program.main, program.flags).includes if len(program.files) > 1 else ()

    def expanded(path: str) -> str:
        text, pieces, done = program.files[path], [], 0
        for include in includes:
            end = text.find("\n", include.place.end) + 1
            if include.place.file == path and include.found in program.files and include.found not in seen and end:
                seen.add(include.found)
                pieces += [text[done:end], _marked(include.found, expanded(include.found))]
                done = end
        return "".join(pieces) + text[done:]

    flags = re.findall(r"(?m)^(?:-D\s?|--define-macro[=\s])(\w+)(=.*)?", "\n".join(program.flags))
    definitions = "\n".join(f"#define {name} {value[1:] if value else 1}" for name, value in flags)
    return (_marked("", definitions) if flags else "") + expanded(program.main)


def _marked(name: str, text: str) -> str:
    newline = "\r\n" if "\r\n" in text else "\n"
    return f"#pragma file_begin {name}{newline}{text}{newline}#pragma file_end{newline}"


def separated(program: Program, text: str) -> Program:
    """The program whose joined text is `text`."""
    files, text = dict(program.files), written_out(concatenated(program)).folded(text)
    while found := _INNERMOST.search(text):
        files |= {found[1]: found[2]} if found[1] else {}
        text = text[: found.start()] + text[found.end() :]
    return replace(program, files=files | {program.main: text})
