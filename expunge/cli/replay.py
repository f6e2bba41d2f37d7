"""The `expunge replay` command."""

import signal
import sys
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from expunge.cli.offline import use_engine
from expunge.cli.output import print_json
from expunge.cli.requirements import AsJson
from expunge.errors import ExpungeError

if TYPE_CHECKING:
    from worker.replay import ReplayReport

# 1 is any error or refusal, and 2 a usage error.
EXIT_STATUSES = {"identical": 0, "different": 3, "no_verdict": 4}
SUMMARIES = {
    "identical": "IDENTICAL: a new build of this data has the bytes of {}.",
    "different": "DIFFERENT: the recorded environment and the data match, but a new build differs from {}.",
    "no_verdict": "NO VERDICT on {}: the environment or the inputs differ, so this is no evidence against it.",
}
MAX_TENSORS_LISTED = 5


def replay(
    bundle: Annotated[Path, typer.Argument(exists=True, dir_okay=False)],
    *,
    weights: Annotated[Path, typer.Option(exists=True, dir_okay=False, help="Certified or later weights.")],
    data: Annotated[Path, typer.Option(exists=True, help="The remaining data: a directory or a manifest.")],
    key: Annotated[
        Path | None, typer.Option(exists=True, dir_okay=False, help="The service's public key, to verify the bundle.")
    ] = None,
    strangers: Annotated[
        str | None, typer.Option(help="The remaining strangers, if --data does not mark them: a path or a count.")
    ] = None,
    stranger_id: Annotated[
        list[str] | None, typer.Option(help="An ID in --data that is a stranger. Repeatable.")
    ] = None,
    backbone: Annotated[
        Path | None, typer.Option(exists=True, dir_okay=False, help="The weights that the model started from.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Build a certified model again from the remaining data, offline, and compare the weights.

    Exits with 0 if they are identical, 3 if they differ in the same environment, and 4 if there is no verdict.
    """
    from expunge.verification.bundles import verify
    from expunge.verification.provenance import read_version_record

    selected_strangers = _parse_strangers(strangers, stranger_id or [])
    record = read_version_record(bundle, weights)
    if key:
        verify(bundle, key, weights=weights)
    # SystemExit unwinds the stack, which deletes the temporary directory with its cached photos.
    for name in ("SIGTERM", "SIGHUP"):
        if hasattr(signal, name) and signal.getsignal(getattr(signal, name)) != signal.SIG_IGN:
            signal.signal(getattr(signal, name), lambda number, _frame: sys.exit(128 + number))
    stages = set[str]()

    def print_stage(stage: str, _done: int, _total: int) -> None:
        if stage not in stages:
            stages.add(stage)
            typer.echo(f"{stage.capitalize()}...", err=True)

    with use_engine():
        from worker.replay import replay_version

        report = replay_version(
            record,
            weights=weights,
            data=data.resolve(),
            strangers=selected_strangers,
            backbone_file=backbone,
            progress=print_stage,
        )
    if as_json:
        certified = record.model_dump(include={"model", "version", "weights_sha256"})
        print_json(certified | {"signatures_verified": key is not None} | asdict(report))
    else:
        typer.echo(SUMMARIES[report.outcome].format(f"model {record.model}, version {record.version}"))
        typer.echo(f"Published: {record.weights_sha256}\nRebuilt:   {report.rebuilt_sha256 or 'nothing was built'}")
        _print_differences(report)
        if key is None:
            typer.echo("The bundle's signatures were not checked. Give --key to check them.")
    raise typer.Exit(EXIT_STATUSES[report.outcome])


def _parse_strangers(strangers: str | None, stranger_ids: list[str]) -> Path | int | list[str]:
    if strangers is None:
        return stranger_ids
    if stranger_ids:
        raise ExpungeError("Give either --strangers or --stranger-id, not both.")
    return int(strangers) if strangers.isdecimal() else Path(strangers).resolve()


def _print_differences(report: ReplayReport) -> None:
    sections = {"Inputs": report.input_differences, "Environment": report.environment_differences}
    if difference := report.weights_difference:
        sections["Weights"] = [
            f"{len(difference.tensors)} of {difference.tensor_count} tensors differ",
            *(
                f"{tensor.name}: missing from one file, or of another shape"
                if tensor.max_absolute is None
                else f"{tensor.name}: by at most {tensor.max_absolute:.3g}, relative L2 norm {tensor.relative_norm:.3g}"
                for tensor in difference.tensors[:MAX_TENSORS_LISTED]
            ),
            *(f"the card's {name} differs" for name in difference.card_fields),
        ]
    for heading, lines in sections.items():
        if lines:
            typer.echo("\n  - ".join([f"{heading}:", *lines]))
