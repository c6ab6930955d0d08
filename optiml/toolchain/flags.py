"""The user's nvcc flags, as a Makefile has them."""

import re
from collections.abc import Sequence

# OptiML chooses the target and the output itself, and compiles one file whole.
_WITH_VALUE = re.compile(
    r"-(arch|code|gencode|o|odir|rdc|cudart|ccbin|x|keep-dir|MF|MT)"
    r"|--(gpu-architecture|gpu-code|generate-code|output-file|output-directory|relocatable-device-code|cudart"
    r"|compiler-bindir|keep-dir)"
)
_ALONE = re.compile(r"--?(c|compile|dc|dlink|dlto|shared|lib|ptx|cubin|fatbin|run|keep|save-temps|MM?D?|MP)|[^-].*\.cu")


def for_compiling(flags: Sequence[str]) -> list[str]:
    kept, words = [], iter(flags)
    for word in words:
        name, equals, _ = word.partition("=")
        if _WITH_VALUE.fullmatch(name):
            _ = equals or next(words, "")
        elif name.startswith(("-X", "--compiler-options", "--ptxas-options", "-include", "--pre-include")):
            kept += [word] if equals else [word, next(words, "")]
        elif not _ALONE.fullmatch(word):
            kept.append(word)
    return kept
