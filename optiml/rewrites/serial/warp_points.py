"""A kernel whose warps each work on a point of their own, read as if each warp were a block."""

import math

from optiml.rewrites.serial.block_reductions import with_marks
from optiml.rewrites.serial.serialise_block import raised
from optiml.source.ctype import UNSIGNED
from optiml.source.declined import Declined
from optiml.source.kernel import ONE, Domain, Kernel, Poly, Scope, domain_of, without_unused
from optiml.source.kernel.phases import waits
from optiml.source.kernel.statements import THREAD
from optiml.source.kernel.variants import normalised, with_normal_body
from optiml.source.syntax import BUILTINS, Binary, Body, Cast, Declare, Expr, Name, Node, number
from optiml.source.trees import find, names, substitute, transform

_LANES = 32
_WARP = Name("blockIdx.z")  # stands for a warp's number in its block: like that, it is the same for all lanes
_QUOTIENTS, _REMAINDERS = {("/", _LANES), (">>", 5)}, {("%", _LANES), ("&", _LANES - 1)}


def of_warps(kernel: Kernel) -> Domain:
    x, y, z = kernel.block or (0, 0, 0)
    warps, body = math.prod((x, y, z)) // _LANES, kernel.body
    is_in_warps = z == 1 and warps > 1 and (x == _LANES or (y == 1 and x % _LANES == 0))
    shares = any(map(waits, body)) or any(declare.is_shared for declare in find(body, Declare))
    if not is_in_warps or shares or _WARP.name in names(body):
        raise Declined("its warps do not work on their own", "cooperation")
    values: dict[str, Expr] = {f"blockDim.{d}": Cast(UNSIGNED, number(n)) for d, n in zip("xy", (x, y), strict=True)}
    thread = Binary("+", Binary("*", _WARP, number(_LANES)), THREAD)
    body = substitute(body, values | ({THREAD.name: thread} if y == 1 else {"threadIdx.y": _WARP}))
    alone = with_normal_body(kernel, _with_lanes(body, kernel.scope.within(body)), block=(_LANES, 1, 1))
    serial = substitute(raised(alone, with_marks(alone)), {_WARP.name: THREAD})
    return domain_of(with_normal_body(kernel, normalised(kernel, serial).body, block=(warps, 1, 1))).split


def _with_lanes(body: Body, scope: Scope) -> Body:
    """Where a thread's number is taken apart into its warp and its lane, just those."""

    def change(node: Node) -> Expr | None:
        if not isinstance(node, Binary) or not scope.are_integers(node.left, node.right):
            return None
        kind, whole, type = (node.op, scope.form(node.right).constant), scope.form(node.left), scope.type_of(node)
        if kind not in _QUOTIENTS | _REMAINDERS or whole.coefficient(THREAD.name) != ONE or type is None:
            return None
        warp = (whole - Poly.of(THREAD)).divided(_LANES)
        if warp is None or not {*warp.atoms} <= BUILTINS or any(factor < 0 for _, factor in warp.terms):
            return None
        return Cast(type, THREAD if kind in _REMAINDERS else warp.expr())

    return without_unused(transform(body, change))
