"""The learned model: the bottleneck model's constants, trees on its errors, and how wide its intervals are."""

import functools
import json
import zipfile
from dataclasses import asdict, dataclass, fields
from pathlib import Path
from typing import NamedTuple

import numpy as np

from optiml.core.errors import InputError
from optiml.core.files import whole_file
from optiml.surrogate.anchors import distances
from optiml.surrogate.data import SHIPPED
from optiml.surrogate.features import Programs
from optiml.surrogate.forest import Forest
from optiml.surrogate.resources import Constants

FORMAT = 1  # it changes with the features
FILE = "surrogate.npz"
_FORESTS = ("residual", "spread")


class Guesses(NamedTuple):
    log_ms: np.ndarray
    spread: np.ndarray  # the likely size of the error in that, before calibration
    signatures: np.ndarray


@dataclass(frozen=True)
class Calibration:
    """The conformal quantiles: multiples of a spread that held 90% of the errors on operations left out."""

    time: float
    ratio: float
    usual_distance: float  # from the training data, of nine in ten unseen programs. Beyond it, intervals grow in step
    capabilities: list[list[int]]  # of the cards that were measured
    cards: list[str]


@dataclass(frozen=True)
class Model:
    constants: Constants
    residual: Forest
    spread: Forest
    landmarks: np.ndarray  # signatures from the training data
    calibration: Calibration

    def predict(self, programs: Programs) -> Guesses:
        features, signatures = programs.features(self.constants)
        log_ms = np.log(programs.milliseconds(self.constants)) + self.residual.predict(features)
        distance = distances(signatures, self.landmarks).min(axis=1)
        novelty = distance / self.calibration.usual_distance
        spread = np.exp(self.spread.predict(np.column_stack([features, distance]))) * novelty.clip(1)
        return Guesses(log_ms, spread, signatures)

    def save(self, path: Path) -> None:
        header = {"format": FORMAT, "constants": asdict(self.constants), "calibration": asdict(self.calibration)}
        arrays = {f"{name}.{key}": each for name in _FORESTS for key, each in asdict(getattr(self, name)).items()}
        with whole_file(path) as file:
            np.savez_compressed(file, header=json.dumps(header), landmarks=self.landmarks.astype(np.float16), **arrays)

    @staticmethod
    def load(path: Path) -> "Model":
        try:
            with np.load(path, allow_pickle=False) as stored:
                header = json.loads(stored["header"].item())
                if header["format"] != FORMAT:
                    raise ValueError(f"it has format {header['format']}, not {FORMAT}")
                residual, spread = (Forest(*(stored[f"{name}.{f.name}"] for f in fields(Forest))) for name in _FORESTS)
                landmarks, calibration = stored["landmarks"].astype(float), Calibration(**header["calibration"])
                return Model(Constants(**header["constants"]), residual, spread, landmarks, calibration)
        except (OSError, EOFError, ValueError, KeyError, TypeError, zipfile.BadZipFile) as error:
            raise InputError(f"The model in {path} cannot be read ({error}). Remove it, or train it again.") from None


@functools.cache
def shipped_model() -> Model:
    return Model.load(SHIPPED / FILE)
