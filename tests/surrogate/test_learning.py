import functools
import lzma
import math
import multiprocessing
from dataclasses import replace

import numpy as np
import pytest
from sklearn.ensemble import ExtraTreesRegressor

from optiml import InputError
from optiml.surrogate import Surrogate, store
from optiml.surrogate.anchors import Anchors
from optiml.surrogate.conformal import quantile
from optiml.surrogate.data import read_measurements, write_measurements
from optiml.surrogate.forest import Forest
from optiml.surrogate.learned import FILE, Model, shipped_model
from optiml.surrogate.training import train
from optiml.toolchain.cards import CARDS

H200 = CARDS["H200"]
shipped = functools.cache(read_measurements)


def complete():
    return [row for row in shipped() if row.observation.is_complete]


def errors(surrogate, rows):
    return np.abs([math.log(surrogate.forecast(row.observation).milliseconds / row.milliseconds) for row in rows])


def test_the_shipped_measurements_are_many_varied_and_labelled():
    rows = shipped()
    assert len(rows) >= 2000 and len({row.operation for row in rows}) >= 40
    assert {row.origin for row in rows} == {"original", "rewrite", "model"}
    assert all(row.card.name and row.toolkit and row.milliseconds > 0 for row in rows)
    assert any((row.observation.profile.total("tensor_flops") or 0) > 0 for row in complete())


def test_the_shipped_model_fits_the_shipped_measurements():
    """It fails when the features change and the model is not trained again."""
    assert np.median(errors(Surrogate(shipped_model(), H200), complete()[::40])) < math.log(1.06)


def test_a_small_training_forecasts_operations_that_it_never_saw(home):
    unseen = sorted({row.operation for row in shipped()})[::4]
    model = train([row for row in shipped()[::12] if row.operation not in unseen], trees=12)
    rows = [row for row in complete()[::7] if row.operation in unseen]
    forecasts = [Surrogate(model, H200).forecast(row.observation) for row in rows]
    assert np.median(errors(Surrogate(model, H200), rows)) < math.log(1.2)
    assert np.mean([f.low_ms < row.milliseconds < f.high_ms for f, row in zip(forecasts, rows, strict=True)]) > 0.75
    model.save(home / FILE)
    assert Surrogate.load(H200).forecast(rows[0].observation).milliseconds == forecasts[0].milliseconds


def test_exported_trees_predict_what_scikit_learn_does():
    features = np.random.default_rng(0).normal(size=(300, 5))
    ensemble = ExtraTreesRegressor(10, random_state=0).fit(features, np.sin(features).prod(axis=1))
    assert Forest.of(ensemble).predict(features[::-1] * 0.9) == pytest.approx(
        ensemble.predict(features[::-1] * 0.9), abs=3e-4
    )


def test_a_large_group_does_not_outvote_small_ones():
    assert quantile(np.array([1.0] * 100 + [5, 6, 7]), np.array([0] * 100 + [1, 2, 3]), 0.5) == 5


def test_intervals_widen_away_from_the_data():
    row = next(row for row in complete() if row.operation == "relu")
    (kernel,) = row.observation.profile.kernels
    odd = replace(kernel, counters=kernel.counters | {"fp64_instructions": 1e13, "tensor_work": 4e16, "registers": 255})
    far = replace(row.observation, profile=replace(row.observation.profile, kernels=(odd,)))
    usual, unusual = (Surrogate(shipped_model(), H200).forecast(each) for each in (row.observation, far))
    assert math.log(unusual.high_ms / unusual.low_ms) > 2 * math.log(usual.high_ms / usual.low_ms)


def test_a_measured_sibling_moves_a_forecast_and_narrows_it():
    row = next(row for row in complete() if row.operation == "matmul")
    found = Surrogate(shipped_model(), H200).forecast(row.observation)
    ((ms, low, high),) = Anchors([found], [1.1 * found.milliseconds]).correct([found])
    assert ms == pytest.approx(1.1 * found.milliseconds, rel=0.01)
    assert high / low < (found.high_ms / found.low_ms) ** 0.5


def test_a_stored_measurement_improves_the_next_forecast_unless_learning_is_off():
    row = complete()[0]
    row = replace(row, milliseconds=2 * row.milliseconds)
    store.add([row])
    assert errors(Surrogate.load(H200), [row]) < 0.1
    assert errors(Surrogate.load(H200, learned=False), [row]) > 0.5


def test_an_unseen_card_is_doubted_until_its_own_measurements_calibrate_it():
    """The H200's times, made 1.6x longer, stand for a card that is slower than its properties say."""
    card = replace(H200, name="Next", capability=(9, 1))
    rows = [replace(row, card=card, milliseconds=1.6 * row.milliseconds) for row in complete()[::25]]
    unseen = sorted({row.operation for row in rows})[::3]
    tested = [row for row in rows if row.operation in unseen]
    before = Surrogate.load(card).forecast(tested[0].observation)
    assert before.doubt == "card" and before.high_ms >= 2 * before.milliseconds
    store.add([row for row in rows if row.operation not in unseen])
    assert Surrogate.load(card).forecast(tested[0].observation).doubt is None
    assert np.median(errors(Surrogate.load(card), tested)) < math.log(1.15)


@pytest.mark.filterwarnings("ignore:.*fork")
def test_runs_that_write_at_once_lose_nothing():
    batches = [[replace(shipped()[0], program=f"{batch} {index}") for index in range(3)] for batch in range(24)]
    with multiprocessing.get_context("fork").Pool(4) as pool:
        pool.map(store.add, batches * 2, chunksize=1)
    assert len(store.latest(H200, 1000)) == 72


def test_a_damaged_store_is_reported_and_left_alone(caplog):
    store.path().write_text("not a database" * 100)
    store.add(shipped()[:1])
    assert Surrogate.load(H200).forecast(complete()[0].observation).doubt is None
    assert "goes on without its stored measurements" in caplog.text
    assert store.path().read_text().startswith("not a database")


def test_files_that_cannot_be_read_are_named(tmp_path):
    write_measurements(tmp_path / "rows", shipped()[:3])
    assert read_measurements(tmp_path / "rows") == shipped()[:3]
    (tmp_path / "rows").write_bytes(lzma.compress(b'{"optiml_measurements": 99}\n'))
    with pytest.raises(InputError, match="format 99"):
        read_measurements(tmp_path / "rows")
    with pytest.raises(InputError, match="Remove it, or train it again"):
        Model.load(tmp_path / "rows")
