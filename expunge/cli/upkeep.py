"""Commands that look after an installation. They work on the ledger itself, so they need no token."""

import time
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from expunge.cli.output import print_json
from expunge.cli.requirements import AsJson, has_worker_extra, open_service, read_settings, require_worker_extra
from expunge.errors import ExpungeError
from expunge.files import share_tree
from expunge.schemas.enums import DEFAULT_BACKBONE

if TYPE_CHECKING:
    from app.service import Service

keys = typer.Typer(help="Rotate the signing key.", no_args_is_help=True)
backbones = typer.Typer(help="Put public weights in the store, for workers without internet.", no_args_is_help=True)


def doctor(
    worker: Annotated[bool, typer.Option("--worker", help="On a worker's host: no signing key, but torch.")] = False,
    as_json: AsJson = False,
) -> None:
    """Check every part of the installation. Exits with 1 if any has failed."""
    from app.monitoring.doctor import Check, examine

    settings = read_settings()
    checks = list(examine(settings, on_worker=worker))
    if worker or not settings.broker_url:
        checks.append(Check("torch", *_torch()))
    if as_json:
        print_json(checks)
    else:
        for check in checks:
            typer.echo(f"{check.verdict:<8}{check.part:<13}{check.detail}")
    raise typer.Exit(int(any(check.verdict == "FAILED" for check in checks)))


def _torch() -> tuple[Literal["ok", "FAILED"], str]:
    if not has_worker_extra():
        return "FAILED", "It is not installed, so no job can run here."
    from worker.engine.gpu_check import check_device

    try:
        hardware = check_device()
    except ExpungeError as error:
        return "FAILED", str(error)
    return "ok", ", ".join(f"{name} {value}" for name, value in hardware.items())


def backup(folder: Path) -> None:
    """Copy the ledger, the store and the keys into a new folder. The service can go on running."""
    from app.recovery.backup import back_up

    back_up(open_service(), folder)
    typer.echo(f"The backup is in {folder}. It holds keys and personal data, which erasures do not reach.")


def restore(
    folder: Annotated[Path, typer.Argument(exists=True, file_okay=False)],
    ledger: Annotated[bool, typer.Option(help="Restore the ledger.")] = True,
    store: Annotated[bool, typer.Option(help="Restore the store.")] = True,
    skip_damage: Annotated[
        bool, typer.Option("--skip-damage", help="Pass over damaged lines of the journal, and lose what they held.")
    ] = False,
) -> None:
    """Restore a backup, and replay the journal over it. Stop the API and the workers first."""
    from app.auth import actions
    from app.certificates.signing import Signer
    from app.recovery import backup as backups

    settings = read_settings()
    if not any(settings.journal.glob("*")):
        raise ExpungeError(
            f"There is no journal in {settings.journal}, so whoever was erased since the backup would come back. "
            f"Mount it, or correct EXPUNGE_JOURNAL. If it is lost, run: mkdir -p {settings.journal}/lost"
        )
    replayed = backups.restore(settings, folder, ledger=ledger, store=store, skip_damage=skip_damage)
    service = open_service()
    actions.record_alone(service.ledger, None, "backup.restore")
    typer.echo(f"Restored. Changes replayed from the journal: {replayed:,}.")
    Signer.open(service)
    typer.echo("Start the API and the workers.")


def _change_key(change: Callable[[Service], str]) -> None:
    from app.recovery.replay import catch_up

    service = open_service()
    service.journal.open()
    catch_up(service)
    typer.echo(change(service), nl=False)
    typer.echo("Make a new backup, and copy the key file to any API host that has its own.", err=True)


@keys.command()
def rotate() -> None:
    """Replace the signing key, and print the new public one. Earlier certificates still verify."""
    from app.certificates.rotation import rotate_key

    _change_key(rotate_key)


@keys.command()
def replace_lost() -> None:
    """Go on without a signing key that is in no backup, and print the new public one, which auditors then need."""
    from app.certificates.rotation import replace_lost_key

    _change_key(replace_lost_key)


@backbones.command()
def fetch(name: Annotated[str, typer.Argument()] = DEFAULT_BACKBONE) -> None:
    """Download a backbone's public weights into the store."""
    require_worker_extra()
    from worker.engine.errors import InputError
    from worker.engine.models.backbones import fetch_into_store

    try:
        folder = open_service().store.backbones
        typer.echo(fetch_into_store(name, folder))
        share_tree(folder)
    except InputError as error:
        raise ExpungeError(str(error)) from error


def slurm(
    sbatch_arguments: Annotated[list[str], typer.Argument(help="The batch script, after any options for sbatch.")],
    max_workers: Annotated[int, typer.Option(min=1)] = 1,
    job_name: Annotated[str, typer.Option(help="Your jobs of this name are counted.")] = "expunge-worker",
    every: Annotated[float, typer.Option(min=1, help="Seconds between looks.")] = 15,
    once: Annotated[bool, typer.Option("--once", help="Look once, as from cron.")] = False,
) -> None:
    """Keep up to N worker jobs submitted to Slurm while work is waiting."""
    import logging
    from urllib.parse import quote

    from sqlalchemy.exc import DBAPIError

    from app.core import logs
    from app.jobs.service import UNCLAIMED_JOBS, open_jobs
    from expunge.cli.submitting import top_up

    logs.configure()
    service = open_service()
    memory_file = service.settings.home / f"slurm-{quote(job_name, safe='')}.json"

    def look(said: str | None) -> str | None:
        with service.ledger.read() as session:
            wanted, unclaimed = min(open_jobs(session), max_workers), session.scalars(UNCLAIMED_JOBS).all()
        pause = top_up(wanted, unclaimed, job_name, sbatch_arguments, memory_file)
        if pause and once:
            raise ExpungeError(pause)
        if pause and pause != said:
            logging.getLogger("expunge").error("%s", pause)
        return pause

    # A first look that fails is a mistake in the set-up. A later one is an outage, and passes.
    pause = look(None)
    while not once:
        time.sleep(every)
        try:
            pause = look(pause)
        except (ExpungeError, DBAPIError) as error:
            logging.getLogger("expunge").error("Will try again after: %s", error)
