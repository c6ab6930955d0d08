"""The measurements of this user's runs. SQLite lets any number of runs add to them at once."""

import contextlib
import logging
import sqlite3
from collections.abc import Iterator, Sequence
from pathlib import Path

import msgspec

from optiml.core.files import PRIVATE, create
from optiml.core.home import data_dir
from optiml.core.records import Card
from optiml.surrogate.data import FORMAT, Measurement, card_key

_WAIT_SECONDS = 10
_SCHEMA = """
    CREATE TABLE IF NOT EXISTS measurements (
        card TEXT, operation TEXT, workload TEXT, program TEXT, row BLOB,
        UNIQUE (card, operation, workload, program) ON CONFLICT REPLACE
    );
    CREATE INDEX IF NOT EXISTS by_card ON measurements (card);
"""
_log = logging.getLogger(__name__)


def path() -> Path:
    return data_dir() / f"measurements-{FORMAT}.sqlite"


def add(rows: Sequence[Measurement]) -> None:
    """A program that was measured before keeps only its new time."""
    values = [(card_key(r.card), r.operation, r.workload, r.program, msgspec.json.encode(r)) for r in rows]
    with _forgiving(), _opened() as database, database:
        database.executemany("INSERT INTO measurements VALUES (?, ?, ?, ?, ?)", values)


def latest(card: Card | None, count: int) -> list[Measurement]:
    """The newest first, on this card or on any. Rows that cannot be read are passed over."""
    rows, decoder = [], msgspec.json.Decoder(Measurement)
    with _forgiving():
        if not path().exists():
            return []
        with _opened() as database:
            query = "SELECT row FROM measurements WHERE card = coalesce(?, card) ORDER BY rowid DESC LIMIT ?"
            for (row,) in database.execute(query, (card and card_key(card), count)).fetchall():
                with contextlib.suppress(msgspec.DecodeError, TypeError):
                    rows.append(decoder.decode(row))
    return [row for row in rows if row.milliseconds > 0]


@contextlib.contextmanager
def _opened() -> Iterator[sqlite3.Connection]:
    """It is private, since a workload's label names the user's parameters."""
    with contextlib.closing(sqlite3.connect(create(path(), PRIVATE), _WAIT_SECONDS)) as database:
        database.executescript(_SCHEMA)
        yield database


@contextlib.contextmanager
def _forgiving() -> Iterator[None]:
    """A store that cannot be used costs what would be learned, and never the run."""
    try:
        yield
    except (OSError, sqlite3.Error) as error:
        _log.warning("OptiML goes on without its stored measurements: %s cannot be used (%s).", path(), error)
