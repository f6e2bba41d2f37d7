"""`expunge model`."""

import json
from pathlib import Path
from typing import Annotated, Any

import typer

from expunge.cli.output import print_json
from expunge.cli.requirements import AsJson, connect, remote_group
from expunge.errors import ExpungeError
from expunge.schemas.enums import Level

cli = remote_group("Add and list models, and fetch their weights.")

Yes = Annotated[bool, typer.Option("--yes", help="Do not ask.")]


@cli.command()
def add(
    context: typer.Context,
    name: str,
    data: Annotated[str | None, typer.Option(help="A folder or manifest under the service's data root.")] = None,
    task: Annotated[str | None, typer.Option(help="identity (the default), attribute or class.")] = None,
    target: Annotated[
        list[str] | None, typer.Option(help="A column that an attribute model predicts. Repeat it for several.")
    ] = None,
    false_accept_rate: Annotated[
        float | None, typer.Option(help="The share of strangers' photos that may be given a name (0.05).")
    ] = None,
    recipe: Annotated[
        str | None, typer.Option(help="exact, hybrid, sharded or finetune. The default depends on the task.")
    ] = None,
    shards: Annotated[int | None, typer.Option(help="How many a sharded model has (8).")] = None,
    image_size: int | None = None,
    epochs: int | None = None,
    backbone: Annotated[
        str | None, typer.Option(help="A timm model, torchvision/NAME, hf/NAME, or a weights or .onnx file.")
    ] = None,
    never_saw_subjects: Annotated[
        bool, typer.Option("--backbone-never-saw-subjects", help="Declare that, of a file that training starts from.")
    ] = False,
    weights: Annotated[str | None, typer.Option(help="A checkpoint to import, under the data root.")] = None,
    initial_weights: Annotated[str | None, typer.Option(help="What an import's retraining starts from.")] = None,
    trainer: Annotated[str | None, typer.Option(help="An installed plug-in that retrains an import.")] = None,
    trainer_never_saw_subjects: Annotated[
        bool,
        typer.Option("--trainer-never-saw-subjects", help="Declare that, and that it reads only what it is given."),
    ] = False,
    labels: Annotated[
        Path | None, typer.Option(exists=True, dir_okay=False, help="Its labels in order: one a line, or as .json.")
    ] = None,
    strangers: Annotated[str | None, typer.Option(help="Other people's photos, under the data root.")] = None,
    population: str | None = None,
    min_level: Level | None = None,
    options: Annotated[str, typer.Option(help="Any other fields of POST /v1/models, as JSON.")] = "{}",
    wait: bool = True,
    as_json: AsJson = False,
) -> None:
    """Train or import a model."""
    fields = {
        "task": task,
        "targets": target,
        "false_accept_rate": false_accept_rate,
        "recipe": recipe,
        "shards": shards,
        "image_size": image_size,
        "epochs": epochs,
        "backbone": backbone,
        "backbone_never_saw_subjects": never_saw_subjects or None,
        "weights": weights,
        "initial_weights": initial_weights,
        "trainer": trainer,
        "trainer_never_saw_subjects": trainer_never_saw_subjects or None,
        "labels": labels and _read_labels(labels),
        "strangers": strangers,
        "population": population,
        "policy": min_level and {"min_level": min_level},
    }
    given = {field: value for field, value in fields.items() if value is not None}
    connect(context).add_model(name, data=data, **given | _parse(options, "--options", dict))
    show(context, name, wait=wait, as_json=as_json)


@cli.command("list")
def list_models(context: typer.Context, as_json: AsJson = False) -> None:
    """List the models: name, status, task, recipe, population, version, and anything that is wrong."""
    models = sorted(connect(context).models(), key=lambda model: model.name)
    if as_json:
        print_json(models)
        return
    for each in models:
        version, fault = f"version {each.version}" if each.version else "no version", (each.error or "").split()
        fields = (each.name, each.state, each.task, each.recipe, each.population, version, " ".join(fault))
        typer.echo("\t".join(fields).rstrip())
    if not models:
        typer.echo("There are no models. `expunge model add` makes one.", err=True)


@cli.command()
def show(context: typer.Context, name: str, wait: bool = False, as_json: AsJson = False) -> None:
    """Show a model. Exits with 1 if it, or its last change, failed."""
    from expunge import display

    client = connect(context)
    with display.progress_bar() as watch:
        model = client.wait_for_model(name, watch) if wait else client.model(name)
    if as_json:
        print_json(model)
    else:
        display.show_model(model)
    raise typer.Exit(int(model.error is not None))


@cli.command()
def convert(
    context: typer.Context,
    name: str,
    recipe: Annotated[str | None, typer.Option(help="exact (the default), hybrid or sharded.")] = None,
    yes: Yes = False,
) -> None:
    """Move a finetune model to a recipe that erases in seconds, after showing both accuracies and costs."""
    from expunge import display

    client = connect(context)
    for confirm in (False, True):
        client.convert(name, recipe=recipe, confirm=confirm)
        with display.progress_bar() as watch:
            model = client.wait_for_model(name, watch)
        if model.error or model.conversion is None:
            raise ExpungeError(model.error or f"The model is {model.status}, and was not converted.")
        if not confirm:
            display.show_conversion(model.conversion)
            if not yes:
                typer.confirm("Replace the model, and destroy its finetune weights?", abort=True)
    show(context, name)


@cli.command()
def enrol(
    context: typer.Context,
    name: str,
    data: Annotated[str, typer.Option(help="The new people's folder or manifest, under the data root.")],
    replace_import: Annotated[
        bool, typer.Option("--replace-import", help="Let a retraining replace an import.")
    ] = False,
) -> None:
    """Add people to a model."""
    connect(context).enrol(name, data=data, replace_import=replace_import)
    show(context, name, wait=True)


@cli.command()
def cancel(context: typer.Context, name: str) -> None:
    """End a build, an enrolment or a conversion that is under way."""
    model = connect(context).cancel_change(name)
    typer.echo(f"{model.error} The model is {model.status}.")


@cli.command()
def retire(context: typer.Context, name: str, yes: Yes = False) -> None:
    """Destroy every version of a model, as an admin."""
    if not yes:
        typer.confirm(f"Destroy {name} for good?", abort=True)
    connect(context).retire(name)
    show(context, name)


@cli.command()
def holders(context: typer.Context, name: str, as_json: AsJson = False) -> None:
    """List who has downloaded the weights, and who must replace their copy."""
    found = connect(context).holders(name)
    if as_json:
        print_json(found)
        return
    for holder in found:
        state = "must replace" if holder.must_replace else "clean"
        typer.echo(f"{holder.name or holder.token_id}\tversion {holder.version}\t{state}")


@cli.command("weights")
def fetch_weights(context: typer.Context, name: str, output: Annotated[Path, typer.Option("--output", "-o")]) -> None:
    """Download the current version."""
    connect(context).download_weights(name, output)


def _read_labels(path: Path) -> Any:
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise ExpungeError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error
    if path.suffix.lower() == ".json":
        return _parse(text, str(path), dict if text.lstrip().startswith("{") else list)
    return [line for line in text.splitlines() if line.strip()]


def _parse(text: str, source: str, kind: type) -> Any:
    try:
        value = json.loads(text)
    except json.JSONDecodeError as error:
        raise ExpungeError(f"{source} is not valid JSON: {error}.") from error
    if not isinstance(value, kind):
        raise ExpungeError(f"{source} must be a JSON {'list' if kind is list else 'object'}.")
    return value
