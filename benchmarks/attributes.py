"""Attribute models and embeddings through the API, each on a small and a large input. It gives CPU seconds.

    python -m benchmarks.attributes omniglot/writers.csv lfw-embeddings.parquet

Each erased model must have the bytes of a new one that is built without the same people.
"""

import argparse
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from tests.harness import Harness

SUBJECTS = 5


def made_up_embeddings(people, each=8, width=512):
    rng, owners = np.random.default_rng(0), np.repeat(np.arange(people), each)
    # Kept small, since Linux counts a parent's peak memory in that of each process that it starts.
    vectors = rng.standard_normal((people, width), np.float32)[owners]
    vectors += rng.standard_normal(vectors.shape, np.float32)
    return pd.DataFrame({"identity_id": np.strings.zfill(owners.astype(str), 5), "embedding": list(vectors)})


def measure(title, rows, root, **options):
    people = rows["identity_id"].unique()[:SUBJECTS].tolist()
    with tempfile.TemporaryDirectory() as home, tempfile.TemporaryDirectory(dir=root) as tables:
        service = Harness(Path(home))
        service.settings.data_root = root
        rows.to_parquet(f"{tables}/all.parquet")
        rows[~rows["identity_id"].isin(people)].to_parquet(f"{tables}/rest.parquet")
        add = partial(service.add, **{"grids": None, **options})
        started = time.process_time()
        model = add("model", f"{Path(tables).name}/all.parquet")
        built = time.process_time()
        service.erase(*people)
        erased = time.process_time()
        same = add("fresh", f"{Path(tables).name}/rest.parquet")["sha256"] == service.model()["sha256"]
    accuracy = model["target_accuracy"] or model["accuracy"]
    print(f"{title}, {len(rows):,} rows: build {built - started:.1f} s, erase {erased - built:.1f} s; {accuracy}")
    if not same:
        raise SystemExit("The erased model is not what a new one would be.")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("writers", type=Path)
    parser.add_argument("embeddings", type=Path)
    options = parser.parse_args()
    root, writers = options.writers.resolve().parent, pd.read_csv(options.writers)
    writers["image_path"] = "../" + writers["image_path"]
    measure("Embeddings", pd.read_parquet(options.embeddings), root)
    measure("Made-up embeddings", made_up_embeddings(5000), root)
    few = writers[writers["label"].isin(writers["label"].unique()[:3])]
    for title, rows in (("Three alphabets", few), ("All alphabets", writers)):
        measure(title, rows, root, task="attribute", recipe="exact", targets=["label", "character"], image_size=48)


if __name__ == "__main__":
    main()
