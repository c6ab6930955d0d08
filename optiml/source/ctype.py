"""The types of C and CUDA, and the type of an expression."""

import functools
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace

from optiml.source.syntax import (
    BUILTINS,
    COMPARISONS,
    Assign,
    Binary,
    Call,
    Cast,
    Conditional,
    Expr,
    Index,
    Literal,
    Member,
    Name,
    Type,
    Unary,
)

INT, UNSIGNED, BOOL, FLOAT, DOUBLE = Type("int"), Type("unsigned"), Type("bool"), Type("float"), Type("double")
SIZE = Type("unsigned long long")
INTEGER_BYTES = {"bool": 1, "char": 1, "unsigned char": 1, "short": 2, "unsigned short": 2, "int": 4, "unsigned": 4}
INTEGER_BYTES |= {"long long": 8, "unsigned long long": 8}
FLOAT_BYTES = {"half": 2, "__nv_bfloat16": 2, "float": 4, "double": 8}
MERGED = ("char", "long long", SIZE.name)  # standard names that each stand for two types of C++
_SYNONYMS = {"__half": "half", "nv_bfloat16": "__nv_bfloat16", "__half2": "half2", "nv_bfloat162": "__nv_bfloat162"}
_SYNONYMS |= {"uint": "unsigned", "uchar": "unsigned char", "ushort": "unsigned short", "longlong": "long long"}
_SYNONYMS |= dict.fromkeys(("size_t", "uint64_t", "uintptr_t", "ulong", "ulonglong"), SIZE.name)
_SYNONYMS |= dict.fromkeys(("int64_t", "ptrdiff_t", "ssize_t", "intptr_t"), "long long")
_SYNONYMS |= {"int8_t": "char", "int16_t": "short", "int32_t": "int"}
_SYNONYMS |= {"uint8_t": "unsigned char", "uint16_t": "unsigned short", "uint32_t": "unsigned"}
_VECTOR = re.compile(r"(u?(?:char|short|int|long|longlong)|float|double|half|__nv_bfloat16)([1-4])")
TYPE_WORDS = frozenset({"unsigned", "signed", "long", "short", "int", "char"})

_MATH = """sqrt rsqrt cbrt rcbrt exp exp2 exp10 expm1 log log2 log10 log1p sin cos tan asin acos atan atan2 sinh cosh
    tanh asinh acosh atanh sinpi cospi erf erfc erfinv erfcx normcdf lgamma tgamma pow fabs fmax fmin fma fmod fdim
    floor ceil round rint nearbyint trunc copysign hypot remainder ldexp scalbn"""
MATH_FUNCTIONS = frozenset(_MATH.split())  # each takes the type of its arguments, and has a float twin ending in f
_RESULTS = [
    (r"__\w+2float(_r[nzud])?|__\w+_as_float|__(exp|exp10|log|log2|log10|sin|cos|tan|tanh|pow|saturate)f", "float"),
    (r"(__)?fdividef|__f(add|sub|mul|div|maf|rcp|sqrt|rsqrt)_r[nzud]", "float"),
    (r"__\w+22float2", "float2"),
    (r"__\w+2half2(_rn)?", "half2"),
    (r"__\w+2half(_r[nzud])?|__\w+_as_half", "half"),
    (r"__\w+2bfloat16(_r[nzud])?", "__nv_bfloat16"),
    (r"__\w+2int_r[nzud]|__\w+_as_int|__(popc|clz|ffs)(ll)?|__mul24|__mulhi|__dp4a", "int"),
    (r"__\w+2uint_r[nzud]|__\w+_as_uint|__brev|__umul24|__umulhi|__byte_perm|__funnelshift_\w+", "unsigned"),
    (r"__is_same|isnan|isinf|isfinite|signbit|__h(eq|ne|lt|le|gt|ge|isnan)", "bool"),
    (r"l?lr(int|ound)f?", "long long"),
    (r"sizeof|alignof|UINT64_C", SIZE.name),
    (r"__\w+2bfloat162(_rn)?", "__nv_bfloat162"),
    (r"__double2(hi|lo)int|__sad|__r?hadd|INT32_C", "int"),
    (r"__v(abs|add|avg|cmp|hadd|max|min|neg|sad|set|sub)\w*[24]|__usad|__ur?hadd|UINT32_C", "unsigned"),
    (r"__hiloint2double|__\w+2double(_r[nzud])?|__\w+_as_double|__(d(add|sub|mul|div|rcp|sqrt)|fma)_r[nzud]", "double"),
    (r"__\w+2ll_r[nzud]|__\w+_as_longlong|__mul64hi|INT64_C", "long long"),
    (r"__\w+2ull_r[nzud]|__umul64hi|__brevll", SIZE.name),
]
_LIKE_ARGUMENTS = re.compile(r"min|max|abs|l?labs|u(min|max)|clamp|__h(add|sub|mul|div|fma|neg|abs|max|min)2?")
_OTHER_PURE = re.compile(
    r"cuC(abs|add|sub|mul|div|real|imag|fma)f?|cuConjf?|__nv_(cvt_|fp[468])\w+|__vi\w+|U?INT(8|16)_C|dim3|static_assert|r?norm[34]df?"
)
_HALF_MATH = re.compile(r"h2?(exp|exp2|log|log2|sqrt|rsqrt|rcp|sin|cos|tanh)")
_KNOWN_NAMES = {"warpSize": INT, "true": BOOL, "false": BOOL, "INFINITY": FLOAT, "NAN": FLOAT, "HUGE_VALF": FLOAT}
_KNOWN_PREFIXES = {"FLT_": FLOAT, "DBL_": DOUBLE, "M_": DOUBLE, "INT_M": INT, "UINT_M": UNSIGNED, "CUDART_INF_F": FLOAT}


