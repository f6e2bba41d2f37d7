"""Finds held IDs that differ from a given one only by letter case or leading zeros."""

import re
import unicodedata
from collections.abc import Collection, Iterable, Sequence

from sqlalchemy import delete, exists, select
from sqlalchemy.orm import Session

from app.core.database import in_chunks
from app.core.events import journaled, upsert
from app.core.id_key import IdKey
from app.models.tables import Model
from app.subjects.membership import holdings
from app.subjects.tables import FoldedId, Member

MAX_PADDING = 12


def fold(identity: str) -> str:
    return re.sub(r"(?<!\d)0+(?=\d)", "", unicodedata.normalize("NFKC", identity).casefold())


def _folded(id_key: IdKey, population: str, identity: str) -> str:
    return id_key.hash("folded", population, fold(identity))[:32]


def record(session: Session, id_key: IdKey, model: Model, identities: Iterable[str]) -> None:
    rows = [(_folded(id_key, model.population, each), id_key.subject(model.population, each)) for each in identities]
    if rows:
        add_folded_ids(session, model_id=model.id, rows=sorted(rows))


@journaled("folded_ids.met", version=1)
def add_folded_ids(session: Session, *, model_id: str, rows: Sequence[tuple[str, str]]) -> None:
    values = [{"folded": folded, "subject": subject, "model_id": model_id} for folded, subject in rows]
    session.connection().execute(upsert(session, FoldedId).on_conflict_do_nothing(), values)


@journaled("folded_ids.purged", version=1)
def purge(session: Session, *, model_id: str) -> None:
    """Forgets the IDs that were only in work which has ended, since its data may have been a mistake."""
    published = exists().where(Member.subject == FoldedId.subject, Member.model_id == model_id)
    session.connection().execute(delete(FoldedId).where(FoldedId.model_id == model_id, ~published))


def among(
    session: Session, id_key: IdKey, models: Sequence[Model], identities: Collection[str], *, some_unread: bool
) -> list[str]:
    """Those with a near match in one of these models, which are of one population and take one kind of request.

    A model of ledger 0001 has no folded IDs until a worker has read it. Meanwhile, the usual spellings are tried.
    """
    population = models[0].population
    folded = {identity: _folded(id_key, population, identity) for identity in identities}
    subjects: dict[str, set[str]] = {each: set() for each in folded.values()}
    for some in in_chunks(subjects):
        for key, subject in session.execute(select(FoldedId.folded, FoldedId.subject).where(FoldedId.folded.in_(some))):
            subjects[key].add(subject)
    for identity in identities if some_unread else ():
        subjects[folded[identity]] |= {id_key.subject(population, each) for each in _spellings(identity)}
    found = holdings(session, set().union(*subjects.values()), models[0].request_task)
    held = {
        subject
        for model in models
        for subject, holding in found[model.id].items()
        if holding.held or (holding.listed and model.is_taking_in and not holding.ever_held)
    }
    return [identity for identity, key in folded.items() if subjects[key] & held]


def _spellings(identity: str) -> set[str]:
    plain = fold(identity)
    padded = {identity, *(_padded(plain, width) for width in range(MAX_PADDING + 1))}
    return {case(each) for each in padded for case in (str, str.lower, str.upper, str.title, str.capitalize)}


def _padded(text: str, width: int) -> str:
    return re.sub(r"\d+", lambda number: number[0].zfill(width), text)
