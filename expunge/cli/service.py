"""Commands that run the service or work on its ledger."""

import logging
from pathlib import Path
from typing import Annotated, Literal

import typer

from expunge.cli.requirements import INSTALL_WORKER, has_worker_extra, read_settings, require_worker_extra
from expunge.errors import ExpungeError

log = logging.getLogger("expunge")


def serve(
    port: Annotated[int, typer.Option(min=1, max=65535)] = 8000,
    host: Annotated[str, typer.Option(help="Beyond loopback, put a TLS proxy in front.")] = "127.0.0.1",
) -> None:
    """Run the API and the console. With no broker set, run the jobs too."""
    import uvicorn

    from app.core import logs
    from app.dispatcher import Notifier
    from app.jobs.broker import BrokerNotifier
    from app.main import create_api
    from app.service import Service
    from expunge.cli.embedded import EmbeddedNotifier

    logs.configure()
    settings = read_settings()
    if "public_url" not in settings.model_fields_set:
        settings.public_url = f"http://localhost:{port}"
    service = Service.open(settings)
    notifier: Notifier
    if settings.broker_url:
        notifier = BrokerNotifier(settings.broker_url)
    elif has_worker_extra():
        notifier = EmbeddedNotifier(service, settings.embedded_workers)
    else:
        log.warning(
            "There is no broker and no torch, so jobs will wait. Set EXPUNGE_BROKER_URL, or: %s", INSTALL_WORKER
        )
        notifier = EmbeddedNotifier(service, 0)
    log.info("Paths in calls are relative to %s", settings.data_root)
    uvicorn.run(create_api(service, notifier), host=host, port=port, access_log=False, log_config=None)


def worker(
    idle_seconds: Annotated[float | None, typer.Option(min=0, help="Leave after this long without work.")] = None,
    alive_file: Annotated[Path | None, typer.Option(help="Touched at each report to the ledger.")] = None,
    requeue: Annotated[
        bool, typer.Option("--requeue", help="Under Slurm: requeue after the time-limit signal.")
    ] = False,
) -> None:
    """Run a Celery worker. Start one for each GPU."""
    require_worker_extra()
    settings = read_settings()
    if not settings.broker_url:
        raise ExpungeError("Set EXPUNGE_BROKER_URL. Without a broker, `expunge serve` runs the jobs itself.")
    from app.core import logs
    from app.service import Service
    from expunge.cli.slurm import requeue_this_job
    from worker.distributed import DistributedWorker

    logs.configure()
    distributed = DistributedWorker(Service.open(settings), idle_seconds)
    distributed.run(alive_file)
    if requeue and not distributed.left_idle:
        requeue_this_job()


def migrate() -> None:
    """Bring the ledger to this release's schema."""
    from app.core.schema import open_ledger

    open_ledger(read_settings().database_url, upgrade=True)
    typer.echo("The ledger is up to date.")


def demo(
    part: Annotated[Literal["all", "people", "classes"], typer.Argument()] = "all",
    keep: Annotated[Path | None, typer.Option(help="A new folder in which to leave the demo's files.")] = None,
) -> None:
    """Erase synthetic people from a model of each recipe, and a class from another, through the real API."""
    require_worker_extra()
    from expunge.demo.story import run_demo

    run_demo(keep, people=part != "classes", classes=part != "people")
