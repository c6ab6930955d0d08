"""Undoing the gathering that an author did ahead of an atomic, so that it can be done afresh for the whole grid."""

import contextlib
import math
from dataclasses import replace
from typing import Any

from optiml.rewrites.atomics.updates import Atomic, as_atomic
from optiml.rewrites.loops.bounds import dealt_in_turn
from optiml.rewrites.serial.block_reductions import has_block_reductions, with_marks
from optiml.rewrites.serial.block_threads import BlockThreads
from optiml.rewrites.serial.marks import around_marks, scope_of
from optiml.source.ctype import FLOAT, is_floating, is_integer, is_library_function
from optiml.source.declined import Declined
from optiml.source.kernel import (
    MEMORY,
    ONE,
    Domain,
    Kernel,
    Scope,
    as_update,
    counted,
    domain_of,
    without_returns,
    without_unused,
)
from optiml.source.kernel.loops import MIRRORED
from optiml.source.kernel.numberings import extent_of
from optiml.source.kernel.operators import combined, identity, is_identity, updated
from optiml.source.kernel.phases import OWN_INDICES
from optiml.source.kernel.scope import outside
from optiml.source.kernel.statements import under
from optiml.source.kernel.tidy import own_jumps
from optiml.source.kernel.variants import with_normal_body
from optiml.source.syntax import (
    Assign,
    Binary,
    Body,
    Call,
    Cast,
    Conditional,
    Declare,
    Evaluate,
    Expr,
    For,
    If,
    Name,
    Stmt,
    Unary,
    While,
    number,
)
from optiml.source.trees import assigned, bodies, declared_in, find, names, substitute


def domain_of_atomics(kernel: Kernel) -> Domain:
    """The kernel's points, with an atomic for each value that a tree or a thread's own sum gathered for one."""
    has_tree = has_block_reductions(kernel)
    body = _without_tree(kernel) if has_tree else kernel.body
    needs = _plain_scales(body, kernel)
    if (scattered := _scattered(body, kernel)) != body:
        with contextlib.suppress(Declined):
            return _with_some_points(_of_trips(with_normal_body(kernel, scattered, *needs)), body)
    return _of_trips(with_normal_body(kernel, body, *needs) if has_tree else kernel)


def _of_trips(kernel: Kernel) -> Domain:
    """Where all that a thread does is its share of a loop, the trips are the points."""
    match without_returns(kernel.body, kernel.scope.typer):
        case (*ahead, For() as own) if all(isinstance(each, Declare) for each in ahead):
            strides = {"threadIdx.x": ONE, "blockIdx.x": extent_of("threadIdx.x")}
            strides = {name: stride for name, stride in strides.items() if kernel.facts.constant(extent_of(name)) != 1}
            if strides and (
                dealt := dealt_in_turn(own, kernel, strides, math.prod(map(extent_of, strides), start=ONE))
            ):
                with contextlib.suppress(Declined):
                    domain = domain_of(with_normal_body(kernel, without_unused((*ahead, dealt))))
                    if all(any(axis.strided and name in axis.indices for axis in domain.axes) for name in strides):
                        return domain
    return domain_of(kernel)


def _plain_scales(body: Body, kernel: Kernel) -> list[Expr]:
    """Scaling a sum is scaling its terms, and a thread with none adds nothing, unless the scale is extreme."""
    scope, tests = scope_of(kernel, body), list[Expr]()
    for atomic in filter(None, (as_atomic(statement, scope) for statement in find(body, Evaluate))):
        for op, scale in atomic.unscaled(scope)[1] if _gathered_variable(atomic, scope) else ():
            if not all(is_library_function(call.function) and call.function[0] != "_" for call in find(scale, Call)):
                raise Declined("the host cannot compute the scale of its atomic")
            if scope.constant(scale) is None and op == "/":
                tests.append(Binary(">", scale, number(0)))
            elif scope.constant(scale) is None and not is_integer(scope.type_of(scale)):
                tests.append(Binary("==", Binary("*", scale, number(0)), number(0)))
    return tests


