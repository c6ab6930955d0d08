"""What a Python file with Triton kernels says, without running it."""

import ast
import functools
import re
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass

from optiml.core.errors import InputError
from optiml.core.formulas import evaluate
from optiml.core.python_text import parse_python

Function = ast.FunctionDef
_SETTER = re.compile(r"(sys\.path|os\.environ)\.\w+|(torch|triton)\.([\w.]+\.)?(set_\w+|manual_seed)")
_FILLERS = ("append", "extend", "insert", "add", "update", "setdefault", "sort", "reverse", "pop", "remove")
_EXITS = (ast.Raise, ast.Pass, ast.Assert)


@dataclass(frozen=True)
class Branch:
    """A function's body, or one side of an `if`."""

    owner: Function
    body: list[ast.stmt]
    statements: list[ast.stmt]  # the simple ones, without those of the branches within it

    @property
    def lines(self) -> list[int]:
        return [line for each in self.statements for line in lines_of(each)]

    @property
    def span(self) -> range:
        return range(self.body[0].lineno, lines_of(self.body[-1]).stop)


@dataclass(frozen=True)
class Script:
    text: str
    tree: ast.Module

    @functools.cached_property
    def kernels(self) -> dict[str, Function]:
        return {each.name: each for each in ast.walk(self.tree) if isinstance(each, Function) and is_kernel(each)}

    @functools.cached_property
    def functions(self) -> dict[str, Function]:
        """Those at the top level, and methods as `Class.method`."""
        found = {each.name: each for each in self.tree.body if isinstance(each, Function)}
        for owner in (each for each in self.tree.body if isinstance(each, ast.ClassDef)):
            found |= {f"{owner.name}.{each.name}": each for each in owner.body if isinstance(each, Function)}
        return found

    @functools.cached_property
    def imports(self) -> dict[str, str]:
        """What each imported name stands for: `tl` for `triton.language`."""
        found: dict[str, str] = {}
        for node in ast.walk(self.tree):
            if isinstance(node, ast.Import):
                found |= {
                    a.asname or a.name.split(".")[0]: a.name if a.asname else a.name.split(".")[0] for a in node.names
                }
            elif isinstance(node, ast.ImportFrom):
                found |= {a.asname or a.name: f"{'.' * node.level}{node.module or ''}.{a.name}" for a in node.names}
        return found

    @functools.cached_property
    def branches(self) -> list[Branch]:
        found = []
        for owner in (each for each in ast.walk(self.tree) if isinstance(each, Function)):
            bodies = [owner.body]
            for body in bodies:
                flat = list(_flattened(body))
                bodies += [
                    side for each in flat if isinstance(each, ast.If) for side in (each.body, each.orelse) if side
                ]
                own = [each for each in flat if not isinstance(each, ast.If) and _does_work(each, owner)]
                found += [Branch(owner, body, own)] if own or body is owner.body else []
        return found

    def reached(self, roots: Iterable[ast.stmt], avoiding: Collection[ast.stmt] = ()) -> list[ast.stmt]:
        """The roots, and the top-level statements that bind what they use, directly or not."""
        found = list(roots)
        for statement in found:
            parts = statement.body if isinstance(statement, ast.ClassDef) else []
            used = {name for each in (statement, *parts) if each not in avoiding for name in free_names(each)}
            binding = (each for name in sorted(used) for each in self._bindings.get(name, ()))
            found += [each for each in dict.fromkeys([*parts, *binding]) if each not in found and each not in avoiding]
        return found

    def launches(self, statement: ast.stmt) -> bool:
        reached = self.reached([statement])
        return any(is_launch(node) or node in self.kernels.values() for each in reached for node in ast.walk(each))

    def needed_for(self, entry: str) -> list[ast.stmt]:
        """The top-level statements to run before the entry is called. The others may launch, or write real files."""
        needed = self.reached(self._bindings.get(entry.split(".")[0], ()))
        names = set().union(*map(bound_names, needed))
        settings = (each for each in self.tree.body if self._sets_up(each, names) and not self.launches(each))
        needed = self.reached([*needed, *settings])
        return [each for each in self.tree.body if each in needed]

    def _sets_up(self, statement: ast.stmt, names: Collection[str]) -> bool:
        """It does nothing but fill what has these names, or change the setting of a library."""
        match statement:
            case ast.ImportFrom(module=module, names=[first, *_]):
                return module == "__future__" or first.name == "*"
            case ast.For() | ast.If() if not _is_main_guard(statement):
                inner = [each for each in (*statement.body, *statement.orelse) if not _only_binds(each)]
                return bool(inner) and all(self._sets_up(each, names) for each in inner)
            case ast.Assign(targets=[ast.Subscript() | ast.Attribute() as changed]) | ast.AugAssign(target=changed):
                return _first_name(changed) in (*names, *self.imports)
            case ast.Expr(value=ast.Call(func=called)):
                if (root := _first_name(called)) in self.imports:
                    return bool(_SETTER.fullmatch(ast.unparse(called).replace(root, self.imports[root], 1)))
                return root in names and isinstance(called, ast.Attribute) and called.attr in _FILLERS
        return False

    def constants(self) -> set[int | float]:
        """Its floats, and the integers of comparisons, `min` and `max`, with the names of plain numbers looked up."""
        known: dict[str, int | float] = {}
        for node in ast.walk(self.tree):
            if isinstance(node, ast.Assign) and (value := number_of(node.value, known)) is not None:
                known[ast.unparse(node.targets[0])] = value
        operands = []
        for node in ast.walk(self.tree):
            if isinstance(node, ast.Compare):
                operands += [node.left, *node.comparators]
            elif isinstance(node, ast.Call) and last_name(node.func) in ("min", "max", "minimum", "maximum"):
                operands += node.args
        operands += [
            node for node in ast.walk(self.tree) if isinstance(node, ast.Constant) and type(node.value) is float
        ]
        return {value for each in operands if (value := number_of(each, known)) is not None}

    @functools.cached_property
    def _bindings(self) -> dict[str, list[ast.stmt]]:
        found: dict[str, list[ast.stmt]] = {}
        for statement in (each for each in self.tree.body if not _is_main_guard(each)):
            for name in bound_names(statement):
                found.setdefault(name, []).append(statement)
        return found


