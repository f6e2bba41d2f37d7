"""Commands that need no service."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Literal

import typer

from expunge.cli.output import print_json
from expunge.cli.requirements import AsJson, require_service, require_worker_extra
from expunge.errors import ExpungeError, NotVerifiedError


def verify(
    bundle: Annotated[Path, typer.Argument(exists=True, dir_okay=False)],
    key: Annotated[Path, typer.Option(exists=True, dir_okay=False, help="The service's public key.")],
    weights: Annotated[
        Path | None, typer.Option(exists=True, dir_okay=False, help="Certified or later weights.")
    ] = None,
    export: Annotated[
        Path | None, typer.Option(exists=True, dir_okay=False, help="A file that was exported from those weights.")
    ] = None,
    subject: Annotated[str | None, typer.Option(help="An ID, or a photo's name, that it must be about.")] = None,
    salt: Annotated[str | None, typer.Option(help="That subject's salt.")] = None,
    as_json: AsJson = False,
) -> None:
    """Check a certificate offline. Exits with 0 only if all that it was given holds."""
    from expunge.verification import bundles

    if (subject is None) != (salt is None):
        raise ExpungeError("Give --subject and --salt together. The salt is in the answer that accepted the request.")
    if export and not weights:
        raise ExpungeError("Give --weights with --export. The certificate is about the weights that were exported.")
    person = None if subject is None or salt is None else (subject, salt)
    report = bundles.verify(bundle, key, weights=weights, subject=person)
    if export and weights:
        report.checked.append(_check_export(weights, export))
    if as_json:
        print_json({"verified": True, **vars(report)})
        return
    certificate, model = report.certificate, report.certificate["model"]
    typer.echo(f"VERIFIED: level {certificate['level']}, model {model['name']}, version {model['version']}")
    typer.echo(f"Issued {certificate['issued_at']}. Subjects: {len(certificate['subjects'])}. {certificate['claim']}")
    for heading, lines in (
        ("Checked", report.checked),
        ("Not checked", report.not_checked),
        ("The audit did not test", certificate["not_tested"]),
        ("The service did not purge", certificate["not_purged"]),
    ):
        typer.echo("\n  - ".join([f"{heading}:", *lines]))


def _check_export(weights: Path, export: Path) -> str:
    require_service()
    with use_engine():
        from worker.engine.models.exporting import is_export_of

        if not is_export_of(weights, export):
            raise NotVerifiedError(
                f"'{export.name}' is not an export of these weights. An ONNX file is checked by exporting them again, "
                "which needs the same releases of the libraries that its metadata lists."
            )
    return "The export is what those weights give, and has not been changed."


@contextmanager
def use_engine() -> Iterator[None]:
    """Require the worker extra, and convert the engine's `InputError` to `ExpungeError`."""
    require_worker_extra()
    from worker.engine.errors import InputError

    try:
        yield
    except InputError as error:
        raise ExpungeError(str(error)) from error


def export(
    weights: Annotated[Path, typer.Option(exists=True, dir_okay=False, help="A file from `expunge model weights`.")],
    output: Annotated[Path, typer.Option("--output", "-o", dir_okay=False)],
    form: Annotated[
        Literal["onnx", "original"], typer.Option("--format", help="`original` is an import's own state dict.")
    ] = "onnx",
) -> None:
    """Write a model in a form that runs without Expunge."""
    if output.exists() and output.samefile(weights):
        raise ExpungeError("The output would replace the weights, which `verify` needs. Give another name.")
    if not output.parent.is_dir():
        raise ExpungeError(f"There is no folder '{output.parent}'. Make it, or give another output.")
    with use_engine():
        from worker.engine.models import exporting

        if form == "onnx":
            exporting.export_onnx(weights, output)
            typer.echo(f"Wrote {output}.")
        else:
            typer.echo(f"Wrote {output}, and the labels of its rows to {exporting.export_original(weights, output)}.")


def predict(
    images: list[Path],
    weights: Annotated[Path, typer.Option(exists=True, dir_okay=False, help="A file from `expunge model weights`.")],
    as_json: AsJson = False,
) -> None:
    """Say who or what is in each image, or in each row of a Parquet file of embeddings."""
    with use_engine():
        from worker.engine.models import predicting
        from worker.engine.models.weights import load_network

        predictions = predicting.predict(load_network(weights), images)
    if as_json:
        typer.echo(json.dumps(predictions, indent=2))
    else:
        for each in predictions:
            label = f"(unknown; closest is {each['closest']})" if each["label"] is None else each["label"]
            typer.echo(f"{each['image']}\t{label}\t{each['confidence']:.3f}")
