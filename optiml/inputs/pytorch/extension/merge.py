"""Taking the code that one launcher needs out of an extension's files, and putting it back edited.

What is withheld cannot be checked, so it must not change. Where an edit touches a kernel, helper or constant that
withheld code uses too, the edited one gets a new name and the original stays beside it.
"""

import re
from collections.abc import Iterable, Mapping
from dataclasses import replace

from optiml.core.errors import InputError
from optiml.inputs.pytorch.extension.items import Item, closure, join, renamed, split
from optiml.inputs.pytorch.extension.tensors import torch_name

Files = Mapping[str, list[Item]]
SUFFIX = "_tuned"
_OF_ANY_OPERATOR = {"operator", "static", "inline", "const", "__device__", "__host__", "__forceinline__"}
_OF_ANY_OPERATOR |= {"float", "double", "int"}  # another operand has a type of its own


def tainted_names(files: Files) -> frozenset[str]:
    """The macros, types and variables that need PyTorch. A function's name says nothing, as it may be overloaded."""
    items = [item for each in files.values() for item in each if item.kind != "function"]
    found = {name for item in items if torch_name(item.code) for name in item.defines}
    while more := {name for item in items if item.mentions & found for name in item.defines} - found:
        found |= more
    return frozenset(found)


def is_plain(item: Item, tainted: frozenset[str]) -> bool:
    return item.is_structure or not (torch_name(item.code) or item.mentions & tainted)


def needed_by(roots: Iterable[str], files: Files) -> dict[str, list[Item]]:
    """The items that need no PyTorch and that `roots` depend on, with the namespaces and conditionals around them."""
    tainted = tainted_names(files)
    plain = [item for each in files.values() for item in each if is_plain(item, tainted)]
    names = closure(roots, plain)

    def is_needed(item: Item) -> bool:
        return is_plain(item, tainted) and bool(item.defines & names or not item.defines)

    while True:
        kept = {name: _without_empty_groups(list(filter(is_needed, items))) for name, items in files.items()}
        mentioned = {name for items in kept.values() for item in items for name in item.mentions}
        if mentioned <= names:
            return kept
        names |= closure(mentioned, plain)


def split_names(before: Files, after: Files, withheld: list[Item], everything: list[Item], entry: str) -> set[str]:
    """The names whose meaning the edit changes for withheld code. What that reaches through the entry was checked.

    InputError if it changes an operator that withheld code may use, since that cannot get a new name.
    """
    old, new = _definitions(before), _definitions(after)
    others = [item for item in everything if entry not in item.defines]
    used = closure((name for item in withheld for name in item.mentions), others) - {entry}
    operators = [item for each in before.values() for item in each if _is_operator(item)]
    shared: list[Item] = []
    while reached := [item for item in operators if item not in shared and _may_apply(item, used)]:
        shared += reached
        used |= closure((name for item in reached for name in item.mentions), others) - {entry}
    found = {name for name in used if old.get(name) != new.get(name)}
    items = [item for files in (before, after) for each in files.values() for item in each]
    while more := {name for item in items if item.mentions & found for name in item.defines} & used - found:
        found |= more
    remaining = {(item.scope, item.words) for each in after.values() for item in each}
    for item in shared:
        if (item.scope, item.words) not in remaining or item.mentions & found:
            symbol = "".join(item.words[item.words.index("operator") :][:4]).partition("(")[0]
            raise InputError(f"it changes `{symbol}`, which the extension's other code may use too")
    return found


def _is_operator(item: Item) -> bool:
    return item.kind == "function" and not item.defines and "operator" in item.words


def _may_apply(operator: Item, used: set[str]) -> bool:
    """Whether code that has these names may have a value of a type that the operator takes."""
    heading = re.sub(r"(?<=[\w&>]) \w+(?= [,)])", "", operator.code.partition("{")[0])  # without parameters' names
    types = set(re.findall(r"\w+", heading))
    return "template" in types or bool((types - _OF_ANY_OPERATOR) & used)


def is_ambient(item: Item) -> bool:
    """Withheld code may rely on it without naming it."""
    return item.words[:2] in (("#", "include"), ("using", "namespace"))


def with_new_names(files: Mapping[str, str], names: set[str], taken: set[str]) -> dict[str, str]:
    taken = taken | {word for text in files.values() for word in re.findall(r"\w+", text)}
    defined = {name for text in files.values() for item in split(text) for name in item.defines}

    def fresh(name: str) -> str:
        stem = name + (SUFFIX.upper() if name.isupper() else SUFFIX)
        return next(new for count in range(1, 999) if (new := stem + str(count) * (count > 1)) not in taken)

    new_names = {name: fresh(name) for name in names & defined}
    return {name: renamed(text, new_names) for name, text in files.items()}


def merged(whole: list[Item], kept: Iterable[Item], edited: list[Item]) -> str:
    """`edited` stands for the items of `whole` that are in `kept`. The others go back, after all that preceded them."""
    kept, last = set(kept), {_identity(item): at for at, item in enumerate(edited)}
    before: list[list[str]] = [[] for _ in range(len(edited) + 1)]
    scopes = [(), *(item.after for item in edited)]
    at = 0
    for item in _grouped(whole, kept):
        if item in kept:
            at = at if item.is_structure or not item.words else max(at, last.get(_identity(item), -1) + 1)
            continue
        fitting = next((place for place in range(at, len(scopes)) if scopes[place] == item.scope), None)
        if fitting is None:  # the edit removed its namespace or conditional
            at = next((place for place in range(at, len(scopes)) if not scopes[place]), len(edited))
            before[at] += [*(f"{opener}\n" for opener, _ in item.scope), item.text]
            before[at] += [f"{closer}\n" for _, closer in reversed(item.scope)]
        else:
            at = fitting
            before[at].append(item.text)
    return join(
        text
        for texts, item in zip(before, [*edited, None], strict=True)
        for text in (*texts, item.text if item else "")
    )


def _identity(item: Item) -> object:
    return item.defines or item.words


def _definitions(files: Files) -> dict[str, list[tuple[object, ...]]]:
    found: dict[str, list[tuple[object, ...]]] = {}
    for item in (item for items in files.values() for item in items):
        for name in item.defines:
            found.setdefault(name, []).append((item.scope, item.words))
    return found


def _without_empty_groups(items: list[Item]) -> list[Item]:
    kept: list[Item] = []
    for item in items:
        kept.append(item)
        opener = next((at for at in range(len(kept) - 2, -1, -1) if kept[at].kind != "turn"), None)
        if item.kind == "close" and opener is not None and kept[opener].kind == "open":
            del kept[opener:]
    return kept


def _grouped(items: list[Item], kept: set[Item]) -> list[Item]:
    """With each namespace or conditional that is withheld whole as one item."""
    grouped: list[Item] = []
    depth = 0
    for item in items:
        if depth:
            grouped[-1] = replace(grouped[-1], text=grouped[-1].text + item.text)
        else:
            grouped.append(item)
        if depth or item not in kept:
            depth = max(0, depth + (item.kind == "open") - (item.kind == "close"))
    return grouped
