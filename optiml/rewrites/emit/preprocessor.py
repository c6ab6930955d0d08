"""What the preprocessor decides of a kernel's text: the #if branches that are taken, and the macros that expand."""

import re

from optiml.source import Source
from optiml.source.declined import Declined
from optiml.source.directives import Directive
from optiml.source.edits import Span
from optiml.source.kernel import Kernel
from optiml.source.kernel.calls import helpers_of
from optiml.source.tokens import between, spell

ARCH = "__CUDA_ARCH__"
_QUALIFIERS = {"__global__", "__device__", "__host__", "__forceinline__", "__restrict__", "inline", "static", "const"}
_IS_DEVICE_CODE = re.compile(rf"defined\s*(\(\s*{ARCH}\s*\)|{ARCH}\b)")


def conditions(kernel: Kernel) -> list[str]:
    """Each as it holds now. Those that set only constants and type names are left out: their values are tested."""
    source, own = kernel.source, kernel.function.span
    spans, macros = _spans(kernel), _macros_used(kernel)
    found: list[str] = []
    for group in dict.fromkeys(each.group for each in source.directives if each.group and not each.is_guard):
        branches = [each for each in source.directives if each.group == group and each.command != "endif"]
        if not branches or branches[0].is_guard or source.is_skipped(group[0] - 1):
            continue
        if _holds(group, own):
            others = " ".join(source.text[slice(*span)] for span in source.skipped if _holds(group, (span[0] + 1,) * 2))
            is_launched_outside = not all(_holds(group, site.host.span) for site in kernel.launches)
            if is_launched_outside and kernel.name in re.findall(r"\w+", others):
                raise Declined("another #if branch defines it too, for the same launch", "launch")
            continue
        defined = {each.macro for each in source.directives if each.macro and _holds(group, each.span)}
        tested = frozenset().union(*(each.mentions for each in branches))
        has_value = () if ARCH in tested else (*source.constants, *source.aliases)
        decides = any(_holds(group, span) or _holds(span, group) for span in spans) or (defined & macros).difference(
            has_value
        )
        if decides and not defined & tested:  # `#ifndef X`, `#define X` can no longer be asked afterwards
            found += _outcomes(branches, source)
    return [each for each in dict.fromkeys(found) if each != "1"]


def expansions(kernel: Kernel) -> list[tuple[str, str]]:
    """A use of each macro that a rewritten kernel has expanded, and what its definition now says."""
    source, found = kernel.source, []
    arch_groups = [each for each in source.directives if each.group and ARCH in each.mentions]
    for name in sorted(_macros_used(kernel) - source.constants.keys() - source.aliases.keys()):
        own = [each for each in source.directives if each.macro == name and not source.is_skipped(each.span[0])]
        if len(own) != 1 or own[0].span[0] > kernel.function.span[0] or any(g.holds(own[0]) for g in arch_groups):
            continue
        body, parameters = own[0].body, own[0].parameters
        words = {token.text for token in body}
        if body and words.isdisjoint(("#", "##", "_Pragma", "__VA_ARGS__", "__LINE__")) and not words <= _QUALIFIERS:
            text = re.sub(r"\\\r?\n", "", source.text[body[0].start : body[-1].end])
            found.append((name if parameters is None else f"{name}({', '.join(parameters)})", " ".join(text.split())))
    return found


def _holds(outer: Span, inner: Span) -> bool:
    return outer[0] <= inner[0] and inner[1] <= outer[1]


def _spans(kernel: Kernel) -> list[Span]:
    return [kernel.function.span, *(helper.span for helper in helpers_of(kernel.written, kernel.source))]


def _macros_used(kernel: Kernel) -> set[str]:
    source, spans = kernel.source, _spans(kernel)
    words = [token.text for span in spans for token in between(source.tokens, *span) if token.kind == "name"]
    words = list(dict.fromkeys(words))
    for word in words:
        words += {new for each in source.directives if each.macro == word for new in each.mentions}.difference(words)
    return set(words)


def _outcomes(branches: list[Directive], source: Source) -> list[str]:
    """The tests up to the branch that was taken."""
    found: list[str] = []
    for branch in branches:
        test = spell(list(branch.words))
        test = f"defined({test})" if branch.command.endswith("def") else test
        test = _IS_DEVICE_CODE.sub("1", f"!{test}" if branch.command.endswith("ndef") else test)
        if ARCH in test and "defined" in test:
            raise Declined(f"the host cannot test `#if {test}`", "launch")
        if not source.is_skipped(branch.span[1] + 1):
            return found if branch.command == "else" else [*found, test]
        found.append(f"!({test})")
    return found
