"""From clang's cursors to facts. Runs in the worker."""

import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from clang import cindex
from clang.cindex import Cursor
from clang.cindex import CursorKind as Kind

from optiml.source.clang.cursors import Files, descendants, own_children, skipped_ranges
from optiml.source.clang.facts import (
    IN_A_LIBRARY,
    Declaration,
    Error,
    Field,
    Include,
    Instance,
    LaunchSite,
    Macro,
    Part,
    Place,
    Reference,
    TranslationUnit,
)
from optiml.source.clang.layouts import layout_of

_FUNCTIONS = {Kind.FUNCTION_DECL, Kind.FUNCTION_TEMPLATE, Kind.CXX_METHOD, Kind.CONVERSION_FUNCTION}
_FUNCTIONS |= {Kind.CONSTRUCTOR, Kind.DESTRUCTOR}
_TYPES = {Kind.STRUCT_DECL, Kind.CLASS_DECL, Kind.UNION_DECL, Kind.ENUM_DECL, Kind.CLASS_TEMPLATE}
_TYPES |= {Kind.CLASS_TEMPLATE_PARTIAL_SPECIALIZATION}
_KINDS: dict[Kind, Any] = dict.fromkeys(_FUNCTIONS, "function") | dict.fromkeys(_TYPES, "type")
_KINDS |= dict.fromkeys((Kind.VAR_DECL, Kind.UNEXPOSED_DECL, Kind.CONCEPT_DECL), "variable")  # templates are unexposed
_KINDS |= dict.fromkeys((Kind.TYPEDEF_DECL, Kind.TYPE_ALIAS_DECL, Kind.TYPE_ALIAS_TEMPLATE_DECL), "alias")
_KINDS |= dict.fromkeys((Kind.NAMESPACE_ALIAS, Kind.USING_DECLARATION), "alias")
_KINDS |= {Kind.ENUM_CONSTANT_DECL: "enumerator", Kind.USING_DIRECTIVE: "using", Kind.STATIC_ASSERT: "assertion"}
_TEMPLATE_PARAMETERS = {
    Kind.TEMPLATE_TYPE_PARAMETER,
    Kind.TEMPLATE_NON_TYPE_PARAMETER,
    Kind.TEMPLATE_TEMPLATE_PARAMETER,
}
_LOCALS = {Kind.PARM_DECL, Kind.VAR_DECL, Kind.FIELD_DECL, *_TEMPLATE_PARAMETERS}
_USES = {Kind.DECL_REF_EXPR, Kind.MEMBER_REF_EXPR, Kind.CALL_EXPR}
_SCOPES = {Kind.TRANSLATION_UNIT, Kind.NAMESPACE, Kind.LINKAGE_SPEC}
_SEMICOLON = re.compile(r"\s*;")


def survey(unit: cindex.TranslationUnit, root: Path) -> TranslationUnit:
    found = _Survey(Files(root))
    found.files.name(unit.spelling)
    top = own_children(unit.cursor)
    for cursor in top:
        found.preprocessed(cursor)
    for cursor in top:
        found.declared(cursor)
    own = {each.name for each in found.declarations}
    return TranslationUnit(
        found.files.texts,
        tuple(found.declarations),
        tuple(
            sorted((each for each in found.references if each.name in own), key=lambda each: (each.place, each.target))
        ),
        tuple(found.instances.values()),
        tuple(found.launches),
        tuple(found.instantiations),
        tuple(found.macros),
        tuple(found.macro_uses.values()),
        tuple(found.includes),
        tuple(filter(None, map(found.files.place, skipped_ranges(unit)))),
        tuple(dict.fromkeys(error for each in unit.diagnostics for error in found.errors(each))),
    )


