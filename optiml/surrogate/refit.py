"""Training the model again with the user's own measurements, and keeping it only if it then forecasts better."""

import math
import statistics
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from optiml.core.errors import InputError
from optiml.core.files import backup_path
from optiml.core.home import data_dir
from optiml.surrogate import local, store
from optiml.surrogate.data import Measurement, card_key
from optiml.surrogate.learned import FILE, Model, shipped_model
from optiml.surrogate.model import Surrogate
from optiml.surrogate.training import TREES, train

FOLDS = 3
MOST_ROWS = 20_000  # the newest
_TESTED_ROWS = 40  # of each operation


@dataclass(frozen=True)
class Refit:
    """Errors are factors on the time: geometric means over operations that the model was not trained on."""

    measurements: int
    operations: int
    shipped_error: float
    refitted_error: float
    path: Path | None  # of the new model, if it was kept


def refit(shipped: Sequence[Measurement], *, trees: int = TREES) -> Refit:
    own = [row for row in store.latest(None, MOST_ROWS) if row.observation.is_complete]
    operations = sorted({row.operation for row in own})
    if len(operations) < FOLDS:
        raise InputError(
            f"Training needs GPU timings of at least {FOLDS} different sources, and {store.path()} has "
            f"{len(operations)}. Each search on a GPU adds its own."
        )
    before, after = [], []
    for fold in range(FOLDS):
        left_out = operations[fold::FOLDS]
        known = [row for row in own if row.operation not in left_out]
        unknown = [row for row in own if row.operation in left_out]
        before += _errors(shipped_model(), known, unknown)
        after += _errors(train([*shipped, *known], trees=trees), known, unknown)
    shipped_error, refitted_error = (math.exp(statistics.fmean(each)) for each in (before, after))
    path = _keep(train([*shipped, *own], trees=trees)) if refitted_error < shipped_error else None
    return Refit(len(own), len(operations), shipped_error, refitted_error, path)


def _errors(model: Model, known: Sequence[Measurement], unknown: Sequence[Measurement]) -> list[float]:
    """Each operation's mean error as a logarithm. As in a search, the known measurements correct the forecasts."""
    errors: dict[str, list[float]] = defaultdict(list)
    for key, card in {card_key(row.card): row.card for row in unknown}.items():
        surrogate = Surrogate(model, card, [row for row in known if card_key(row.card) == key][: local.ROWS])
        for row in unknown:
            if card_key(row.card) == key and len(errors[row.operation]) < _TESTED_ROWS:
                ratio = surrogate.forecast(row.observation).milliseconds / row.milliseconds
                errors[row.operation].append(abs(math.log(ratio)))
    return [statistics.fmean(each) for each in errors.values()]


def _keep(model: Model) -> Path:
    path = data_dir() / FILE
    if path.exists():
        path.rename(backup_path(path))
    model.save(path)
    return path
