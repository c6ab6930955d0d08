"""The host function that lets the stream-ordered pool keep a call's workspace for the next call."""

from optiml.rewrites.emit.skeleton import skeleton
from optiml.source import Function
from optiml.source.kernel import Unit

_NAME = "keep_pool_memory"


def keeps_pool(function: Function | None) -> bool:
    return function is not None and function.name.startswith(_NAME) and "cudaMemPoolSetAttribute" in function.calls


def pool_keeper(unit: Unit) -> tuple[str, str]:
    """Its name, and its definition unless an earlier rewrite has put one ahead of all launches."""
    first = min(site.host.span[0] for site in unit.launches)
    for function in unit.source.functions:
        if keeps_pool(function) and function.span[0] < first and function.qualified_name == function.name:
            return function.name, ""
    name = unit.fresh(_NAME)
    return name, skeleton("keep_pool_memory", name=name)
