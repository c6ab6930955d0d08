"""The layouts of clang's types. Runs in the worker."""

from dataclasses import replace

from clang.cindex import AccessSpecifier, CursorKind, Type, TypeKind

from optiml.source.clang.facts import Field, Layout

_NUMBERS = range(TypeKind.BOOL.value, TypeKind.LONGDOUBLE.value + 1)
_REFERENCES = (TypeKind.LVALUEREFERENCE, TypeKind.RVALUEREFERENCE)
_MOST_POINTERS = 3  # followed one after another. Records may point to each other without end


def layout_of(type: Type, pointers: int = 0) -> Layout:
    type = type.get_canonical()
    const, size = type.is_const_qualified(), max(type.get_size(), 0)
    spelling = type.spelling.removeprefix("const ").removeprefix("volatile ")
    if type.kind.value in _NUMBERS:
        return Layout("number", spelling, size, const)
    if type.kind == TypeKind.ENUM:
        return Layout("enum", spelling, size, const, layout_of(type.get_declaration().enum_type))
    if type.kind == TypeKind.POINTER or type.kind in _REFERENCES:
        element = layout_of(type.get_pointee(), pointers + 1) if pointers < _MOST_POINTERS else None
        return Layout("pointer" if type.kind == TypeKind.POINTER else "reference", type.spelling, size, const, element)
    if type.kind in (TypeKind.CONSTANTARRAY, TypeKind.INCOMPLETEARRAY):
        return Layout("array", spelling, size, const, layout_of(type.get_array_element_type(), pointers))
    if type.kind == TypeKind.FUNCTIONPROTO:
        parameters = tuple(Field("", 0, layout_of(each)) for each in type.argument_types())
        return Layout("function", spelling, 0, fields=parameters)
    if type.kind == TypeKind.RECORD:
        return Layout("record", spelling, size, const, None, _fields(type, pointers) if size else (), _is_plain(type))
    return Layout("other", spelling, 0 if type.kind == TypeKind.VOID else size, const)


def _fields(record: Type, pointers: int) -> tuple[Field, ...]:
    fields = []
    for base in record.get_bases():
        start = base.get_base_offsetof(record.get_declaration()) // 8
        fields += [replace(f, offset=start + f.offset) for f in _fields(base.type.get_canonical(), pointers)]
    for each in record.get_fields():
        is_public = each.access_specifier == AccessSpecifier.PUBLIC
        fields.append(Field(each.spelling, each.get_field_offsetof() // 8, layout_of(each.type, pointers), is_public))
    return tuple(fields)


def _is_plain(record: Type) -> bool:
    return (
        record.get_declaration().kind != CursorKind.UNION_DECL
        and not any(each.is_bitfield() for each in record.get_fields())
        and not any(each.is_virtual_method() for each in record.get_methods())
        and all(_is_plain(base.type.get_canonical()) for base in record.get_bases())
    )
