"""How an operand's values travel from global memory into a tile."""

from dataclasses import dataclass, replace

from optiml.rewrites.contraction.analysis import Contraction
from optiml.rewrites.contraction.separation import Operand, is_zero, loads_of
from optiml.rewrites.contraction.tile_axes import inputs, needed
from optiml.rewrites.contraction.vectors import Vector, as_vector, contiguous_run
from optiml.rewrites.emit.digits import UNKNOWN_EXTENT, Digits, declarations
from optiml.source.ctype import INT
from optiml.source.kernel import Access
from optiml.source.syntax import COMPARISONS, Binary, Body, Call, Cast, Conditional, Expr, Index, Name, Type, number
from optiml.source.trees import chain, find, has_loads, operands, replace_where

WIDENINGS = ("__half2float", "__bfloat162float")
BYTES = (Type("char"), Type("unsigned char"))


@dataclass(frozen=True)
class Panel:
    """An operand, with the direction in which neighbouring threads read it."""

    name: str
    type: Type
    is_row: bool
    along_steps: bool
    vector: Vector | None  # its main load. Without one, each value is gathered on its own
    guard: Expr | None  # where this fails, the vector is zero
    value: Expr  # with a vector, over its element `$v`
    is_copy: bool  # the value is its main load or zero, converted at most
    load: Expr | None  # its main one
    element: Expr  # what is fetched for one position: the main load or zero, or without a vector the whole value
    element_coordinates: Body
    address: Expr | None = None  # of the vector
    vector_coordinates: Body = ()
    stage_coordinates: Body = ()

    @property
    def width(self) -> int:
        return self.vector.width if self.vector else 1

    @property
    def wanted(self) -> Expr:
        """Whether the step exists and passes the guard, without branches where no test protects a load."""
        tests = [Binary("<", Name("$step"), Name("$steps")), *(operands(self.guard, "&&") if self.guard else ())]
        is_plain = all(isinstance(test, Binary) and test.op in COMPARISONS for test in tests)
        is_safe = not has_loads(self.guard) and not find(self.guard, Call)
        return chain("&" if is_plain and is_safe else "&&", tests)

    @property
    def tile(self) -> str:
        return "$TILE_M" if self.is_row else "$TILE_N"

    @property
    def origin(self) -> str:
        return "$m0" if self.is_row else "$n0"

    @property
    def limit(self) -> str:
        return "$rows" if self.is_row else "$columns"


def panel_of(contraction: Contraction, operand: Operand, width: int) -> Panel:
    main = main_load(contraction, operand)
    side = contraction.side(operand)
    along_steps = main is None or _nearness(contraction, main, contraction.steps) >= _nearness(contraction, main, side)
    bare = _without_guards(operand.value)
    is_tested = main and sum(load.node == main.node for load in loads_of(operand.value, contraction.scope)) > 1
    is_copy = main is not None and not is_tested and _without_conversions(bare, contraction) == main.node
    guard = chain("&&", main.conditions) if main and main.conditions else None
    gathered = Panel(
        name=operand.name,
        type=operand.type,
        is_row=operand.side == "row",
        along_steps=along_steps,
        vector=None,
        guard=guard,
        value=operand.value,
        is_copy=is_copy,
        load=main.node if main else None,
        element=operand.value,
        element_coordinates=coordinates(contraction, operand, (operand.value,)),
    )
    vector = as_vector(main, contraction.steps if along_steps else side, width, contraction.domain) if main else None
    if main is None or vector is None or (guard and not is_copy):
        return gathered
    fetched = Index(Name(f"{operand.name}_next[$s].at"), Name("$v"))
    value = replace_where(bare if is_copy else operand.value, lambda node: fetched if node == main.node else None)
    element = Conditional(guard, main.node, Cast(vector.type, number(0))) if guard else main.node
    address = vector.address_at(contraction.flat_step if along_steps else Name("$at"))
    return replace(
        gathered,
        vector=vector,
        value=value,
        element=element,
        element_coordinates=coordinates(contraction, operand, (element,)),
        address=address,
        vector_coordinates=coordinates(contraction, operand, (address, *main.conditions)),
        stage_coordinates=coordinates(contraction, operand, (value,)),
    )


def coordinates(contraction: Contraction, operand: Operand, uses: tuple[Expr, ...]) -> Body:
    """The author's variables that `uses` need, for the operand's row or column `$at` and the step `$step`."""
    own = (*declarations(contraction.side(operand), "$at"), *declarations(contraction.steps, contraction.flat_step))
    return needed((*own, *contraction.definitions), uses)


def main_load(contraction: Contraction, operand: Operand) -> Access | None:
    """The load that depends on the most of the operand's coordinates."""
    own = {digit.name for digit in (*contraction.side(operand), *contraction.steps)}
    loads = loads_of(operand.value, contraction.scope)
    return max(loads, key=lambda load: len(inputs(contraction.scope, load.node) & own), default=None)


def _nearness(contraction: Contraction, load: Access, digits: Digits) -> float:
    """Higher the closer together neighbouring values of the flat index read."""
    domain, facts = contraction.domain, contraction.domain.kernel.facts
    if load.index is None or digits[0].name not in inputs(domain.scope, load.node):
        return 0.0
    run, _, used = contiguous_run(load.index, digits, domain)
    if used:
        return min(facts.timed(run) or UNKNOWN_EXTENT, 32)
    stride = load.index.coefficient(digits[0].name)
    return 1.0 if stride is None else 8 / abs(facts.timed(stride) or UNKNOWN_EXTENT)


def _without_guards(value: Expr) -> Expr:
    """Without the tests that make it zero."""
    match value:
        case Conditional(_, then, otherwise) if is_zero(otherwise):
            return _without_guards(then)
        case Conditional(_, then, otherwise) if is_zero(then):
            return _without_guards(otherwise)
        case Cast(_, inner):
            return replace(value, operand=_without_guards(inner))
        case Call(function, (inner,)) if function in WIDENINGS:
            return replace(value, arguments=(_without_guards(inner),))
    return value


def _without_conversions(value: Expr, contraction: Contraction) -> Expr:
    """Without the conversions that keep a narrower value as it is."""
    match value:
        case Cast(_, inner) if contraction.scope.type_of(value) in (Type("float"), Type("double")):
            return _without_conversions(inner, contraction)
        case Cast(_, inner) if contraction.scope.type_of(value) == INT and contraction.scope.type_of(inner) in BYTES:
            return inner
        case Call(function, (inner,)) if function in WIDENINGS:
            return inner
    return value
