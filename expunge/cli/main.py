"""The `expunge` command. Each subcommand imports what it needs when it runs, so that help and `verify` start fast."""

import os
import sys

import typer

from expunge.cli import lists, log, models, offline, people, replay, requests, service, studies, tokens, upkeep
from expunge.cli.requirements import require_posix, require_service
from expunge.errors import ExpungeError

cli = typer.Typer(
    help="Erase people or classes from trained vision models, and prove it.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
CLIENT_COMMANDS = ("verify", "model", "request", "certificate", "person", "log")
OFFLINE_COMMANDS = ("predict", "export", "replay")


@cli.callback()
def check_installation(context: typer.Context) -> None:
    if context.invoked_subcommand not in CLIENT_COMMANDS:
        require_service()
        if context.invoked_subcommand not in OFFLINE_COMMANDS:
            require_posix()


for command in (service.demo, service.serve, service.worker, service.migrate):
    cli.command()(command)
for tool in (offline.verify, replay.replay, offline.predict, offline.export):
    cli.command()(tool)
for chore in (upkeep.doctor, upkeep.backup, upkeep.restore, upkeep.slurm):
    cli.command()(chore)
cli.command()(studies.study)
cli.add_typer(tokens.cli, name="token")
cli.add_typer(models.cli, name="model")
cli.add_typer(requests.cli, name="request")
cli.add_typer(lists.certificates, name="certificate")
cli.add_typer(people.cli, name="person")
cli.add_typer(log.cli, name="log")
cli.add_typer(upkeep.keys, name="key")
cli.add_typer(upkeep.backbones, name="backbone")


def main() -> None:
    # Nearly everything that the command writes is personal data or a key.
    os.umask(0o077)
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    # Otherwise SciPy's idle threads spin on the cores that torch needs next. It is 2 to this power of cycles.
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "16")
    try:
        cli(prog_name="expunge")
    except (ExpungeError, OSError) as error:
        sys.exit(str(error))
