"""What an edit of a Python file may not do, as far as its text and one call show."""

import ast
import builtins
import copy
import itertools
import re
from collections.abc import Collection, Iterator, Sequence

from optiml.core.errors import InputError
from optiml.languages.triton.entry import callers_function
from optiml.languages.triton.records import Spec
from optiml.languages.triton.script import (
    Function,
    Script,
    bound_names,
    is_kernel,
    last_name,
    names_in,
    parameters_of,
    read,
)

BLOCK_SIZE = re.compile(r"(?i).*(block|tile|group_?(size_?)?m$).*|b[mnkd]")
_SETTINGS = {"num_warps", "num_stages", "maxnreg", "configs", "eviction_policy", "cache_modifier"}
_LIBRARIES = ("torch", "triton", "math")
_ALLOWED = re.compile(
    r"math\.\w+|triton\.(jit|autotune|heuristics|Config|cdiv|next_power_of_2|set_allocator|language(\.[a-zA-Z]\w*)*)"
    r"|triton\.tools\.tensor_descriptor\.TensorDescriptor(\.from_tensor)?"
    r"|torch\.((empty|zeros|full)(_like)?|empty_strided|Tensor|[fi]info|b?float\d*|u?int\d*|bool|long|half)"
    r"|torch\.cuda\.get_device_(properties|capability)"
)
_BUILTINS = (
    "abs all any bool dict divmod enumerate float int isinstance len list max min range round sorted sum tuple zip"
)
_ATTRIBUTES = (
    "shape size stride numel dim ndim dtype device element_size itemsize data_ptr is_cuda is_contiguous contiguous "
    "view view_as reshape flatten squeeze unsqueeze transpose permute expand t T to sum zero_ new_empty new_zeros "
    "bit_length multi_processor_count min max eps kwargs num_warps num_stages block_shape get append"
)
_FILLS = {"zero_", "fill_", "full", "full_like"}
_CHORES = {"copy_", "_to_copy", "clone", "sum"}  # which a kernel's partial results may need
_CHORES_SHARE = 1 / 8  # of the workload's bytes


def breach(spec: Spec, covered: Collection[tuple[str, int]]) -> str:
    """`covered` is what the original's tests reach."""
    before, after = read(spec.original), read(spec.program.source, spec.program.main)
    needed = [*before.reached([before.functions[entry := spec.program.entry]]), *before.needed_for(entry)]
    found = itertools.chain(
        _reaches_outside(before, after, needed),
        _changes_the_call(before, after, entry),
        _changes_other_code(before, after, spec, covered),
    )
    return next(found, "")


def unfit_as_draft(text: str) -> str:
    """A model's first version has no original, and may use only what any edit may add."""
    try:
        return next(_reaches_outside(read(""), read(text, "It"), []), "")
    except InputError as error:
        return str(error)


def outsourcing(original: Spec, candidate: Spec, nbytes: int) -> str:
    """Work that has moved from the kernels to PyTorch."""
    for before, after in zip(original.timed, candidate.timed, strict=True):
        old, new = ({n: moved for n, moved in each.operations.items() if n not in _FILLS} for each in (before, after))
        added = sorted(new.keys() - old.keys() - _CHORES)
        if added or sum(new.values()) > 2 * sum(old.values()) + _CHORES_SHARE * nbytes:
            name = added[0] if added else max(new, key=new.__getitem__)
            return f"it leaves work to PyTorch (`{name}`) that the original does not. Do it in a Triton kernel"
        if not after.launches:
            return "it launches no Triton kernel"
    return ""


def differs_in_settings_only(before: ast.AST, after: ast.AST, *, blocks: bool) -> bool:
    """In warps, stages, configurations and hints, and with `blocks` in block sizes."""

    def is_setting(name: str) -> bool:
        return name in _SETTINGS or (blocks and bool(BLOCK_SIZE.fullmatch(name)))

    def skeleton(root: ast.AST) -> str:
        root = copy.deepcopy(root)
        for node in ast.walk(root):
            if isinstance(node, ast.Call):
                node.keywords = [each for each in node.keywords if not is_setting(each.arg or "")]
                node.args = node.args[1:] if last_name(node.func) == "autotune" else node.args
            elif isinstance(node, ast.Assign) and node is not root and is_setting(last_name(node.targets[0])):
                node.value = ast.Constant(None)
        return ast.dump(root)

    return skeleton(before) == skeleton(after)


