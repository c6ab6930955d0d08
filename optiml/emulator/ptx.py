"""Reads PTX text. A function's body is parsed when it is first needed."""

import contextlib
import functools
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from optiml.core.errors import UnsupportedError

SINK, CARRY = 0, 1  # register slots of `_` and of the carry flag

_COMMENT = re.compile(r"//[^\n]*|/\*.*?(?:\*/|\Z)", re.DOTALL)
_FUNCTION = re.compile(
    r"^(?:\.\w+ +)*\.(entry|func)\s+(?:\.attribute\S*\s*)?(?:\(([^)]*)\)\s*)?([\w$]+)\s*(?:\(([^)]*)\))?([^{;]*)([{;])",
    re.MULTILINE,
)
_VARIABLE = re.compile(r"^(?:\.(?:visible|extern|weak|common) +)*(\.(?:global|const|shared)\s[^;]*);", re.MULTILINE)
_DECLARATION = re.compile(r"\.(\w+)\s(.*?)([\w$%]+)\s*((?:\[\d*\])*)\s*(?:=(.*))?$", re.DOTALL)
_STATEMENT = re.compile(r"\s*+(?:\.loc\s([^\n]*)|([{}])|([\w$]++)\s*+:(?!:)|([^;]*+)(?:;|\Z))")
_INSTRUCTION = re.compile(r"(?:@\s*(!?\s*[\w$%]+)\s+)?([\w.:]+)\s*(.*)", re.DOTALL)
_OPERAND = re.compile(r"\{[^}]*\}|\[[^\]]*\]|\([^)]*\)|[^,\s][^,]*")
_TYPE = re.compile(r"(?:[bsuf]|bf|tf)(?:4|8|16|32|64|128)(?:x2)?|pred|e[45]m[23](?:x2)?")
_LOCATION = re.compile(r"\s*(\d+\s+\d+\s+\d+)(?:.*inlined_at\s+(\d+\s+\d+\s+\d+))?")


class Site(NamedTuple):
    """A line of the user's source."""

    file: str
    line: int

    def __str__(self) -> str:
        return f"{self.file}:{self.line}" if self.line else "an unknown line"


@dataclass(frozen=True, slots=True)
class Register:
    slot: int
    bits: int  # 1 for a predicate
    negated: bool = False


@dataclass(frozen=True, slots=True)
class Immediate:
    text: str


@dataclass(frozen=True, slots=True)
class Symbol:
    """A variable, function, label or special register."""

    name: str


@dataclass(frozen=True, slots=True)
class Local:
    """A place in the function's stack frame, which holds local arrays and the parameters of calls."""

    offset: int
    nbytes: int


@dataclass(frozen=True, slots=True)
class Address:
    base: "Operand"
    offset: int
    coordinates: tuple["Operand", ...] = ()  # in the tensor or texture that the base describes


@dataclass(frozen=True, slots=True)
class Vector:
    """Operands in braces or parentheses, or joined by `|`."""

    items: tuple["Operand", ...]


Operand = Register | Immediate | Symbol | Local | Address | Vector


@dataclass(slots=True, eq=False)
class Instruction:
    opcode: str
    modifiers: tuple[str, ...]
    types: tuple[str, ...]
    operands: tuple[Operand, ...]
    guard: Register | None
    site: Site
    writes: tuple[int, ...]  # register slots
    reads: tuple[int, ...]
    targets: tuple[int, ...] = ()  # of a branch, as positions in the function

    @property
    def name(self) -> str:
        return ".".join((self.opcode, *self.modifiers, *self.types))


@dataclass(frozen=True)
class Variable:
    space: str
    name: str
    element_bytes: int
    nbytes: int  # 0 for dynamic shared memory
    alignment: int
    initialiser: str
    floating: bool


@dataclass
class Body:
    instructions: list[Instruction] = field(default_factory=list)
    register_bits: list[int] = field(default_factory=lambda: [64, 1])
    shared: list[Variable] = field(default_factory=list)
    parameters: list[Local] = field(default_factory=list)  # of a device function
    results: list[Local] = field(default_factory=list)
    symbols: set[str] = field(default_factory=set)
    frame_bytes: int = 0


@dataclass(eq=False)
class Function:
    name: str
    is_kernel: bool
    parameters: list[Variable]
    results: list[Variable]
    directives: str  # such as .maxntid
    text: str
    files: dict[int, str]

    @functools.cached_property
    def body(self) -> Body:
        with _malformed(f"`{self.name}`"):
            return _BodyParser(self).parse()


@dataclass(frozen=True)
class Unit:
    functions: dict[str, Function]
    variables: dict[str, Variable]