class _Survey:
    def __init__(self, files: Files) -> None:
        self.files = files
        self.declarations: list[Declaration] = []
        self.references: set[Reference] = set()
        self.instances: dict[str, Instance] = {}
        self.launches: dict[LaunchSite, None] = {}
        self.macros: list[Macro] = []
        self.macro_uses: dict[tuple[str, int], Macro] = {}  # by where they start
        self.includes: list[Include] = []
        self.instantiations: list[str] = []
        self._names: set[Place] = set()  # where those declared so far stand
        self._use_ends: dict[tuple[str, int], int] = {}  # of every macro's use, by its start
        self._use_starts: dict[tuple[str, int], int] = {}  # and the other way round

    def preprocessed(self, cursor: Cursor) -> None:
        if not cursor.kind.is_preprocessing() or (place := self.files.place(cursor.extent)) is None:
            return
        if cursor.kind == Kind.MACRO_DEFINITION:
            self.macros.append(Macro(cursor.spelling, place))
        elif cursor.kind == Kind.MACRO_INSTANTIATION:
            self._use_ends[place.file, place.start], self._use_starts[place.file, place.end] = place.end, place.start
            definition = cursor.referenced
            if definition and (definition.location.file is None or self.files.point(definition.location)):
                self.macro_uses[place.file, place.start] = Macro(cursor.spelling, place)
        elif cursor.kind == Kind.INCLUSION_DIRECTIVE:
            file = cindex.conf.lib.clang_getIncludedFile(cursor)
            path = cindex.File(file).name if file else None
            self.includes.append(Include(cursor.spelling, place, path and (self.files.name(path) or path)))

    def declared(self, cursor: Cursor, start: Place | None = None) -> None:
        kind = cursor.kind
        if kind.is_preprocessing() or (place := self._place(cursor)) is None:
            return
        children = list(cursor.get_children())
        if kind in _SCOPES or kind == Kind.FRIEND_DECL:
            ends = [self._place(child, place).end for child in children]
            is_prefix = kind == Kind.LINKAGE_SPEC and len(ends) == 1 and ends[0] >= place.end  # it has no braces
            for child in children:
                self.declared(child, start=place if is_prefix else None)
        if kind not in _KINDS or (name := self.files.point(cursor.location)) is None:
            return
        body = next((self._place(child) for child in children if child.kind == Kind.COMPOUND_STMT), None)
        has_own_text = name not in self._names and not (body and body.start < name.start)
        if cursor.specialized_template and not has_own_text:
            self._instantiated(cursor)
            return
        self._names.add(name)
        parent, kinds = cursor.semantic_parent, {child.kind for child in children}
        owner = parent.spelling if parent and parent.kind in _TYPES else ""
        parts = (Kind.PARM_DECL,) if kind in _FUNCTIONS else (Kind.FIELD_DECL,)
        at = len(self.declarations)
        self.declarations.append(
            Declaration(
                _KINDS[kind],
                "" if kind in _TYPES and cursor.is_anonymous() else cursor.spelling,
                _qualified(cursor),
                self._whole(place._replace(start=(start or place).start), has_body=body is not None),
                name.start,
                owner,
                "global" if Kind.CUDAGLOBAL_ATTR in kinds else "device" if Kind.CUDADEVICE_ATTR in kinds else "host",
                cursor.linkage == cindex.LinkageKind.INTERNAL or (bool(owner) and cursor.is_static_method()),
                tuple(self._part(child, place) for child in children if child.kind in _TEMPLATE_PARAMETERS),
                tuple(self._part(child, place) for child in children if child.kind in parts),
                Kind.CXX_BASE_SPECIFIER in kinds,
                body and body.span,
            )
        )
        if kind in _TYPES:
            for child in children:
                self.declared(child)
        self.declarations[at] = replace(self.declarations[at], locals=self.uses(cursor))
        if Kind.CUDAGLOBAL_ATTR in kinds and kind == Kind.FUNCTION_DECL and body:
            self._instance(cursor)

    def _instantiated(self, cursor: Cursor) -> None:
        self.uses(cursor)
        if cursor.kind == Kind.FUNCTION_DECL:
            self.instantiations.append(f"{_qualified(cursor)}<{', '.join(_template_arguments(cursor))}>")
        if self._is_kernel(cursor):
            self._instance(cursor)

    def uses(self, cursor: Cursor) -> frozenset[str]:
        """Note what the declaration refers to and launches, and give the names that it declares inside itself."""
        names, launched = set(), set()
        for node in descendants(cursor, _LOCALS | _USES):
            kind = node.kind
            if kind in _LOCALS:
                names.add(node.spelling)
            elif (target := node.referenced) is None or not _is_shared(target):
                continue
            elif kind == Kind.CALL_EXPR and target.kind not in (Kind.CONSTRUCTOR, Kind.CONVERSION_FUNCTION):
                launched |= {self._launch(node, target, cursor)} if self._is_kernel(target) else set()
            elif (defined := self.files.point((target.get_definition() or target).location)) is not None:
                self._reference(node, target, defined)
                if self._is_kernel(target) and self.files.point(node.location, spelled=True) not in launched:
                    self._launch(node, target, cursor)
            elif kind == Kind.DECL_REF_EXPR and target.kind == Kind.FUNCTION_DECL:
                self._reference(node, target, IN_A_LIBRARY)
        return frozenset(names)

    def errors(self, diagnostic: cindex.Diagnostic) -> Iterator[Error]:
        if diagnostic.severity >= cindex.Diagnostic.Error:
            causes = [note for note in diagnostic.children if note.spelling.endswith("requested here")]
            for each in (diagnostic, *causes):
                if place := self.files.point(each.location):
                    yield Error(diagnostic.spelling, place, each.location.line)

    def _reference(self, node: Cursor, target: Cursor, defined: Place) -> None:
        is_implicit = target.kind == Kind.CONSTRUCTOR and target.is_default_method()
        if not is_implicit and (place := self.files.point(node.location)):
            self.references.add(Reference(place, target.spelling, defined))

    def _is_kernel(self, target: Cursor) -> bool:
        return (
            target.kind == Kind.FUNCTION_DECL
            and self.files.point(target.location) is not None
            and any(child.kind == Kind.CUDAGLOBAL_ATTR for child in target.get_children())
        )

    def _launch(self, node: Cursor, kernel: Cursor, host: Cursor) -> Place | None:
        """`node` is a launch, or just the kernel's name. Returns where the name is spelled."""
        name, chevrons = node, None
        if node.kind == Kind.CALL_EXPR:
            name = next((each for each in descendants(node, [Kind.DECL_REF_EXPR]) if each.referenced == kernel), node)
            chevrons = self.files.point([*node.get_children(), node][1].location, spelled=True)
        place, spelled = self._place(node), self.files.point(name.location, spelled=True)
        if place and host.kind not in _TYPES:  # a method's launches are noted for the method
            site = LaunchSite(self._instance(kernel), _qualified(host), place, spelled or place, chevrons)
            self.launches[site] = None
        return spelled

    def _instance(self, kernel: Cursor) -> str:
        symbol = kernel.mangled_name
        if symbol not in self.instances:
            definition = kernel.get_definition()
            name = definition and self.files.point(definition.location)
            own = (each.place for each in self.declarations if name and each.body and each.place.holds(name))
            named = zip((definition or kernel).get_arguments(), layout_of(kernel.type).fields, strict=False)
            self.instances[symbol] = Instance(
                symbol,
                kernel.spelling,
                _qualified(kernel),
                tuple(_template_arguments(kernel)),
                tuple(Field(parameter.spelling if parameter else "", 0, each.layout) for parameter, each in named),
                next(own, definition and self._place(definition.specialized_template or definition)),
            )
        return symbol

    def _part(self, cursor: Cursor, around: Place) -> Part:
        place, name = self._place(cursor, around), self.files.point(cursor.location) or around
        is_type = cursor.kind in _TEMPLATE_PARAMETERS - {Kind.TEMPLATE_NON_TYPE_PARAMETER}
        is_hidden = cursor.access_specifier in (cindex.AccessSpecifier.PRIVATE, cindex.AccessSpecifier.PROTECTED)
        return Part(cursor.spelling, "typename" if is_type else cursor.type.spelling, place, name.start, is_hidden)

    def _place(self, cursor: Cursor, otherwise: Any = None) -> Any:
        place = self.files.place(cursor.extent)
        if place is None:
            return otherwise
        # What ends in a macro's argument seems to end where the macro's use starts.
        in_macro = (place.file, place.end) in self._use_ends and (
            place.start == place.end or not self.files.texts[place.file][place.end - 1 : place.end].strip("(,= \t\r\n")
        )
        return place._replace(end=self._use_ends[place.file, place.end]) if in_macro else place

    def _whole(self, place: Place, *, has_body: bool) -> Place:
        """With the macros for nothing that stand ahead of it on its line, and with its semicolon."""
        text, start = self.files.texts[place.file], place.start
        while True:
            before = text[text.rfind("\n", 0, start) + 1 : start]
            use = self._use_starts.get((place.file, start - len(before) + len(before.rstrip())))
            if use is None or use >= start:
                break
            start = use
        semicolon = None if has_body else _SEMICOLON.match(text, place.end)
        return Place(place.file, start, semicolon.end() if semicolon else place.end)