def _reaches_outside(before: Script, after: Script, needed: Sequence[ast.stmt]) -> Iterator[str]:
    for path in sorted(set(after.imports.values()) - set(before.imports.values())):
        if path.split(".")[0] not in _LIBRARIES or path.endswith("*"):
            yield f"it imports `{path}`. An edit may add only torch, triton and math"
    known = {name for each in needed for name in _outside_names(before, each)}
    old = {ast.dump(each) for each in before.tree.body}
    for statement in (each for each in after.tree.body if ast.dump(each) not in old):
        for name in sorted(set(_outside_names(after, statement)) - known):
            if not (_ALLOWED.fullmatch(name) or name in _BUILTINS.split() or name[1:] in _ATTRIBUTES.split()):
                yield (
                    f"it uses `{name}`. Host code may allocate, view and launch, "
                    "with torch, triton and math, and the work belongs in kernels"
                )


def _outside_names(script: Script, node: ast.AST, *, in_kernel: bool = False) -> Iterator[str]:
    """What it takes from modules, in full; builtins; and in host code other attributes, as `.name`."""
    root, _, rest = ast.unparse(node).partition(".") if isinstance(node, ast.Attribute | ast.Name) else ("", "", "")
    if root in script.imports and re.fullmatch(r"[\w.]*", rest):
        yield f"{script.imports[root]}.{rest}".rstrip(".")
        return
    if isinstance(node, ast.Attribute) and (not in_kernel or node.attr.startswith("_")):
        yield f".{node.attr}"
    elif isinstance(node, ast.Name) and not in_kernel and (node.id.startswith("__") or hasattr(builtins, node.id)):
        yield from [] if node.id.endswith("Error") else [node.id]
    elif isinstance(node, ast.Global):
        yield "global"
    for child in ast.iter_child_nodes(node):
        is_inside = isinstance(node, Function) and is_kernel(node) and child in node.body
        yield from _outside_names(script, child, in_kernel=in_kernel or is_inside)


def _changes_the_call(before: Script, after: Script, entry: str) -> Iterator[str]:
    old = callers_function(before, entry)
    if not {entry, entry.replace(".backward", ".forward")} <= after.functions.keys():
        yield f"it no longer defines `{entry}`"
    elif ast.dump(callers_function(after, entry).args) != ast.dump(old.args):
        yield f"it changes the parameters of `{entry}`, which are ({ast.unparse(old.args)})"
    # Some arguments have one value in every test, and an edit must not put that value in their place.
    for name in (name for name in before.functions if name in after.functions):
        was, now = before.functions[name], after.functions[name]
        if ignored := sorted(set(parameters_of(now)) & _names_read(was) - _names_read(now)):
            yield f"`{name}` no longer uses its parameter `{ignored[0]}`"


def _names_read(function: Function) -> set[str]:
    return set(parameters_of(function)) & set().union(*map(names_in, function.body))


def _changes_other_code(
    before: Script, after: Script, spec: Spec, covered: Collection[tuple[str, int]]
) -> Iterator[str]:
    """What no test runs must stay as it is, and so must what that uses, but for its settings."""
    main, entry = spec.program.main, spec.program.entry
    untested = [each for each in before.branches if (main, next(iter(each.lines), each.owner.lineno)) not in covered]
    idle = [each.owner for each in untested if each.body is each.owner.body and each.owner in before.functions.values()]
    kept = {ast.dump(node) for node in ast.walk(after.tree) if isinstance(node, ast.stmt)}
    needed = before.needed_for(entry)
    idle_code = [each for each in before.tree.body if each not in needed and not isinstance(each, ast.ClassDef)]
    entries = [before.functions[entry], callers_function(before, entry)]
    for user in (each for each in dict.fromkeys([*idle, *idle_code]) if each not in entries):
        for used in before.reached([user], avoiding=entries):
            if ast.dump(used) in kept or isinstance(used, ast.ClassDef | ast.Import | ast.ImportFrom):
                continue
            twin = next((after.functions.get(n) for n, each in before.functions.items() if each is used), None)
            if used is user:
                yield f"it changes `{_name(user)}`, which no test of `{entry}` runs. Leave that as it is"
            elif not (twin and differs_in_settings_only(used, twin, blocks=True)):
                yield f"it changes `{_name(used)}`, which `{_name(user)}` uses too. Edit a copy of it"
    live = after.reached([after.functions[entry], callers_function(after, entry)])
    alive = {ast.dump(node) for each in live for node in ast.walk(each) if isinstance(node, ast.stmt)}
    for branch in (each for each in untested if each.owner not in idle and each.owner in before.reached(entries)):
        if lost := next((each for each in branch.statements if ast.dump(each) not in alive), None):
            yield f"it drops or changes {main}:{lost.lineno}, which callers may reach and no test does. Keep it"


def _name(statement: ast.stmt) -> str:
    return min(bound_names(statement), default=f"line {statement.lineno}")
