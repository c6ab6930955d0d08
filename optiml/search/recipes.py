"""The steps for each kernel, so that wins on different kernels can be joined by one build, and steps be retuned."""

import bisect
from collections import defaultdict
from dataclasses import replace

from optiml.core.records import Move
from optiml.search.tree import Node, Recipe

Steps = tuple[Move, ...]
_KEPT = 4  # programs for each kernel, in case the first ones fail their checks


class Recipes:
    def __init__(self) -> None:
        self._best: dict[int, dict[str, list[Node]]] = defaultdict(lambda: defaultdict(list))  # by plan and kernel
        self._unions: dict[str, dict[str, Recipe]] = {}

    def note(self, node: Node, saved: float) -> None:
        """After a single rewrite has saved this share of the original's time."""
        assert node.parent is not None and node.move is not None
        kernel = node.move.kernel or _most_changed(node.parent, node)
        target = next((name for name, each in node.parent.recipes.items() if kernel in each.kernels), kernel)
        before = node.parent.recipes.get(target, Recipe(frozenset([target])))
        made = {each.name for each in node.resources} - {each.name for each in node.parent.resources}
        recipe = Recipe(before.kernels | made, (*before.steps, node.move), before.saved + saved)
        node.recipes = node.parent.recipes | {target: recipe}
        self._rank(node, target)

    def note_retuned(self, node: Node, of: Node, saved: float) -> None:
        """After a variation of the program `of` has saved this much more than that one."""
        assert node.parent is not None and node.move is not None
        target, known = node.move.kernel, steps_of(of.recipes)
        kept, new = (*steps_of(node.parent.recipes), *node.steps), [step for step in node.steps if step not in known]
        if before := of.recipes.get(target):
            steps = tuple(each for step in before.steps for each in ([step] if step in kept else new))
            node.recipes = of.recipes | {target: replace(before, steps=steps, saved=before.saved + saved)}
            self._rank(node, target)

    def _rank(self, node: Node, target: str) -> None:
        best = self._best[node.plan.id][target]
        best[:] = [each for each in best if each is not node and each.is_open]
        bisect.insort(best, node, key=lambda each: -each.recipes[target].saved)
        del best[_KEPT:]

    def union(self, plan: Node, least_saved: float) -> dict[str, Recipe]:
        """The best recipe for each of the plan's kernels, where one saves this much."""
        found = {}
        for target, nodes in self._best[plan.id].items():
            node = next((each for each in nodes if each.is_open), None)
            if node is not None and node.recipes[target].saved > least_saved:
                found[target] = node.recipes[target]
        return found

    def begin(self, steps: Steps, union: dict[str, Recipe]) -> None:
        """Steps that are not the union's have not been tried alone, so what each saves is unknown."""
        untried = {step.kernel: Recipe(frozenset([step.kernel]), (step,)) for step in steps}
        self._unions[spelled(steps)] = union if steps == steps_of(union) else untried

    def begun(self, steps: Steps) -> dict[str, Recipe] | None:
        return self._unions.get(spelled(steps))


def spelled(steps: Steps) -> str:
    return " ".join(step.label for step in steps)


def steps_of(recipes: dict[str, Recipe]) -> Steps:
    return tuple(step for _, recipe in sorted(recipes.items()) for step in recipe.steps)


def saved_by(recipes: dict[str, Recipe]) -> float:
    return sum(recipe.saved for recipe in recipes.values())


def _most_changed(parent: Node, node: Node) -> str:
    """A move on the whole program, such as a constant's, belongs to the kernel whose forecast it changed most."""
    before, after = _kernel_ms(parent), _kernel_ms(node)
    return max(before, key=lambda name: abs(before[name] - after.get(name, 0.0)), default="")


def _kernel_ms(node: Node) -> dict[str, float]:
    shares = node.diagnosis.kernel_shares if node.diagnosis else {}
    return {name: share * (node.predicted_ms or 0.0) for name, share in shares.items()}