def _is_shared(target: Cursor) -> bool:
    """Whether it is a function, or a variable that is not local."""
    kind = target.kind
    if kind == Kind.VAR_DECL:
        return target.semantic_parent is not None and target.semantic_parent.kind in _SCOPES | _TYPES
    return kind in _FUNCTIONS or kind == Kind.ENUM_CONSTANT_DECL


def _qualified(cursor: Cursor) -> str:
    names, parent = [cursor.spelling], cursor.semantic_parent
    while parent is not None and parent.kind != Kind.TRANSLATION_UNIT:
        if parent.kind in _TYPES | {Kind.NAMESPACE} and not parent.is_anonymous():
            names.append(parent.spelling)
        parent = parent.semantic_parent
    return "::".join(reversed(names))


def _template_arguments(function: Cursor) -> Iterator[str]:
    """As C++. A pack, or another kind that libclang cannot spell, is "..."."""
    template = function.specialized_template
    parameters = [each for each in template.get_children() if each.kind in _TEMPLATE_PARAMETERS] if template else []
    for at, parameter in enumerate(parameters[: function.get_num_template_arguments()]):
        kind, type = cindex.conf.lib.clang_Cursor_getTemplateArgumentKind(function, at), parameter.type.get_canonical()
        if kind == cindex.TemplateArgumentKind.TYPE.value:
            yield function.get_template_argument_type(at).spelling
        elif kind != cindex.TemplateArgumentKind.INTEGRAL.value:
            yield "..."
        elif type.kind == cindex.TypeKind.BOOL:
            yield "true" if function.get_template_argument_value(at) else "false"
        elif type.spelling.startswith("unsigned"):
            yield str(function.get_template_argument_unsigned_value(at))
        else:
            value = function.get_template_argument_value(at)
            yield f"({type.spelling}){value}" if type.kind == cindex.TypeKind.ENUM else str(value)