@functools.lru_cache(32)
def read(text: str, name: str = "The source") -> Script:
    return Script(text, parse_python(text, name))


def is_kernel(function: Function) -> bool:
    return any(
        last_name(each.func if isinstance(each, ast.Call) else each) == "jit" for each in function.decorator_list
    )


def is_launch(node: ast.AST) -> bool:
    return isinstance(node, ast.Call) and isinstance(node.func, ast.Subscript)


def last_name(node: ast.AST) -> str:
    """`load` of `tl.load`."""
    return node.attr if isinstance(node, ast.Attribute) else node.id if isinstance(node, ast.Name) else ""


def calls_in(node: ast.AST, *names: str) -> list[ast.Call]:
    return [each for each in ast.walk(node) if isinstance(each, ast.Call) and last_name(each.func) in names]


def lines_of(node: ast.stmt | ast.expr) -> range:
    return range(node.lineno, (node.end_lineno or node.lineno) + 1)


def parameters_of(function: Function) -> list[str]:
    return [each.arg for each in (*function.args.posonlyargs, *function.args.args, *function.args.kwonlyargs)]


def names_in(node: ast.AST) -> set[str]:
    return {each.id for each in ast.walk(node) if isinstance(each, ast.Name)}


def number_of(node: ast.expr, known: dict[str, int | float]) -> int | float | None:
    try:
        value = evaluate(ast.unparse(node), known)
    except InputError:
        return None
    return value if type(value) in (int, float) else None


def bound_names(node: ast.AST) -> set[str]:
    """In the scope that holds the node."""
    match node:
        case ast.FunctionDef(name=name) | ast.ClassDef(name=name) | ast.Name(id=name, ctx=ast.Store()):
            return {name}
        case ast.alias(name=name, asname=alias):
            return {alias or name.split(".")[0]}
        case ast.Lambda() | ast.comprehension():
            return set()
    return set().union(*map(bound_names, ast.iter_child_nodes(node)))


@functools.lru_cache(4096)
def free_names(node: ast.AST) -> frozenset[str]:
    """What it reads of the module. A class's methods count by themselves."""

    def used(nodes: Iterable[ast.AST]) -> frozenset[str]:
        return frozenset().union(*map(free_names, nodes))

    match node:
        case ast.Name(id=name, ctx=ast.Load()):
            return frozenset([name])
        case ast.ClassDef():
            return used([*node.bases, *node.decorator_list])
        case ast.FunctionDef():
            local = set(parameters_of(node)).union(*map(bound_names, node.body))
            local -= {name for each in ast.walk(node) if isinstance(each, ast.Global) for name in each.names}
            return used([node.args, *node.decorator_list, *filter(None, [node.returns])]) | used(node.body) - local
    return used(ast.iter_child_nodes(node))


def _is_main_guard(statement: ast.stmt) -> bool:
    return isinstance(statement, ast.If) and "__name__" in names_in(statement.test)


def _first_name(node: ast.expr) -> str:
    """`os` of `os.environ["A"]`."""
    return re.split(r"\W", ast.unparse(node))[0]


def _only_binds(statement: ast.stmt) -> bool:
    return isinstance(statement, ast.Assign) and all(map(bound_names, statement.targets))


def _flattened(body: list[ast.stmt]) -> Iterator[ast.stmt]:
    """Through loops, `with` and `try`."""
    for statement in body:
        if isinstance(statement, ast.For | ast.While | ast.With | ast.Try):
            yield from _flattened(statement.body)
        elif not isinstance(statement, Function | ast.ClassDef):
            yield statement


def _does_work(statement: ast.stmt, owner: Function) -> bool:
    is_text = isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant)
    # What a kernel does at compile time leaves no trace of having been done.
    leaves_nothing = is_kernel(owner) and not any(
        isinstance(each, ast.BinOp | ast.AugAssign)
        or (isinstance(each, ast.Call) and "static" not in last_name(each.func))
        for each in ast.walk(statement)
    )
    is_constant = is_kernel(owner) and isinstance(statement, ast.AnnAssign)
    return not (is_text or leaves_nothing or is_constant or isinstance(statement, _EXITS))