@contextlib.contextmanager
def _malformed(what: str) -> Iterator[None]:
    try:
        yield
    except (ValueError, IndexError, RecursionError) as error:
        raise UnsupportedError(f"The emulator cannot read the PTX of {what}: {str(error)[:200]}.") from None


@functools.lru_cache(maxsize=16)
@_malformed("the program")
def parse(ptx: str) -> Unit:
    files = {int(number): _unescaped(path) for number, path in re.findall(r'\.file\s+(\d+)\s+"([^"]*)"', ptx)}
    text = _COMMENT.sub("", ptx.split("\t.section")[0])
    headers = list(_FUNCTION.finditer(text))
    functions = {}
    for header, following in zip(headers, [*headers[1:], None], strict=False):
        kind, results, name, parameters, directives, opening = header.groups("")
        if opening == "{":
            body = text[header.end() : following.start() if following else None]
            signature = [
                [_variable(part) for part in side.split(",") if part.strip()] for side in (parameters, results)
            ]
            functions[name] = Function(name, kind == "entry", signature[0], signature[1], directives, body, files)
    variables = [_variable(declaration) for declaration in _VARIABLE.findall(text)]
    return Unit(functions, {variable.name: variable for variable in variables})


def _unescaped(path: str) -> str:
    """Bytes outside ASCII are written in octal."""
    data = re.sub(rb"\\([0-3][0-7]{2})", lambda found: bytes([int(found[1], 8)]), path.encode())
    return data.decode(errors="replace")


