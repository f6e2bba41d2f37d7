"""Brings a ledger that comes from a backup up to its journal."""

import logging
from collections.abc import Iterator
from datetime import datetime
from itertools import batched, groupby
from typing import Any

from pydantic_core import from_json
from sqlalchemy import Integer, LargeBinary, Table, delete, func, insert, select, update
from sqlalchemy.exc import IntegrityError
from sqlalchemy.orm import Session

from app.core.errors import UnavailableError
from app.core.events import JOURNAL_FORMAT, put_rows, recorded
from app.core.tables import Base, JournalEntry, JournalMark, Json, UtcTime
from app.jobs import counters
from app.jobs.service import end_every_job
from app.recovery.event_types import FUNCTION_EVENTS, RECORD_TYPES
from app.requests.lifecycle import move
from app.requests.tables import Request
from app.service import Service
from app.storage import journal
from expunge.errors import ExpungeError
from expunge.schemas.enums import Question, Status

ENTRIES_AT_ONCE = 1000
GAP = (
    "The journal lacks an entry that later ones build on. Put back its files from the day of the backup on, or restore "
    "a later backup."
)

log = logging.getLogger(__name__)


def catch_up(service: Service, *, skip_damage: bool = False) -> int:
    """Returns how many entries the ledger lacked."""
    ledger, replayed = service.ledger, 0
    with ledger.read() as session:
        if not service.journal.unread(session):
            return 0
    with ledger.write(exclusive=True, journaled=False) as session:
        for path, start in service.journal.unread(session):
            mark = session.merge(JournalMark(file=path.name, position=start))
            for some in batched(journal.entries(path, mark, skip_damage=skip_damage), ENTRIES_AT_ONCE, strict=False):
                replayed += _take_in(session, dict(some))
        if replayed:
            move_sequences_on(session)
            counters.recount(session)
            # In the journal like any other change, since what comes next builds on it, also in a later restore.
            with recorded(session):
                end_every_job(session)
                _ask_again(session)
            log.warning("The ledger was behind its journal. Entries replayed: %d", replayed)
        last_entry = session.scalar(select(func.max(JournalEntry.seq))) or 0
    ledger.last_entry = last_entry
    return replayed


def _take_in(session: Session, entries: dict[str, bytes]) -> int:
    chosen = JournalEntry.id.in_(entries)
    known = set(session.scalars(select(JournalEntry.id).where(chosen)))
    session.connection().execute(update(JournalEntry).where(chosen, JournalEntry.body.is_not(None)).values(body=None))
    try:
        for entry_id, body in entries.items():
            if entry_id not in known:
                redo(session, body)
    except IntegrityError as error:
        raise UnavailableError(GAP) from error
    return len(entries) - len(known)


def _ask_again(session: Session) -> None:
    """These questions name subjects, so the journal has only that they were asked."""
    lacks_look_alikes = (Request.question == Question.ENROLLED_TWICE) & Request.encrypted_look_alikes.is_(None)
    lacks_classes = (Request.question == Question.WHICH_CLASSES) & Request.encrypted_findings.is_(None)
    for request in session.scalars(
        select(Request).where(Request.status == Status.NEEDS_REVIEW, lacks_look_alikes | lacks_classes)
    ).all():
        if not any(subject.consented for subject in request.subjects):
            move(request, Status.QUEUED, "The ledger was restored, so its question will be asked again.")


def redo(session: Session, body: bytes) -> None:
    entry = from_json(body)
    if entry["format"] > JOURNAL_FORMAT:
        raise ExpungeError(f"The journal has format {entry['format']}, from a newer release. Upgrade Expunge.")
    for each in entry["events"] if entry["format"] > 1 else _events_of_format_1(entry):
        _replay(session, each["type"], each["version"], each["data"])
    session.execute(insert(JournalEntry), {"id": entry["id"], "body": None})


def _events_of_format_1(entry: Json) -> Iterator[Json]:
    yield from ({"type": f"{name}.deleted", "version": 1, "data": values} for name, values in entry["deleted"])
    for name in RECORD_TYPES:
        if name in entry["rows"]:
            yield {"type": f"{name}.saved", "version": 1, "data": entry["rows"][name]}


def _replay(session: Session, name: str, version: int, data: Any) -> None:
    record, _, verb = name.partition(".")
    if function := FUNCTION_EVENTS.get((name, version)):
        function.apply(session, **data)
    elif (kind := RECORD_TYPES.get(record)) is None or version > kind.event_version():
        raise ExpungeError(f"The journal has version {version} of {name}, from a newer release. Upgrade Expunge.")
    elif verb == "deleted":
        session.execute(delete(kind).filter_by(**data))
    else:
        table = Base.metadata.tables[kind.__tablename__]
        for upgrade in kind.event_upgrades[version - 1 :]:
            data = [upgrade(session, row) for row in data]
        # Rows differ in which private fields they leave as they are.
        for _, rows in groupby(data, key=list):
            put_rows(
                session, table, [{name: _value(table, name, value) for name, value in row.items()} for row in rows]
            )


def _value(table: Table, column: str, value: Any) -> Any:
    kind = table.columns[column].type
    if value is not None and isinstance(kind, UtcTime):
        return datetime.fromisoformat(value)
    return bytes.fromhex(value) if isinstance(kind, LargeBinary) else value


def move_sequences_on(session: Session) -> None:
    """PostgreSQL does not notice rows that were inserted with their own numbers."""
    if session.get_bind().dialect.name == "postgresql":
        for table in Base.metadata.sorted_tables:
            if (column := table.autoincrement_column) is not None and isinstance(column.type, Integer):
                sequence = func.pg_get_serial_sequence(table.name, column.name)
                session.execute(select(func.setval(sequence, func.greatest(func.max(column), func.nextval(sequence)))))
