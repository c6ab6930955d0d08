"""Loops over a window, with the same trips at every point."""

from dataclasses import replace

from optiml.source.ctype import INT
from optiml.source.kernel import ONE, Domain, Poly, Scope, counted, without_unused
from optiml.source.kernel.comparisons import extreme_of
from optiml.source.kernel.fresh_names import claim
from optiml.source.kernel.statements import constant, loop, plus
from optiml.source.syntax import Binary, Body, Expr, For, If, Index, Name, Node, number
from optiml.source.trees import chain, transform


def with_whole_windows(domain: Domain) -> Domain:
    """A window that moves with the point, or that the edges clip, takes the same trips everywhere, under a guard."""
    scope, taken = domain.scope, domain.taken

    def change(node: Node) -> For | None:
        own = counted(node, scope) if isinstance(node, For) else None
        if own is None or own.step != ONE or scope.is_uniform((own.start, own.stop)):
            return None
        starts, stops = extreme_of("max", own.start, scope), extreme_of("min", own.stop, scope)
        if any(scope.type_of(each) != INT or not scope.is_stable(scope.form(each)) for each in (*starts, *stops)):
            return None
        spans = {(a, b): size for a in starts for b in stops if scope.is_size(size := scope.form(b) - scope.form(a))}
        if not spans or scope.typer.standard(own.type) != INT:
            return None
        start, stop = min(spans, key=lambda pair: domain.kernel.facts.timed(spans[pair]) or 0)
        counter, offset = Name(own.counter), claim(f"{own.counter}_offset", taken)
        tests = [Binary(">=", counter, each) for each in starts if each != start]
        tests += [Binary("<", counter, each) for each in stops if each != stop]
        body = _without_cancelling(own.body, {own.counter: scope.form(start) + Poly.of(offset)}, scope)
        body = (If(chain("&&", tests), body, braces=True),) if tests else body
        place = constant(INT, own.counter, plus(start, Name(offset)))
        whole = loop(INT, offset, number(0), spans[start, stop].expr(), number(1), (place, *body))
        return replace(whole, comments=own.loop.comments)

    body = transform(domain.body, change)
    return domain if body is domain.body else replace(domain, body=body)


def _without_cancelling(body: Body, values: dict[str, Poly], scope: Scope) -> Body:
    """With the values put into each subscript from which an axis then drops out, as from `w[u - t]`."""

    def change(node: Node) -> Expr | None:
        if isinstance(node, Index) and (new := (old := scope.form(node.index)).at(values)):
            return replace(node, index=new.expr()) if (old.names - new.names) & scope.varying else None
        return None

    return without_unused(transform(body, change))