def align(offset: int, alignment: int) -> int:
    return -(-offset // alignment) * alignment


def registers_in(operand: Operand) -> Iterator[Register]:
    if isinstance(operand, Register):
        yield operand
    elif isinstance(operand, Address):
        for part in (operand.base, *operand.coordinates):
            yield from registers_in(part)
    elif isinstance(operand, Vector):
        for item in operand.items:
            yield from registers_in(item)


def _type_bits(declaration: str) -> int:
    found = re.search(r"\.(?:[bsuf]|bf)(\d+)(x2)?\b", declaration)
    return int(found[1]) * (2 if found[2] else 1) if found else 1


def _variable(declaration: str) -> Variable:
    found = _DECLARATION.match(declaration.strip())
    if not found:
        raise ValueError(f"`{declaration.strip()}` is no declaration")
    space, qualifiers, name, dimensions, initialiser = found.groups("")
    nbytes = element_bytes = max(_type_bits(qualifiers) // 8, 1)
    for length in re.findall(r"\[(\d*)\]", dimensions):
        nbytes *= int(length or 0)
    stated = re.search(r"\.align\s+(\d+)", qualifiers.split(".ptr")[0])
    alignment = max(int(stated[1]), 1) if stated else element_bytes
    return Variable(space, name, element_bytes, nbytes, alignment, initialiser.strip(), ".f" in qualifiers)


@functools.cache
def _mnemonic(text: str) -> tuple[str, tuple[str, ...], tuple[str, ...]]:
    opcode, *parts = text.split(".")
    types = tuple(part for part in parts if _TYPE.fullmatch(part))
    return opcode, tuple(part for part in parts if part not in types), types


@dataclass
class _Scope:
    names: dict[str, Operand] = field(default_factory=dict)
    families: dict[str, int] = field(default_factory=dict)  # the bits of each %r<n>, by prefix
    labels: dict[str, int] = field(default_factory=dict)


def _position(label: str, scopes: list[_Scope]) -> int:
    for scope in reversed(scopes):
        if label in scope.labels:
            return scope.labels[label]
    raise ValueError(f"there is no label `{label}`")


class _BodyParser:
    def __init__(self, function: Function) -> None:
        self.function = function
        self.body = Body()
        self.scopes = [_Scope({"_": Register(SINK, 64)})]
        self.site = Site("", 0)
        self.sites: dict[str, Site] = {}
        self.tables: dict[str, list[str]] = {}
        self.branches: list[tuple[Instruction, str, list[_Scope]]] = []

    def parse(self) -> Body:
        if not self.function.is_kernel:
            self.body.parameters = [self._reserve(variable) for variable in self.function.parameters]
            self.body.results = [self._reserve(variable) for variable in self.function.results]
        last_label = ""
        for found in _STATEMENT.finditer(self.function.text):
            location, brace, label, statement = found.groups("")
            if location:
                self._locate(location)
            elif brace == "{":
                self.scopes.append(_Scope())
            elif brace:
                self.scopes.pop()
                if not self.scopes:
                    break
            elif label:
                self.scopes[-1].labels[last_label := label] = len(self.body.instructions)
            elif statement.startswith(".branchtargets"):
                self.tables[last_label] = statement.replace(",", " ").split()[1:]
            elif statement.startswith("."):
                self._declare(statement)
            elif statement:
                self._instruction(statement)
        self.body.instructions.append(Instruction("ret", (), (), (), None, self.site, (), ()))
        for branch, name, scopes in self.branches:
            branch.targets = tuple(_position(label, scopes) for label in self.tables.get(name, [name]))
        self.body.frame_bytes = align(self.body.frame_bytes, 16)
        return self.body

    def _locate(self, text: str) -> None:
        found = _LOCATION.match(text)
        if not found:
            raise ValueError(f"`.loc {text}` is no location")
        place, caller = found.groups()
        site = self._user_site(place) or (caller and (self._user_site(caller) or self.sites.get(caller)))
        if site:
            self.sites[place] = self.site = site

    def _user_site(self, place: str) -> Site | None:
        number, line, _ = map(int, place.split())
        path = self.function.files.get(number, "")
        is_header = path.startswith("/") and "/include/" in path
        return Site(path.removeprefix("./"), line) if line and not is_header else None

    def _declare(self, statement: str) -> None:
        if statement.startswith(".reg"):
            bits = _type_bits(statement)
            for name in re.sub(r"^(\s*\.\w+)+", "", statement).replace(",", " ").split():
                if "<" in name:
                    self.scopes[-1].families[name.split("<")[0]] = bits
                else:
                    self.scopes[-1].names[name] = self._register(bits)
        elif statement.startswith((".local", ".param")):
            self._reserve(_variable(statement))
        elif statement.startswith(".shared"):
            self.body.shared.append(_variable(statement))

    def _register(self, bits: int) -> Register:
        self.body.register_bits.append(bits)
        return Register(len(self.body.register_bits) - 1, bits)

    def _reserve(self, variable: Variable) -> Local:
        place = Local(align(self.body.frame_bytes, variable.alignment), variable.nbytes)
        self.body.frame_bytes = place.offset + place.nbytes
        self.scopes[-1].names[variable.name] = place
        return place

    def _instruction(self, statement: str) -> None:
        found = _INSTRUCTION.match(statement)
        guard_text, mnemonic, rest = found.groups() if found else (None, statement, "")
        opcode, modifiers, types = _mnemonic(mnemonic)
        try:
            operands = tuple([self._operand(text.strip()) for text in _OPERAND.findall(rest)])
        except ValueError:  # inline assembly may hold constant expressions; no decoder takes this
            opcode, modifiers, types, operands = " ".join(statement.split()), (), (), ()
        guard = self._predicate(guard_text) if guard_text else None
        has_result = bool(operands) and isinstance(operands[0], Register | Vector)
        if opcode in ("bar", "barrier", "brx", "call", "nanosleep"):
            has_result = "red" in modifiers
        writes = [register.slot for register in registers_in(operands[0])] if has_result else []
        reads = [register.slot for operand in operands[has_result:] for register in registers_in(operand)]
        if opcode == "wgmma":
            reads += writes
        if "cc" in modifiers:
            writes.append(CARRY)
        if opcode in ("addc", "subc", "madc"):
            reads.append(CARRY)
        if guard:
            reads += [guard.slot, *writes]  # lanes that skip the instruction keep the old values
        instruction = Instruction(opcode, modifiers, types, operands, guard, self.site, tuple(writes), tuple(reads))
        if opcode in ("bra", "brx"):
            self.branches.append((instruction, rest.split(",")[-1].strip(), self.scopes.copy()))
        self.body.instructions.append(instruction)

    def _predicate(self, text: str) -> Register:
        operand = self._operand(text)
        if not isinstance(operand, Register):
            raise ValueError(f"`{text}` is no register")
        return operand

    def _operand(self, text: str) -> Operand:
        for scope in reversed(self.scopes):
            if known := scope.names.get(text):
                return known
            if scope.families and (bits := scope.families.get(text.rstrip("0123456789"))):
                return scope.names.setdefault(text, self._register(bits))
        if not text:
            raise ValueError("an operand is missing")
        first = text[0]
        if first == "[":
            place, *rest = text[1:-1].replace("{", "").replace("}", "").split(",")
            base, _, offset = place.partition("+")
            terms = [int(term.strip("() \t").rstrip("U"), 0) for term in offset.split("+") if term.strip()]
            return Address(self._operand(base.strip()), sum(terms), tuple(self._operand(part.strip()) for part in rest))
        if first in "{(" or "|" in text:
            parts = re.split(r"[,|]", text.strip("{}()"))
            return Vector(tuple([self._operand(part.strip()) for part in parts if part.strip()]))
        if first == "!":
            register = self._predicate(text[1:].strip())
            return Register(register.slot, register.bits, negated=True)
        if first.isdigit() or first == "-":
            return Immediate(text)
        if text == "WARP_SZ":
            return Immediate("32")
        self.body.symbols.add(text)
        return Symbol(text)
