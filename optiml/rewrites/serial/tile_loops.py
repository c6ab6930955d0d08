"""The usual spellings of a loop over tiles, as one counted loop from zero."""

from dataclasses import replace

from optiml.rewrites.loops.bounds import separate_bounds, with_exit_in_test
from optiml.source.ctype import INT, is_floating, is_integer
from optiml.source.evaluate import evaluate
from optiml.source.kernel import Scope, ceil_div, counted
from optiml.source.kernel.comparisons import slack
from optiml.source.kernel.poly import Poly
from optiml.source.syntax import Assign, Binary, Call, Cast, Declare, Expr, For, If, Name, Node, number
from optiml.source.trees import assigned, chain, names, transform


def with_integer_ceilings(tree: For, scope: Scope) -> For:
    """`ceil(n / (float)16)` in its test as `(n + 15) / 16`."""

    def bare(expr: Expr) -> Expr:
        return bare(expr.operand) if isinstance(expr, Cast) and is_floating(scope.type_of(expr)) else expr

    def change(node: Node) -> Expr | None:
        match node:
            case Call("ceil" | "ceilf", (Binary("/", count, size) as quotient,)):
                value = evaluate(scope.resolve(size))
                is_whole = value is not None and value >= 1 and value == int(value)
                if (
                    value
                    and is_whole
                    and is_floating(scope.type_of(quotient))
                    and is_integer(scope.type_of(bare(count)))
                ):
                    return ceil_div(bare(count), int(value))
        return None

    test = tree.test
    if isinstance(test, Binary):
        bound = scope.inline(test.right)
        test = replace(test, right=new) if (new := transform(bound, change)) != bound else test
    return replace(tree, test=test)


def with_tile_counter(loop: For, counter: str, scope: Scope) -> For:
    """A loop that steps several offsets at once, with each as a function of a new counter."""
    starts = {s.name: s for s in loop.init if isinstance(s, Declare) and s.value and is_integer(scope.type_of(s.value))}
    steps = {
        step.target.name: step.value
        for step in loop.step
        if isinstance(step, Assign)
        and step.op == "+="
        and isinstance(step.target, Name)
        and scope.is_uniform(step.value)
    }
    is_plain = len(loop.init) == len(loop.step) == len(steps) > 1 and starts.keys() == steps.keys()
    match loop.test:
        case Binary("<" | "<=" as op, Name(lead), stop) if is_plain and lead in starts:
            offsets = tuple(
                replace(d, value=Binary("+", d.value, Binary("*", Name(counter), steps[name])), joined=False)
                for name, d in starts.items()
                if d.value and not scope.depends_on(d.value) & (scope.mutable | starts.keys())
            )
            length = scope.form(stop) - scope.form(starts[lead].value or number(0)) + int(op == "<=")
            stride = scope.form(steps[lead]).constant or 0
            is_fixed = len(offsets) == len(starts) and not assigned(loop.body) & starts.keys()
            if is_fixed and stride > 0 and scope.is_uniform(length):
                test, step = (
                    Binary("<", Name(counter), ceil_div(length, stride)),
                    Assign("+=", Name(counter), number(1)),
                )
                return For((Declare(INT, counter, number(0)),), test, (step,), (*offsets, *loop.body))
    return loop


def with_whole_tiles(loop: For, scope: Scope) -> For:
    """Its inner loops run over a whole tile, and test for the end of a short one inside."""

    def change(node: Node) -> Node | None:
        if isinstance(node, If):
            return replace(node, test=chain("&&", separate_bounds(node.test, scope)))
        whole = with_exit_in_test(node, scope) or node
        return _over_whole_tile(whole, scope) if isinstance(whole, For) else None

    return replace(loop, body=transform(loop.body, change))


def _over_whole_tile(loop: For, scope: Scope) -> For | None:
    tests = separate_bounds(loop.test, scope) if loop.test else []
    for test in tests if len(tests) > 1 else ():
        whole, others = counted(replace(loop, test=test), scope), tuple(each for each in tests if each is not test)
        if not whole or not (scope.form(whole.stop).names | whole.step.names) <= {"blockDim.x", "blockDim.y"}:
            continue
        rooms = [slack(each, scope) for each in others]
        rises = all(factor > 0 for _, factor in whole.step.terms)
        stay_failed = rises and all(room and room.coefficient(whole.counter) == Poly.of(-1) for room in rooms)
        if stay_failed and scope.is_pure(others) and not names(others) & scope.mutable:
            return replace(loop, test=test, body=(If(chain("&&", others), loop.body),))
    return None
