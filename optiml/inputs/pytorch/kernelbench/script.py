"""Running a problem file with other values for the sizes that it sets at its top level."""

import ast
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from optiml.core.errors import InputError
from optiml.core.formulas import evaluate
from optiml.core.python_text import parse_python


@dataclass(frozen=True)
class Instance:
    """The model and its inputs at some sizes."""

    model: Any
    inputs: list[Any]

    def state(self) -> dict[str, Any]:
        """The model's tensors that the output can depend on. Running statistics count only in eval mode."""
        import torch

        tracking = {name for name, module in self.model.named_modules() if module.training}
        found = {**dict(self.model.named_parameters()), **dict(self.model.named_buffers())}
        for owner, module in self.model.named_modules():
            found |= {
                f"{owner}.{name}".lstrip("."): each for name, each in vars(module).items() if torch.is_tensor(each)
            }
        return {
            path: tensor
            for path, tensor in found.items()
            for owner, _, name in [path.rpartition(".")]
            if name != "num_batches_tracked" and not (name.startswith("running_") and owner in tracking)
        }


@dataclass(frozen=True)
class Script:
    text: str
    is_eval: bool = False

    def constants(self) -> dict[str, int]:
        """`n = 4096` gives n, and `shape = (8, 16)` gives shape_0 and shape_1."""
        return {name: value for name, value, _ in _constants(parse_python(self.text, "The problem file"))}

    def instance(self, sizes: Mapping[str, int]) -> Instance:
        """On the meta device, where tensors have shapes and take no memory."""
        import torch

        tree = parse_python(self.text, "The problem file")
        changes = {id(node): sizes[name] for name, _, node in _constants(tree) if name in sizes}

        scope: dict[str, Any] = {"__name__": "problem"}
        with torch.device("meta"):
            exec(compile(ast.fix_missing_locations(_Adapted(changes).visit(tree)), "<problem>", "exec"), scope)
            model = scope["Model"](*scope.get("get_init_inputs", list)())
            return Instance(model.train(not self.is_eval), list(scope["get_inputs"]()))


class _Adapted(ast.NodeTransformer):
    """With other constants, and with no device of its own choosing."""

    def __init__(self, constants: Mapping[int, int]) -> None:
        self.constants = constants  # by the id of the node that each replaces

    def visit(self, node: ast.AST) -> Any:
        match node:
            case _ if id(node) in self.constants:
                return ast.Constant(self.constants[id(node)])
            case ast.Call(ast.Attribute(tensor, "cuda"), []):
                return self.visit(tensor)
            case ast.keyword("device", ast.Constant()):
                return None
        return self.generic_visit(node)


def outputs_of(result: Any) -> list[Any]:
    return list(result) if isinstance(result, tuple | list) else [result]


def _constants(tree: ast.Module) -> Iterator[tuple[str, int, ast.expr]]:
    for statement in (each for each in tree.body if isinstance(each, ast.Assign)):
        target, value = statement.targets[0], statement.value
        values = value.elts if isinstance(value, ast.Tuple | ast.List) else [value]
        if isinstance(target, ast.Name):
            names = [target.id] if values == [value] else [f"{target.id}_{at}" for at in range(len(values))]
        else:
            names = [getattr(each, "id", "") for each in getattr(target, "elts", ())]
        for name, node in zip(names, values, strict=False):
            try:
                number = evaluate(ast.unparse(node), {}) if "/" not in ast.unparse(node).replace("//", "") else None
            except InputError:
                continue
            if name and type(number) is int:
                yield name, number, node
