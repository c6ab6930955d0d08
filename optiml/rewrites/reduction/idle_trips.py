"""Telling, ahead of its turn, whether a trip of a loop would change anything."""

import functools
from dataclasses import dataclass, replace

from optiml.source.kernel import Access, Counted, Facts, Scope, accesses, carried_variables, may_change
from optiml.source.kernel.calls import LOADS, is_pure
from optiml.source.syntax import Body, Braces, Call, Evaluate, Expr, If, Jump, Name, Node, Stmt
from optiml.source.trees import T, Tree, assigned, bodies, children, declared_in, find, transform

ACTS = Evaluate(Name("$acts"))  # stands in a probe where the trip would do something
_STATE = "$state"  # among the inputs of a value, if earlier trips may change it


@dataclass(frozen=True)
class Trips:
    """The state is what a trip leaves to later ones. A probe reaches ACTS unless, in this state, its trip is idle.

    A probe may run in a state in which the loop never runs that trip. It still loads nothing that the loop would not:
    whether and where it loads depends on the trip or on the state, and never on both.
    """

    loop: Counted
    scope: Scope
    facts: Facts

    @functools.cached_property
    def probe(self) -> Body:
        return self._probe(self.loop.body, frozenset())

    @property
    def asks_state(self) -> bool:
        """Whether trips must beat the earlier ones to act, which ever fewer of them do."""
        return _STATE in self._inputs(self.probe)

    @functools.cached_property
    def changes(self) -> list[Access]:
        stores = [access for access in accesses(self.scope, self.loop.body) if access.kind != "read"]
        return [store for store in stores if store.buffer not in self._own]

    def reads_changes(self, load: Access) -> bool:
        return may_change(self.changes, [load], self.facts)

    @functools.cached_property
    def _own(self) -> set[str]:
        return declared_in(self.loop.body)

    def _probe(self, body: Body, control: frozenset[str]) -> Body:
        """`control` are the variables that decide whether the statements run."""
        kept: list[Stmt] = []
        end = 0
        for at, statement in enumerate(body):
            if self._may_run_early(statement, control):
                kept.append(statement)
                continue
            if not isinstance(statement, If) or not self._may_run_early(Evaluate(statement.test), control):
                return (ACTS,)
            inside = control | self._inputs(statement.test)
            then, otherwise = self._probe(statement.then, inside), self._probe(statement.otherwise, inside)
            outlasting = (self._changed(statement) & self._own) - declared_in(statement)
            if then == otherwise == (ACTS,) or (outlasting and body[at + 1 :]):
                return (ACTS,)
            kept.append(replace(statement, then=then, otherwise=otherwise))
            end = len(kept)
            control |= {self.loop.counter}  # had the trip acted, what follows would see another state
        return tuple(kept[:end])

    def _changed(self, statement: Stmt) -> set[str]:
        return assigned(statement) | {a.buffer for a in accesses(self.scope, (statement,)) if a.kind != "read"}

    def _may_run_early(self, statement: Stmt, control: frozenset[str]) -> bool:
        calls = [call for call in find(statement, Call) if call.function not in LOADS]
        if self._changed(statement) - self._own or not all(is_pure(call, self.scope.source) for call in calls):
            return False
        if any(jump.kind != "break" for jump in find(statement, Jump)):
            return False
        loads = accesses(self.scope, (statement,))
        deciders: list[Tree] = [(*children(load.node), *load.conditions) for load in loads]
        if bodies(statement):
            deciders = [statement]
        found = [control | self._inputs(decider) for decider in deciders]
        return not any({self.loop.counter, _STATE} <= each for each in found)

    def _inputs(self, tree: Tree) -> frozenset[str]:
        found = self._marked_scope.depends_on(self._marked(tree))
        arrays = {name for name in found & self._own if self.scope.declarations[name].dims}
        return found | self._inputs_of_arrays if arrays else found

    @functools.cached_property
    def _inputs_of_arrays(self) -> frozenset[str]:
        """A scope does not follow values through a trip's own arrays, so they may hold anything that it mentions."""
        return self._marked_scope.depends_on(self._marked_scope.body)

    @functools.cached_property
    def _marked_scope(self) -> Scope:
        return self.scope.within(self._marked(self.loop.body))

    @functools.cached_property
    def _state(self) -> set[Node]:
        variables = carried_variables(self.loop) | {change.buffer for change in self.changes if change.space == "local"}
        loads = [load.node for load in accesses(self.scope, self.loop.body) if self.reads_changes(load)]
        return {*map(Name, variables), *loads}

    def _marked(self, tree: T) -> T:
        """With _STATE for each mention of the state, in a form that cannot be assigned, so no value flows into it."""

        def mark(node: Node) -> Node | None:
            parts = [part for part in children(node) if isinstance(part, Expr)]
            return Braces((Name(_STATE), *parts)) if node in self._state else None

        return transform(tree, mark)
