"""The code of one point for lanes that all run it, with the same values, while only the first stores."""

import functools
from dataclasses import dataclass, replace

from optiml.rewrites.reduction.groups import Group
from optiml.source.declined import Declined
from optiml.source.kernel import Access, Domain, accesses, may_share_buffer
from optiml.source.kernel.accesses import UNKNOWN_BUFFER
from optiml.source.kernel.tidy import own_jumps, step_apart
from optiml.source.syntax import Binary, Body, Declare, For, If, Jump, Stmt, number
from optiml.source.trees import assigned, bodies, contains, declared_in, head_of, with_bodies


@dataclass(frozen=True)
class InStep:
    domain: Domain
    group: Group
    loop: For  # the last that needs all lanes
    opening: Body = ()  # what they do together at the start of each of its trips

    def lowered(self) -> Body:
        if any(store.buffer == UNKNOWN_BUFFER for store in self._stores(self.domain.body)):
            raise Declined("it stores through a pointer that may lead anywhere", "dependence")
        end = 1 + next(at for at, statement in enumerate(self.domain.body) if contains(statement, self.loop))
        together, alone = self.domain.body[:end], self.domain.body[end:]
        if any(store.kind == "atomic" and self._is_read(store) for store in self._stores(self.domain.body)):
            raise Declined("its lanes could see different values of what other points update", "atomics")
        leaving = If(Binary("!=", self.group.lane, number(0)), (Jump("return"),))
        return (*self._body(together), *self._wait(alone), leaving, *alone) if alone else self._body(together)

    def _stores(self, body: Body) -> list[Access]:
        return [a for a in accesses(self.domain.scope, body) if a.kind != "read" and a.space != "local"]

    @functools.cached_property
    def _loads(self) -> list[Access]:
        return [access for access in self.domain.accesses if access.kind == "read"]

    def _is_read(self, store: Access) -> bool:
        return any(may_share_buffer(store, load, self.domain.kernel.facts) for load in self._loads)

    def _wait(self, body: Body) -> Body:
        """A barrier, if the statements store what the other lanes may read."""
        return (self.group.sync(),) if any(map(self._is_read, self._stores(body))) else ()

    def _body(self, body: Body) -> Body:
        done: list[Stmt] = []
        leading: list[Stmt] = []

        def lead() -> None:
            if leading:
                wait = self._wait(tuple(leading))
                done.extend((*wait, If(self.group.is_leader, tuple(leading)), *wait))
                leading.clear()

        for statement in (part for whole in body for part in self._parts(whole)):
            if self._stores((statement,)) and not contains(statement, self.loop) and not self._lasts(statement):
                leading.append(statement)
            else:
                lead()
                done.append(self._for_all(statement))
        lead()
        return tuple(done)

    def _parts(self, statement: Stmt) -> Body:
        return step_apart(statement) if self._stores((statement,)) else (statement,)

    def _lasts(self, statement: Stmt) -> bool:
        """Whether the lanes that skipped it would afterwards differ from one that ran it."""
        found = accesses(self.domain.scope, (statement,))
        changed = assigned(statement) | {a.buffer for a in found if a.space == "local" and a.kind != "read"}
        own = declared_in(statement)
        return isinstance(statement, Declare) or bool(changed - own or own_jumps((statement,)))

    def _for_all(self, statement: Stmt) -> Stmt:
        if self._stores((head_of(statement),)):
            raise Declined("one of its statements both stores to memory and sets a variable")
        if statement is self.loop:
            return replace(self.loop, body=(*self.opening, *self._body(self.loop.body)), pragma="")
        return with_bodies(statement, self._body) if bodies(statement) else statement
