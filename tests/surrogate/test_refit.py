from dataclasses import replace

import pytest

from optiml import InputError
from optiml.surrogate import store
from optiml.surrogate.learned import FILE, Model
from optiml.surrogate.refit import refit
from tests.surrogate.test_learning import complete


def test_too_few_sources_are_refused_by_name():
    store.add(complete()[:5])
    with pytest.raises(InputError, match="at least 3 different sources"):
        refit([])


def test_a_model_that_forecasts_worse_is_not_kept(home):
    """The shipped model has seen these operations, and a thin training has not."""
    store.add(complete()[::100])
    found = refit([], trees=4)
    assert found.refitted_error > found.shipped_error
    assert found.path is None and not (home / FILE).exists()


def test_a_model_that_has_learned_what_the_shipped_one_lacks_is_kept_beside_the_old(home):
    """Here a synchronisation takes a tenth of a millisecond, which no trend by resource explains."""
    rows = [
        replace(
            row,
            milliseconds=row.milliseconds + waits,
            observation=replace(row.observation, synchronisations=10 * waits),
        )
        for index, row in enumerate(complete()[::100])
        for waits in [index % 2]
    ]
    store.add(rows)
    (home / FILE).write_bytes(b"the user's own")
    found = refit([], trees=4)
    assert found.refitted_error < found.shipped_error
    assert isinstance(Model.load(found.path), Model)
    assert (home / f"{FILE}.1.bak").read_bytes() == b"the user's own"
