"""Kernels that take packed accessors. Each gets a twin on pointers and sizes, which serves contiguous tensors."""

import re
from dataclasses import dataclass, replace

from optiml.inputs.pytorch.extension.launcher import wrapped
from optiml.inputs.pytorch.extension.setting import Setting
from optiml.inputs.pytorch.extension.sites import Site
from optiml.inputs.pytorch.extension.unit import Unit
from optiml.inputs.pytorch.extension.wrapper import span_of
from optiml.source import Function, Source
from optiml.source.edits import Span, Splice, margin, splice
from optiml.source.evaluate import evaluate
from optiml.source.printer import show, show_body
from optiml.source.syntax import Binary, Call, Expr, Index, Launch, Name, Node, Opaque
from optiml.source.trees import chain, children, find, rebuild

TWIN = "{}_contiguous"
_TYPE = re.compile(r"(?:\w+::)*(?:Generic)?PackedTensorAccessor(32|64)?<([^<>,]+), (\d+)\b[^<>]*>")


@dataclass(frozen=True)
class _Packed:
    """A kernel's parameter."""

    name: str
    element: str  # with its `const`
    rank: int
    index_type: str

    @property
    def sizes(self) -> list[str]:
        return [f"{self.name}_size{axis}" for axis in range(self.rank)]

    def plain(self, node: Node) -> Expr | None:
        """An element, a size or a stride, over the pointer and the sizes."""
        sizes = [*map(Name, self.sizes)]
        if isinstance(node, Call) and node.receiver == Name(self.name) and node.function in (".size", ".stride"):
            axis = evaluate(node.arguments[0]) if node.arguments else None
            if not (isinstance(axis, int) and 0 <= axis < self.rank):
                return None
            return sizes[axis] if node.function == ".size" else chain("*", sizes[axis + 1 :] or [Name("1")])
        indices: list[Expr] = []
        while isinstance(node, Index):
            indices.insert(0, node.index)
            node = node.base
        if node != Name(self.name) or len(indices) != self.rank:
            return None
        offset = indices[0]
        for size, index in zip(sizes[1:], indices[1:], strict=True):
            offset = Binary("+", Binary("*", offset, size), index)
        return Index(Name(f"${self.name}"), offset)


def with_plain_twin(unit: Unit, site: Site) -> Unit | None:
    """The sources with the site's launch going to the twin where it can. None unless it passes packed accessors."""
    wrapper, homes = site.wrapper, [(file, f) for file, f in unit.functions if [f.name] == site.launched]
    homes = [(file, each) for file, each in homes if each.kind == "global"]
    launch = site.statements[0]
    if len(homes) != 1 or not isinstance(launch, Launch):
        return None
    (file, kernel), source = homes[0], unit.read(unit.sources[homes[0][0]])
    packed = _packed_parameters(source, kernel)
    twin = _twin(source, kernel, packed)
    if twin is None or len(launch.arguments) != len(kernel.parameters) or TWIN.format(kernel.name) in unit.definitions:
        return None
    setting, arguments, guards = Setting(site, {}), list[str](), dict[str, None]()
    for parameter, argument in zip(kernel.parameters, launch.arguments, strict=True):
        if not (own := packed.get(parameter.name)):
            arguments.append(show(argument))
            continue
        match setting.value_of(argument.name) if isinstance(argument, Name) else argument:
            case Call(method, (), (element, *_), Name(tensor)) as taken if "packed_accessor" in method:
                if not setting.is_settled(tensor, span_of(taken)[0]):
                    return None
            case _:
                return None
        arguments += [f"{tensor}.data_ptr<{show(element)}>()", *(f"{tensor}.size({n})" for n in range(own.rank))]
        tests = [f"{tensor}.dim() == {own.rank}", f"{tensor}.is_contiguous()"]
        guards |= dict.fromkeys([*tests, f"{tensor}.numel() <= INT32_MAX"] if own.index_type == "int" else tests)
    head = show_body((replace(launch, kernel=TWIN.format(launch.kernel), arguments=(), comments=(), remark=""),))[:-3]
    outer = margin(wrapper.text, site.span[0])
    inner, old = outer + source.indent, wrapper.text[slice(*site.span)].replace("\n", f"\n{source.indent}")
    new = f"{head}(\n{wrapped(source.indent, arguments, inner)});".replace("\n", f"\n{inner}")
    test = wrapped("if (", list(guards), outer, " &&").replace("\n", f"\n{outer}")
    choice = f"{test}) {{\n{inner}{new}\n{outer}}} else {{\n{inner}{old}\n{outer}}}"
    edits = {file: [Splice((kernel.span[1], kernel.span[1]), f"\n\n{twin}")]}
    edits.setdefault(wrapper.file, []).append(Splice(site.span, choice))
    return replace(
        unit, sources=unit.sources | {name: splice(unit.sources[name], each) for name, each in edits.items()}
    )


def _packed_parameters(source: Source, kernel: Function) -> dict[str, _Packed]:
    found = {}
    for name, type in source.parameter_types(kernel).items():
        spelled = _TYPE.fullmatch(source.aliases.get(type.name, type).name)
        if spelled and not type.pointers:
            element = f"const {spelled[2].removeprefix('const ')}" if "const" in type.qualifiers else spelled[2]
            found[name] = _Packed(name, element, int(spelled[3]), "int" if spelled[1] == "32" else "int64_t")
    return found


def _twin(source: Source, kernel: Function, packed: dict[str, _Packed]) -> str | None:
    """None if the kernel does more with an accessor than index it fully and ask for its sizes."""

    def plain(node: Node) -> Node:
        new = next(filter(None, (each.plain(node) for each in packed.values())), None)
        return rebuild(new or node, plain)

    def edits(node: Node) -> list[tuple[Span | None, Node]]:
        is_use = any(each.plain(node) for each in packed.values()) or isinstance(node, Name | Opaque)
        return [(node.span, plain(node))] if is_use else [edit for child in children(node) for edit in edits(child)]

    splices = [Splice(kernel.name_span, TWIN.format(kernel.name))]
    for span, new in (edit for statement in source.body(kernel) for edit in edits(statement)):
        left = new.names if isinstance(new, Opaque) else {each.name for each in find(new, Name)}
        is_changed = isinstance(new, Expr) and (
            not isinstance(new, Name) or any(new.name in p.sizes for p in packed.values())
        )
        if packed.keys() & left or (is_changed and span is None):
            return None
        if is_changed and span and isinstance(new, Expr):
            text = show(new).replace("$", "")
            splices.append(Splice(span, f"({text})" if isinstance(new, Binary) else text))
    for parameter in kernel.parameters:
        if own := packed.get(parameter.name):
            sizes = (f"{own.index_type} {size}" for size in own.sizes)
            splices.append(Splice(parameter.span, ", ".join([f"{own.element}* {own.name}", *sizes])))
    if not packed or any(size in source.identifiers for each in packed.values() for size in each.sizes):
        return None
    start, end = kernel.span
    return splice(
        source.text[start:end], [Splice((a - start, b - start), e.text) for e in splices for a, b in [e.span]]
    )
