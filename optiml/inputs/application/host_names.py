"""The names by which host code knows a kernel's parameters, which the user may give in their place."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator

from optiml.inputs.application.leaves import all_leaves
from optiml.inputs.application.units import Kernel, LeftAlone
from optiml.source.tokens import closing, code_only, tokenize

Parameter = tuple[str, str]  # a kernel's symbol, and the path of one of its leaves


def meanings(kernels: Iterable[Kernel]) -> dict[str, list[Parameter]]:
    """By every name that they have. A kernel's own name for a parameter hides the host's for another."""
    own, passed = defaultdict[str, list[Parameter]](list), defaultdict[str, list[Parameter]](list)
    for kernel in kernels:
        try:
            leaves = all_leaves(kernel)
        except LeftAlone:
            continue
        calls = [each for each in _arguments(kernel) if len(each) == len(kernel.instance.parameters)]
        for leaf in leaves:
            for name in {leaf.path, leaf.name}:
                own[name].append((kernel.symbol, leaf.path))
            paths = {call[leaf.argument] + re.sub(r"^\w+", "", leaf.path) for call in calls}
            paths = {path for path in paths if re.fullmatch(r"[A-Za-z_][\w.\[\]]*", path.replace("->", "."))}
            flat = {re.sub(r"\W+", "_", path).rstrip("_") for path in paths}
            for name in paths | flat | {each.lower() for each in flat}:
                passed[name].append((kernel.symbol, leaf.path))
    return {**passed, **own}


def _arguments(kernel: Kernel) -> Iterator[list[str]]:
    """Of each launch in its own unit, without casts."""
    parsed = kernel.unit.parsed
    for site in (each for each in parsed.launches if each.symbol == kernel.instance.symbol):
        tokens, texts, at = code_only(tokenize(parsed.text(site.place).rpartition(">>>")[2])), [""], 1
        while at < len(tokens) - 1:
            if tokens[at].text == ",":
                texts.append("")
            elif tokens[at].text in ("(", "[", "{"):
                texts[-1] += "(...)" if texts[-1] else ""
                at = closing(tokens, at)
            else:
                texts[-1] += tokens[at].text
            at += 1
        yield texts
