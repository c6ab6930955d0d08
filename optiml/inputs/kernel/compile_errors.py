"""Telling the user that the source does not compile, and what would mend it."""

import re

from optiml.core.errors import InputError
from optiml.core.records import Program
from optiml.toolchain.build import check_syntax
from optiml.toolchain.native import BuildError

_UNDEFINED_MACRO = re.compile(r'identifier "([A-Z][A-Z\d_]*)" is undefined')


def does_not_compile(error: BuildError) -> InputError:
    macros = " ".join(f"-D{name}=..." for name in dict.fromkeys(_UNDEFINED_MACRO.findall(str(error))))
    example = f', such as flags="{macros}"' if macros else " with flags="
    return InputError(f"The source does not compile. Fix it, or pass the flags that it needs{example}.\n{error}")


def require_compiling(program: Program, arch: str) -> None:
    """Ahead of any other complaint about a source, which its compile error may well explain."""
    try:
        check_syntax(program.files, f'#include "{program.main}"\n', arch, program.flags)
    except BuildError as error:
        raise does_not_compile(error) from None