@functools.cache
def standard_name(name: str) -> str:
    """One spelling for each built-in type: "unsigned int" and "uint32_t" are "unsigned"."""
    name = name.removeprefix("std::").removeprefix("struct ")
    words = name.split()
    if not words or not TYPE_WORDS.issuperset(words):
        return _SYNONYMS.get(name, name)
    size = next((word for word in ("char", "short", "long") if word in words), "int").replace("long", "long long")
    return size if "unsigned" not in words else "unsigned" if size == "int" else f"unsigned {size}"


def is_builtin_type(name: str) -> bool:
    name = standard_name(name)
    return name in INTEGER_BYTES or name in FLOAT_BYTES or name in ("void", "auto") or bool(_VECTOR.fullmatch(name))


def is_integer(type: Type | None) -> bool:
    return type is not None and not type.pointers and type.name in INTEGER_BYTES


def is_floating(type: Type | None) -> bool:
    return type is not None and not type.pointers and type.name in FLOAT_BYTES


def is_number(type: Type | None) -> bool:
    return is_integer(type) or is_floating(type)


def is_pointer(type: Type | None) -> bool:
    return type is not None and type.pointers > 0


def is_unsigned(type: Type | None) -> bool:
    return type is not None and type.name.startswith("unsigned")


def size_of(type: Type | None) -> int | None:
    """The bytes of a built-in type, given by its standard name."""
    if type is None or type.pointers:
        return 8 if type else None
    if vector := _VECTOR.fullmatch(type.name):
        return (size_of(Type(standard_name(vector[1]))) or 0) * int(vector[2])
    return INTEGER_BYTES.get(type.name) or FLOAT_BYTES.get(type.name)


@functools.cache
def is_library_function(name: str) -> bool:
    """Whether it is one of CUDA's functions whose result depends on its arguments' values alone."""
    name = name.removeprefix("std::").removeprefix("::")
    known = (
        name in MATH_FUNCTIONS
        or name.removesuffix("f") in MATH_FUNCTIONS
        or name.startswith("make_")
        or is_builtin_type(name)
    )
    patterns = [_LIKE_ARGUMENTS.pattern, _HALF_MATH.pattern, _OTHER_PURE.pattern, *(pattern for pattern, _ in _RESULTS)]
    return known or "numeric_limits" in name or any(re.fullmatch(pattern, name) for pattern in patterns)


def is_library_constant(name: str) -> bool:
    return name in _KNOWN_NAMES or name.startswith(tuple(_KNOWN_PREFIXES))


def common_type(left: Type | None, right: Type | None) -> Type | None:
    """The usual arithmetic conversions."""
    if left is None or right is None:
        return None
    if left.pointers or right.pointers:
        return left if left.pointers else right
    for name in ("double", "float", "half", "__nv_bfloat16", SIZE.name, "long long", "unsigned"):
        if name in (left.name, right.name):
            return Type(name)
    return INT if is_integer(left) and is_integer(right) else left if left == right else None


@functools.cache
def literal_type(text: str) -> Type | None:
    text = text.lower()
    if not text or text[0] in "\"r'":
        return Type("char") if text[:1] == "'" else None
    if re.search(r"p" if text.startswith("0x") else r"[.e]", text):
        return FLOAT if text.endswith("f") else DOUBLE
    suffix, value = text[len(text.rstrip("ul")) :], integer_value(text) or 0
    may_be_unsigned = "u" in suffix or text[0] == "0"  # a decimal number without the suffix never is
    bits = 64 if "l" in suffix or value >= (2**32 if may_be_unsigned else 2**31) else 32
    unsigned = "u" in suffix or value >= 2 ** (bits - 1)
    name = "long" if bits == 64 else "int"
    return Type(standard_name(f"unsigned {name}" if unsigned else name))


