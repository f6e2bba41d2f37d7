"""Writes down what a transaction did as versioned events, for the journal."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from typing import Any, Concatenate

from pydantic_core import to_json
from sqlalchemy import FromClause, Table, delete, event, insert
from sqlalchemy.dialects import postgresql, sqlite
from sqlalchemy.orm import Session

from app.core.tables import Base, JournalEntry, Json, new_id

JOURNAL_FORMAT = 2


def upsert(session: Session, table: Any) -> sqlite.Insert | postgresql.Insert:
    return (sqlite if session.get_bind().dialect.name == "sqlite" else postgresql).insert(table)  # type: ignore[no-any-return]


def _event(name: str, version: int, data: object) -> Json:
    return {"type": name, "version": version, "data": data}


@cache
def depth(table: FromClause) -> int:
    """A table lies deeper than any that it refers to, so rows that are replayed in this order find theirs."""
    return 1 + max((depth(key.column.table) for key in table.foreign_keys if key.column.table is not table), default=0)


class Changes:
    """Sees what the ORM changes by itself. Bulk changes go through `insert_rows` and `delete_rows`."""

    def __init__(self) -> None:
        self.objects: dict[Base, None] = {}
        self.rows: dict[type[Base], list[Json]] = {}
        self.deletions: list[Json] = []
        self.others: list[Json] = []

    def write_entry(self, session: Session) -> int | None:
        """Returns the entry's place in the ledger, unless nothing changed."""
        session.flush()
        for each in self.objects:
            row = {column.name: getattr(each, attribute) for attribute, column in each.__mapper__.columns.items()}
            self.rows.setdefault(type(each), []).append(row)
        saves = [
            _event(f"{kind.__tablename__}.saved", kind.event_version(), [_without_private(kind, row) for row in rows])
            for kind, rows in sorted(self.rows.items(), key=lambda each: depth(each[0].__table__))
        ]
        if not (events := [*self.deletions, *saves, *self.others]):
            return None
        entry_id = new_id()
        body = to_json({"id": entry_id, "format": JOURNAL_FORMAT, "events": events}, bytes_mode="hex").decode()
        return session.connection().scalar(
            insert(JournalEntry).returning(JournalEntry.seq), {"id": entry_id, "body": body}
        )


@contextmanager
def recorded(session: Session) -> Iterator[None]:
    """Gives a part of a transaction that is otherwise not journaled an entry of its own."""
    session.flush()
    session.info["changes"] = changes = Changes()
    yield
    changes.write_entry(session)
    session.info["changes"] = None


def _without_private(kind: type[Base], row: Json) -> Json:
    return {name: value for name, value in row.items() if value is None or name not in kind.private_columns}


@dataclass(frozen=True)
class JournaledFunction[**Fields]:
    """A function whose calls are recorded as journal events. A replay calls `apply` with the recorded arguments."""

    name: str
    version: int
    apply: Callable[Concatenate[Session, Fields], None]

    def __call__(self, session: Session, /, *arguments: Fields.args, **fields: Fields.kwargs) -> None:
        session.flush()
        self.apply(session, *arguments, **fields)
        session.info["changes"].others.append(_event(self.name, self.version, fields))


def journaled[**Fields](
    name: str, *, version: int
) -> Callable[[Callable[Concatenate[Session, Fields], None]], JournaledFunction[Fields]]:
    """Record each call of the decorated function as an event. Its keyword arguments must be JSON values.

    The function must be listed in `app.recovery.event_types`, or its events cannot be replayed.
    """
    return lambda apply: JournaledFunction(name, version, apply)


@event.listens_for(Session, "after_flush")
def _watch(session: Session, _context: object) -> None:
    if changes := session.info.get("changes"):
        changes.objects |= dict.fromkeys([*session.new, *filter(session.is_modified, session.dirty)])


def insert_rows(session: Session, kind: type[Base], rows: list[Json]) -> None:
    """Whole rows. Any with the same key are replaced."""
    if rows:
        put_rows(session, Base.metadata.tables[kind.__tablename__], rows)
        session.info["changes"].rows.setdefault(kind, []).extend(rows)


def delete_rows(session: Session, kind: type[Base], **values: str) -> None:
    session.execute(delete(kind).filter_by(**values))
    session.info["changes"].deletions.append(_event(f"{kind.__tablename__}.deleted", kind.event_version(), values))


def put_rows(session: Session, table: Table, rows: list[Json]) -> None:
    statement, key = upsert(session, table), list(table.primary_key)
    others = {name: statement.excluded[name] for name in rows[0] if not table.columns[name].primary_key}
    session.execute(
        statement.on_conflict_do_update(index_elements=key, set_=others)
        if others
        else statement.on_conflict_do_nothing(),
        rows,
    )
