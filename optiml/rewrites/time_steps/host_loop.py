"""A host loop that does nothing but launch one kernel and swap two of its buffers."""

from optiml.rewrites.host.runtime_calls import WAITS, runtime_calls
from optiml.source.declined import Declined
from optiml.source.kernel import ONE, Counted, Kernel, counted
from optiml.source.kernel.scope import function_scope
from optiml.source.syntax import Assign, Body, Call, Declare, Evaluate, For, If, Jump, Name
from optiml.source.trees import assigned, declared_in, find, names


def check_ping_pong(kernel: Kernel, source: str, target: str) -> Counted:
    """The loop, each of whose trips reads the parameter `source` from what the last one wrote through `target`."""
    site, file = kernel.launches[0], kernel.source
    launch, scope = site.statement, function_scope(file, site.host)
    around = [each for each in find(scope.body, For) if any(statement is launch for statement in each.body)]
    loop = counted(around[0], scope) if around and all(s.statement is launch for s in kernel.all_launches) else None
    if loop is None or loop.step != ONE or not scope.is_pure(loop.stop):
        raise Declined("it is not launched once, in a counted loop", "host_code")
    at = next(at for at, statement in enumerate(loop.body) if statement is launch)
    given = dict(zip(kernel.parameters, launch.arguments, strict=True))
    pair = [value.name for value in (given[source], given[target]) if isinstance(value, Name)]
    others = (*launch.config, *(value for name, value in given.items() if name not in (source, target)))
    moves = tuple(s for s in loop.body[at + 1 :] if names(s) & {*pair} or assigned(s) & {*pair})
    if len(pair) != 2 or not _swaps(moves, *pair) or names(others) & (assigned(loop.body) | {*pair}):
        raise Declined("its loop does not swap the buffer that it reads with the one that it writes", "host_code")
    for statement in [s for s in loop.body if s is not launch and s not in moves]:
        calls, own = runtime_calls(statement, file), declared_in(statement)
        is_idle = calls is not None and all(call.function in WAITS for call in calls) and assigned(statement) <= own
        prints = any("printf" in call.function for call in find(statement, Call)) and not find(statement, If)
        if not is_idle or prints or names(statement) & {*pair} or isinstance(statement, Jump):
            raise Declined("its loop does more than launch, wait and swap", "host_code")
    if loop.counter in names(loop.body) or not scope.is_pure((*others,)):
        raise Declined("its launches differ from trip to trip", "host_code")
    if any(given.get(name, Name(name)) != Name(name) for name in names(loop.stop) | {loop.counter}):
        raise Declined("a parameter has the name of a variable of its loop", "host_code")
    return loop


def _swaps(statements: Body, a: str, b: str) -> bool:
    held = {a: a, b: b}
    for statement in statements:
        match statement:
            case Evaluate(Call("swap" | "std::swap", (Name(x), Name(y)))):
                held[x], held[y] = held.get(y, ""), held.get(x, "")
            case Declare(_, name, Name(other)) | Evaluate(Assign("=", Name(name), Name(other))):
                held[name] = held.get(other, "")
            case _:
                return False
    return (held[a], held[b]) == (b, a)
