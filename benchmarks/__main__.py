"""`make bench`. Each part runs in a process of its own, so that its peak memory is its own."""

import multiprocessing
import tempfile
from pathlib import Path
from typing import Annotated

import typer

from benchmarks.measuring import Data, run_part
from expunge.demo.faces import draw_people

QUICK = ("erasure", "methods", "adaptation", "intake", "ledger_size", "search")
SLOW = ("scale", "sfhq_size", "own_models", "near_duplicates")


def main(
    parts: Annotated[list[str] | None, typer.Argument(help=f"Of {', '.join(QUICK + SLOW)}.")] = None,
    manifest: Annotated[Path | None, typer.Option(help="Without one, 750 people are drawn.")] = None,
    size: int = 64,
    full: bool = False,
    peers: Annotated[Path | None, typer.Option(help="The Python of their environment: see peers.py.")] = None,
):
    parts, failed = parts or QUICK + SLOW * full, False
    with tempfile.TemporaryDirectory() as folder:
        if manifest is None and {"erasure", "methods", "adaptation", "own_models"} & {*parts}:
            draw_people(Path(folder, "faces"), people=750, strangers=150, photos=20)
        data = Data((manifest or Path(folder, "faces/dataset.csv")).resolve())
        for part in parts:
            print(f"== {part}", flush=True)
            options = {"size": size, "full": full, "peers": peers and peers.absolute()}
            process = multiprocessing.get_context("spawn").Process(target=run_part, args=(part, data, options))
            process.start()
            process.join()
            failed |= bool(process.exitcode)
    raise typer.Exit(failed)


if __name__ == "__main__":
    typer.run(main)