def _with_some_points(domain: Domain, before: Body) -> Domain:
    """An extreme that starts from the last finite float hands that in even where there is nothing to look at."""
    if "FLT_MAX" in names(before):
        domain.kernel.needs += [Binary("<", axis.lower.expr(), axis.upper.expr()) for axis in domain.axes]
    return domain


def _without_tree(kernel: Kernel) -> Body:
    """Every thread issues the atomics that the first issued for the block."""
    body, block = with_marks(kernel), BlockThreads(kernel)
    scope = scope_of(kernel, body)
    work, marks, after = around_marks(body, scope)
    rest = list(_without_copies(after, scope))
    firsts = [each for each in rest if isinstance(each, If) and not each.otherwise and block.is_first(each.test)]
    atomics = [as_atomic(statement, scope) for each in firsts for statement in each.then]
    for atomic in atomics:
        variable = atomic and _gathered_variable(atomic, scope)
        if not atomic or not variable or marks.get(variable) != atomic.op:
            break
    else:
        if firsts and firsts == rest:
            return _without_copies((*work, *(statement for each in firsts for statement in each.then)), scope)
    raise Declined("the result of its tree does not go straight into an atomic")


def _without_copies(body: Body, scope: Scope) -> Body:
    """A variable that is a copy of one which has done changing, such as a helper's parameter, as that one."""
    for at, copy in enumerate(body):
        if isinstance(copy, Declare) and isinstance(own := copy.value, Name) and own.name in scope.declarations:
            rest = body[at + 1 :]
            if not assigned(rest) & {copy.name, own.name} and scope.type_of(own) == scope.type_of(Name(copy.name)):
                return _without_copies((*body[:at], *substitute(rest, {copy.name: own})), scope)
    return body


def _gathered_variable(atomic: Atomic, scope: Scope) -> str | None:
    """For an atomic of a variable, or a float sum of one times constants, at an address that a block shares."""
    varies, value = {*OWN_INDICES, *scope.mutable, *scope.counters, MEMORY}, atomic.unscaled(scope)[0]
    if (
        isinstance(value, Name)
        and scope.type_of(value) == atomic.type
        and not scope.depends_on(atomic.pointer) & varies
    ):
        return value.name
    return None


def _scattered(body: Body, kernel: Kernel) -> Body:
    """With each final atomic of a variable moved to the places where that variable gains a value."""
    scope = scope_of(kernel, body)
    for at, statement in enumerate(body):
        atomic = as_atomic(_unguarded(statement, body[:at], scope), scope)
        variable = atomic and _gathered_variable(atomic, scope)
        start = next((k for k, each in enumerate(body) if isinstance(each, Declare) and each.name == variable), None)
        if atomic and variable and start is not None and not own_jumps(body[start:at]):
            local = declared_in(body) - {variable}
            pointer, value = outside(atomic.pointer, local, scope), outside(atomic.value, local, scope)
            if pointer and value:
                gathering = _clamped(body[start:at], atomic, variable, scope)
                moved, _ = _moved(gathering, replace(atomic, pointer=pointer, value=value), variable, scope, False)
                new = (*body[:start], *moved, *body[at + 1 :])
                if variable not in names(new):
                    return _scattered(without_unused(new), kernel)
    return body


def _unguarded(statement: Stmt, before: Body, scope: Scope) -> Stmt:
    """The atomic of `if (test) atomic`, if the test fails only in threads that have gathered nothing."""
    if not isinstance(statement, If) or statement.otherwise or len(statement.then) != 1:
        return statement
    atomic = as_atomic(statement.then[0], scope)
    if not atomic or not (variable := _gathered_variable(atomic, scope)):
        return statement
    match statement.test:
        case Binary("!=", left, right) if left == Name(variable) and is_identity(atomic.op, atomic.type, right):
            return atomic.statement
    for each in before:
        if isinstance(each, Declare) and variable not in names(each.value):
            if each.name == variable and not (each.value and is_identity(atomic.op, atomic.type, each.value)):
                return statement
        elif variable in names(each) and not _is_entry_test(statement.test, each, scope):
            return statement
    return atomic.statement


