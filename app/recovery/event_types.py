"""Declares every event type in the journal, so that a replay does not depend on which modules a process imported."""

from app.auth.tables import Action, SignIn, Token
from app.certificates.tables import Certificate, Handover
from app.core.events import JournaledFunction, depth
from app.core.tables import KeyFingerprint
from app.integrations.opendsr.tables import DsrRequest
from app.integrations.webhooks.tables import Delivery, Webhook
from app.jobs.tables import Job
from app.models.tables import Download, Model, Version
from app.requests.tables import Attempt, Request, Subject
from app.subjects import near_matches, photos
from app.subjects.tables import Consent, ErasedPhoto, Member
from app.transparency.tables import LogEntry, LogHead, LogNode

_FUNCTIONS: tuple[JournaledFunction[...], ...] = (
    photos.meet,
    photos.inherit,
    photos.publish,
    photos.remove,
    photos.purge_pending,
    near_matches.add_folded_ids,
    near_matches.purge,
)
FUNCTION_EVENTS = {(function.name, function.version): function for function in _FUNCTIONS}
"""The `@journaled` functions, by event name and version."""

_JOURNALED = (
    *(KeyFingerprint, Token, Action, SignIn, Model, Version, Download, Job, Member, ErasedPhoto, Consent, Request),
    *(Subject, Attempt, Certificate, Handover, LogEntry, LogNode, LogHead, Webhook, Delivery, DsrRequest),
)
RECORD_TYPES = {kind.__tablename__: kind for kind in sorted(_JOURNALED, key=lambda kind: depth(kind.__table__))}
"""The tables whose rows the journal's events save or delete. Each comes after those that it refers to."""
