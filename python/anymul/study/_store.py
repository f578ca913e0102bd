"""The SQLite file that keeps each evaluation from the moment that it finishes."""

from __future__ import annotations

import json
import sqlite3
import zlib
from pathlib import Path

import numpy as np

from anymul.study._machine import Machine
from anymul.study._scores import Samples

_APPLICATION_ID = int.from_bytes(b"amul")
_VERSION = 2
_SCHEMA = """
CREATE TABLE results (
    key TEXT PRIMARY KEY,       -- a digest of the model, data, metric and designs
    split TEXT NOT NULL,
    multipliers TEXT NOT NULL,  -- JSON: the designs' names by layer, for whoever reads the file
    mean REAL,
    scores BLOB NOT NULL,       -- one little-endian float32 per sample, compressed with zlib
    hardware TEXT,              -- that computed it; NULL if version 1 wrote the row
    software TEXT
)
"""
_FROM_VERSION_1 = [f"ALTER TABLE results ADD {column} TEXT" for column in ("hardware", "software")]
_WAIT_FOR_OTHER_WRITERS_S = 60


class Store:
    def __init__(self, path: Path) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            self._database = sqlite3.connect(path, _WAIT_FOR_OTHER_WRITERS_S)
        except sqlite3.Error as error:
            raise OSError(f"{path}: {error}") from None
        try:
            self._create_or_check()
        except (sqlite3.Error, ValueError) as error:
            self.close()
            raise ValueError(f"{path}: {error}") from None

    def _create_or_check(self) -> None:
        with self._database as database:
            database.execute("BEGIN IMMEDIATE")
            (application,) = database.execute("PRAGMA application_id").fetchone()
            (version,) = database.execute("PRAGMA user_version").fetchone()
            if database.execute("SELECT 1 FROM sqlite_master").fetchone() is None:
                database.execute(f"PRAGMA application_id = {_APPLICATION_ID}")
                database.execute(f"PRAGMA user_version = {_VERSION}")
                database.execute(_SCHEMA)
            elif application != _APPLICATION_ID:
                raise ValueError("this is another program's database")
            elif version == 1:
                for statement in *_FROM_VERSION_1, f"PRAGMA user_version = {_VERSION}":
                    database.execute(statement)
            elif version != _VERSION:
                raise ValueError(
                    f"the file has version {version}, but this anymul reads 1 to {_VERSION}"
                )

    def get(self, key: str) -> tuple[Samples, Machine] | None:
        query = "SELECT scores, hardware, software FROM results WHERE key = ?"
        if (row := self._database.execute(query, [key]).fetchone()) is None:
            return None
        return np.frombuffer(zlib.decompress(row[0]), "<f4"), Machine(*row[1:])

    def count(self, key_prefix: str = "") -> int:
        query = "SELECT count(*) FROM results WHERE key GLOB ?"
        return int(self._database.execute(query, [f"{key_prefix}*"]).fetchone()[0])

    def put(
        self, key: str, split: str, names: dict[str, str], scores: Samples, machine: Machine
    ) -> None:
        content = zlib.compress(scores.astype("<f4").tobytes())
        mean = float(scores.mean(dtype=np.float64))
        with self._database as database:
            database.execute(
                "INSERT OR IGNORE INTO results VALUES (?, ?, ?, ?, ?, ?, ?)",
                [key, split, json.dumps(names), mean, content, *machine],
            )

    def close(self) -> None:
        self._database.close()