def _is_entry_test(test: Expr, statement: Stmt, scope: Scope) -> bool:
    """Whether the statement is a loop that makes a trip just when the test holds."""
    own = counted(statement, scope)
    if own is None or not isinstance(test, Binary) or not isinstance(first := own.loop.test, Binary):
        return False

    def is_same(side: Expr, of_loop: Expr) -> bool:
        form, at_start = scope.form(side), scope.form(substitute(of_loop, {own.counter: own.start}))
        return scope.type_of(side) == scope.type_of(of_loop) and form == at_start and scope.is_stable(form)

    spellings = ((test.op, test.left, test.right), (MIRRORED.get(test.op), test.right, test.left))
    return any(op == first.op and is_same(a, first.left) and is_same(b, first.right) for op, a, b in spellings)


def _is_last_finite(atomic: Atomic, value: Expr | None) -> bool:
    """Authors start a maximum from the lowest finite float, which an infinite input can tell from the identity."""
    return atomic.type == FLOAT and value == {"max": Unary("-", Name("FLT_MAX")), "min": Name("FLT_MAX")}.get(
        atomic.op, ""
    )


def _clamped(body: Body, atomic: Atomic, variable: str, scope: Scope) -> Body:
    """With such a start taken into the value of the one update, if every trip of one loop makes that."""
    match body:
        case (Declare(value=Expr() as start) as declare, *others, For() as loop) if _is_last_finite(atomic, start):
            update = as_update(loop.body[-1], scope) if loop.body and not own_jumps(loop.body) else None
            is_own = update and (update.target, update.op) == (Name(variable), atomic.op) and update.on_nan != "value"
            if update and is_own and variable not in names((*others, *loop.body[:-1])):
                last = updated(atomic.op, update.target, combined(atomic.op, Cast(FLOAT, update.value), start))
                new = replace(loop, body=(*loop.body[:-1], last))
                return (replace(declare, value=identity(atomic.op, FLOAT)), *others, new)
    return body


def _moved(body: Body, atomic: Atomic, variable: str, scope: Scope, is_used: bool) -> tuple[Body, bool]:
    """`is_used` says whether the variable may hold more than the identity. What cannot be moved stays as it is."""

    def issued(value: Expr) -> Body:
        if isinstance(value, Conditional) and is_identity(atomic.op, atomic.type, value.otherwise):
            return (If(value.test, issued(value.then)),)
        value = scope.converted(value, atomic.type)
        return (atomic.call(atomic.pointer, substitute(atomic.value, {variable: value})),)

    done: list[Stmt] = []
    for statement in body:
        update = as_update(statement, scope)
        match statement:
            case Declare(_, name, value) | Evaluate(Assign("=", Name(name), value)) if (
                name == variable and not is_used and not update
            ):
                is_used = value is not None and not is_identity(atomic.op, atomic.type, value)
                done += under(statement.comments, issued(value)) if value and is_used else ()
            case _ if update and update.target == Name(variable) and update.op == atomic.op:
                keeps_order = is_floating(atomic.type) or scope.type_of(update.value) == atomic.type
                done += under(statement.comments, issued(update.value)) if keeps_order else (statement,)
                is_used = True
            case _:
                entering = is_used or isinstance(statement, For | While)
                parts = {slot: _moved(b, atomic, variable, scope, entering) for slot, b in bodies(statement).items()}
                is_used = is_used or (variable in names(statement) and any(used for _, used in parts.values()))
                changed: dict[str, Any] = {slot: inner for slot, (inner, _) in parts.items()}
                done.append(replace(statement, **changed))
    return tuple(done), is_used
