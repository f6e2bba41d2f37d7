"""The job that makes a model whole again, after erasures have dropped some of its experts."""

from app.jobs.leases import Lease
from app.jobs.outcomes import publish_healed
from app.models.tables import Version as Published
from expunge.schemas.enums import Level
from worker.engine.environment import get_environment
from worker.engine.progress import Progress
from worker.engine.versions.healing import heal
from worker.jobs.versions import finish_version, open_version


def heal_model(lease: Lease, parent: Published, progress: Progress) -> None:
    previous = open_version(lease, parent)
    version, accuracy = heal(previous, lease.folder, progress)
    facts = {"erasure": {"method": "heal", **get_environment()}}
    publish_healed(
        lease, finish_version(lease, previous, version, accuracy, cause="heal", level=Level.EXACT, facts=facts)
    )
