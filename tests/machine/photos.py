"""Tiny photos and a tiny backbone, and ways to tell which photos went into a weights file."""

import shutil
import tempfile
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import timm
import torch
from PIL import Image
from safetensors.torch import save_file

from expunge.schemas.inputs import FALSE_ACCEPT_RATE
from worker.engine.data.embeddings import digest_of
from worker.engine.data.images import Preprocessing, decode
from worker.engine.progress import unwatched
from worker.engine.recipes.base import RECIPES
from worker.engine.versions.building import Blueprint, build

PEOPLE = tuple(f"person-{letter}" for letter in "abcdef")
SHOTS, SHARDS = 6, 2
BACKBONE = {"backbone": "tiny.safetensors", "architecture": "test_resnet", "backbone_never_saw_subjects": True}
MODEL = BACKBONE | {"image_size": 32, "grids": {"layer1": 1}, "epochs": 1}
HYBRID_GRIDS = (("layer2", 1),)
HALF = (0.5, 0.5, 0.5)


@cache
def _library():
    """The folder with the backbone and each photo, named by its digest, and everybody's digests."""
    folder, rng, digests = tempfile.TemporaryDirectory(), np.random.default_rng(0), {}
    root = Path(folder.name).resolve()
    with torch.random.fork_rng():
        torch.manual_seed(0)
        save_file(timm.create_model("test_resnet", num_classes=0).state_dict(), root / BACKBONE["backbone"])
    for person in PEOPLE:
        blocks = rng.integers(40, 215, (4, 4, 3))
        for _ in range(SHOTS):
            Image.fromarray((blocks + rng.integers(-20, 20, blocks.shape)).astype(np.uint8)).save(root / "new.png")
            digest = decode(root / "new.png", Preprocessing(size=32), name="").digest
            (root / "new.png").rename(root / digest)
            digests.setdefault(person, []).append(digest)
    return folder, root, digests


def photo(person, shot, kind="identity"):
    digest = _library()[2][person][shot]
    return digest_of(_embedding(digest)) if kind == "embedding" else digest


def _embedding(digest):
    return np.asarray(Image.open(_library()[1] / digest), np.float32).flatten()


@cache
def _embeddings():
    made = (_embedding(digest) for digests in _library()[2].values() for digest in digests)
    return {digest_of(each): each for each in made}


def options(kind):
    if kind == "embedding":
        return {"recipe": "exact"}
    return MODEL | {"task": kind, "preprocessing": {"mean": HALF, "std": HALF}}


def write(root, name, filed, kind="identity"):
    """The data for a model of this kind, from pairs of an identity and a digest."""
    library, rows = _library()[1], pd.DataFrame(sorted(filed), columns=["identity_id", "digest"])
    (root / name).mkdir()
    if kind == "embedding":
        rows.assign(photo_id=rows["digest"], embedding=[*map(_embeddings().get, rows["digest"])]).to_parquet(
            root / name / "dataset.parquet"
        )
        return
    rows["image_path"] = rows["identity_id"] + "/" + rows["digest"].str[:12] + ".png"
    for digest, path in rows[["digest", "image_path"]].to_numpy():
        (root / name / path).parent.mkdir(exist_ok=True)
        shutil.copy(library / digest, root / name / path)
    if kind == "attribute":
        rows.assign(label=[int(each, 16) % 3 for each in rows["digest"]]).to_csv(root / name / "dataset.csv")
    shutil.copy(library / BACKBONE["backbone"], root)


def names_of(root, digest):
    """All that a request can call it by."""
    files = sorted(root.glob(f"data-*/*/{digest[:12]}.png"))
    return [str(file.relative_to(root)) for file in files] or [digest]


@cache
def exact_sha256(filed, grids, kind, recipe):
    """Of a model with closed-form heads that the engine makes of these photos, with no service and no history."""
    with tempfile.TemporaryDirectory() as folder:
        root = Path(folder).resolve()
        write(root, "data", filed, kind)
        task = {"targets": ("label",)} if kind == "attribute" else {"false_accept_rate": FALSE_ACCEPT_RATE}
        plan = Blueprint(root=root, data=root / "data", **task)
        if kind != "embedding":
            backbone = {"backbone": BACKBONE["architecture"], "backbone_file": root / BACKBONE["backbone"]}
            plan = replace(plan, preprocessing=Preprocessing(size=32, mean=HALF, std=HALF), grids=grids, **backbone)
        if recipe != "exact":
            training = replace(RECIPES[recipe].training_for(kind), epochs=MODEL["epochs"], min_steps=0)
            plan = replace(plan, recipe=recipe, shards=SHARDS if recipe == "sharded" else None, training=training)
        return build(plan, root / "version", unwatched).version.sha256