def integer_value(text: str) -> int | None:
    digits = text.replace("'", "").lower().rstrip("ul")
    try:
        return int(digits, 8 if digits.isdigit() and digits[0] == "0" else 0)
    except ValueError:
        return None


@dataclass
class Typer:
    """The types in force in one function. Its answers have standard names and no qualifiers; None is unknown."""

    aliases: Mapping[str, Type]
    members: Callable[[str], Mapping[str, Type]]
    result_of: Callable[[Call, "Typer"], Type | None]  # for the file's own functions
    variables: dict[str, Type | None] = field(default_factory=dict)

    def standard(self, type: Type) -> Type:
        for _ in range(8):  # aliases may be circular in broken code
            if (meaning := self.aliases.get(type.name)) is None:
                break
            type = Type(meaning.name, meaning.pointers + type.pointers)
        return Type(standard_name(type.name), type.pointers)

    def declare(self, name: str, type: Type, value: Expr | None = None, rank: int = 0) -> None:
        standard = self.standard(type)
        if standard.name == "auto":
            self.variables[name] = self.of(value) if value else None
        else:
            self.variables[name] = replace(standard, pointers=standard.pointers + rank)

    def of(self, expr: Expr) -> Type | None:
        match expr:
            case Literal(text):
                return literal_type(text)
            case Name(name) if name in self.variables:
                return self.variables[name]
            case Name(name):
                by_prefix = (type for prefix, type in _KNOWN_PREFIXES.items() if name.startswith(prefix))
                return UNSIGNED if name in BUILTINS else _KNOWN_NAMES.get(name) or next(by_prefix, None)
            case Cast(type):
                return self.standard(type)
            case Index(base) | Unary("*", base):
                return (pointer := self.of(base)) and (pointer.element if pointer.pointers else None)
            case Unary("&", operand):
                return (pointee := self.of(operand)) and Type(pointee.name, pointee.pointers + 1)
            case Unary("!"):
                return BOOL
            case Unary(op, operand):
                return common_type(self.of(operand), INT) if op in "-+~" else self.of(operand)
            case Binary(op) if op in COMPARISONS or op in ("&&", "||"):
                return BOOL
            case Binary("<<" | ">>", left):
                return common_type(self.of(left), INT)
            case Binary(",", _, value) | Assign(_, value):
                return self.of(value)
            case Binary(_, left, right):
                a, b = self.of(left), self.of(right)
                return Type("long long") if is_pointer(a) and is_pointer(b) else common_type(a, b)
            case Conditional(_, left, right):
                a, b = self.of(left), self.of(right)
                return a if a == b else common_type(a, b)
            case Member(base, name):
                return self._member(self.of(base), name)
            case Call():
                return self._call(expr)
        return None

    def _member(self, owner: Type | None, name: str) -> Type | None:
        if owner is None:
            return None
        if vector := _VECTOR.fullmatch(owner.name):
            return Type(standard_name(vector[1]))
        member = UNSIGNED if owner.name == "dim3" else self.members(owner.name).get(name)
        return member and self.standard(member)

    def _call(self, call: Call) -> Type | None:
        if own := self.result_of(call, self):
            return self.standard(own)
        name = call.function.removeprefix("std::").removeprefix("::")
        if name[:-1] in MATH_FUNCTIONS and name.endswith("f"):
            return FLOAT
        if result := next((type for pattern, type in _RESULTS if re.fullmatch(pattern, name)), None):
            return Type(result)
        if name.startswith("make_") or name == "dim3":
            return Type(name.removeprefix("make_"))
        types = [self.of(argument) for argument in call.arguments]
        if not types or None in types:
            return None
        if name in MATH_FUNCTIONS:  # an integer argument counts as a double
            exponent_is_int = name in ("pow", "ldexp", "scalbn") and types == [FLOAT, INT]
            return FLOAT if set(types) == {FLOAT} or exponent_is_int else DOUBLE
        if _LIKE_ARGUMENTS.fullmatch(name) or _HALF_MATH.fullmatch(name):
            return common_type(types[0], types[-1])
        if name.startswith(("atomic", "__ld")):
            return types[0] and types[0].element
        return types[1] if name.startswith("__shfl") and len(types) > 1 else None
