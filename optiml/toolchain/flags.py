"""The user's nvcc flags, as a Makefile has them."""

import re
from collections.abc import Iterator, Sequence

_TARGET = re.compile(r"-(arch|code|gencode)|--(gpu-architecture|gpu-code|generate-code)")
_HOST_COMPILER = re.compile(r"-ccbin|--compiler-bindir")
# OptiML chooses the output itself, and compiles one file whole.
_OUTPUT = re.compile(
    r"-(o|odir|rdc|cudart|x|keep-dir|MF|MT)|--(output-file|output-directory|relocatable-device-code|cudart|keep-dir)"
)
_PASSED_ON = re.compile(r"-X.*|--compiler-options|--ptxas-options|-include|--pre-include")
_ALONE = re.compile(r"--?(c|compile|dc|dlink|dlto|shared|lib|ptx|cubin|fatbin|run|keep|save-temps|MM?D?|MP)|[^-].*\.cu")
_TAKEN_OVER = (_TARGET, _HOST_COMPILER, _OUTPUT)


def for_compiling(flags: Sequence[str]) -> list[str]:
    """Without those that choose a target, a host compiler or an output."""
    options = (words for name, _, words in _options(flags) if not any(each.fullmatch(name) for each in _TAKEN_OVER))
    return [word for words in options if not _ALONE.fullmatch(words[0]) for word in words]


def host_compiler_in(flags: Sequence[str]) -> str | None:
    return next((value for name, value, _ in reversed(list(_options(flags))) if _HOST_COMPILER.fullmatch(name)), None)


def target_for(arch: str, flags: Sequence[str]) -> str:
    """`arch`, with the suffix that the flags give that architecture, as in sm_100f."""
    suffixed = re.search(rf"_({arch.rstrip('af')}[af])\b", " ".join(targets_in(flags)))
    return suffixed[1] if suffixed else arch


def targets_in(flags: Sequence[str]) -> list[str]:
    return [value for name, value, _ in _options(flags) if _TARGET.fullmatch(name)]


def _options(flags: Sequence[str]) -> Iterator[tuple[str, str, list[str]]]:
    """Each option's name, its value, and the one or two words that spell it."""
    words = iter(flags)
    for word in words:
        name, equals, value = word.partition("=")
        if not equals and any(each.fullmatch(name) for each in (*_TAKEN_OVER, _PASSED_ON)):
            value = next(words, "")
            yield name, value, [word, value]
        else:
            yield name, value, [word]
