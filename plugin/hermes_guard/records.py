"""The runs on disk, so that they outlast Hermes."""

from __future__ import annotations

import dataclasses
import json
import secrets
import sqlite3
from pathlib import Path

from .run import Run, Verdict

MAX_ROWS = 10_000
MAX_AGE_S = 7 * 24 * 3600

SCHEMA = """
    PRAGMA journal_mode = WAL;
    PRAGMA synchronous = FULL;
    PRAGMA secure_delete = ON;
    CREATE TABLE IF NOT EXISTS instance (id TEXT NOT NULL);
    CREATE TABLE IF NOT EXISTS runs (
        chat TEXT PRIMARY KEY,
        token_hash TEXT NOT NULL,
        ended_at REAL,
        run TEXT NOT NULL
    );
    CREATE INDEX IF NOT EXISTS runs_by_token ON runs (token_hash);
    CREATE INDEX IF NOT EXISTS runs_by_end ON runs (ended_at);
"""


class Records:
    """The caller keeps two threads from using it at once."""

    def __init__(self, path: Path) -> None:
        path.touch(mode=0o600)
        # An empty file, which even a full disk has room for.
        self.gap_marker = path.with_suffix(".incomplete")
        self.db = sqlite3.connect(path, timeout=0.2, check_same_thread=False, isolation_level=None)
        self.db.executescript(SCHEMA)
        self.db.execute(
            "INSERT INTO instance SELECT ? WHERE NOT EXISTS (SELECT 1 FROM instance)",
            [secrets.token_hex(8)],
        )
        # Tells the guard whether a run that is not here ever was.
        self.instance: str = self.db.execute("SELECT id FROM instance").fetchone()[0]

    def save(self, run: Run) -> None:
        ended_at = run.last_active_at if run.verdict else None
        row = [run.chat, run.token_hash, ended_at, json.dumps(dataclasses.asdict(run))]
        self.db.execute("REPLACE INTO runs VALUES (?, ?, ?, ?)", row)

    def by_chat(self, chat: str) -> Run | None:
        return next(iter(self.select("chat = ?", chat)), None)

    def chat_of(self, token_hash: str) -> str | None:
        row = self.db.execute("SELECT chat FROM runs WHERE token_hash = ?", [token_hash]).fetchone()
        return row[0] if row else None

    def empty_log(self) -> None:
        """What is overwritten stays in SQLite's log until this."""
        self.db.execute("PRAGMA wal_checkpoint(TRUNCATE)")

    def note_gap(self) -> None:
        """Notes that a tool could not be written down."""
        self.gap_marker.touch(mode=0o600)

    def end_abandoned(self) -> None:
        """Ends the runs that an earlier process left open."""
        has_gap = self.gap_marker.exists()
        for run in self.select("ended_at IS NULL"):
            run.are_tools_known &= not has_gap
            run.end("hermes_died", run.last_active_at or run.accepted_at)
            self.save(run)
        self.gap_marker.unlink(missing_ok=True)

    def prune(self, now: float) -> None:
        self.db.execute(
            """DELETE FROM runs WHERE ended_at < :oldest OR ended_at <= (
                   SELECT ended_at FROM runs ORDER BY ended_at DESC LIMIT 1 OFFSET :rows)""",
            {"oldest": now - MAX_AGE_S, "rows": MAX_ROWS},
        )

    def select(self, condition: str, *values: str) -> list[Run]:
        rows = self.db.execute(f"SELECT run FROM runs WHERE {condition}", values)
        return [decode(row[0]) for row in rows]


def decode(stored: str) -> Run:
    fields = json.loads(stored)
    verdict = fields.pop("verdict")
    return Run(**fields, verdict=Verdict(**verdict) if verdict else None)
