"""Times the peers, for `methods.py`. It runs in their environment, which has no Expunge:

python3 -m venv peers && peers/bin/pip install supreme-unlearning debugpy torchunlearn
"""

import json
import sys
import time
from contextlib import suppress
from functools import partial
from itertools import cycle, islice
from pathlib import Path

import torch
import torchvision

from benchmarks import plain


class EpochOverError(Exception):
    pass


def _stop(*_, **__):
    raise EpochOverError


def supreme(task, precision):
    from lightning.fabric import Fabric
    from supreme.methods.unlearning_methods.scrub import scrub
    from supreme.methods.unlearning_methods.ssd import ssd
    from supreme.utils.training import training_utils

    # Its evaluation after each epoch is not among the steps that are compared.
    training_utils.evaluate = _stop
    fabric, forget, retain = Fabric(devices=1, precision=precision), task["forget"], task["retain"]

    def batches(items, size, count=None):
        files = plain.Files(list(islice(cycle(items), size * count)) if count else items, task["size"])
        collate = torch.utils.data.default_collate
        loader = plain.loader(files, size, collate_fn=lambda pairs: collate([(x, y, y) for x, y in pairs]))
        return fabric.setup_dataloaders(loader)

    def descend(model, loader, **options):
        with suppress(EpochOverError):
            training_utils.fit_one_learning_cycle(fabric, 1, 1, model, loader, None, lr=1e-4, **options)

    descend(_model(task), batches(retain, 64, 2))
    return {
        "training": lambda model: descend(model, batches(retain, 64, task["steps"])),
        # Ours has a retain step after every second, so this takes half as many again.
        "gradient_ascent": lambda model: descend(model, batches(forget, 32, task["steps"] * 3 // 2), neggrad_flag=True),
        "scrub": lambda model: scrub(fabric, 1, False, model, batches(retain, 32), batches(forget, 32), sgda_epochs=1),
        "ssd": lambda model: ssd(fabric, 1, False, model, batches(forget, 64), batches(retain, 64), 1, 10),
    }


def torchunlearn(task):
    from torchunlearn import RobModel
    from torchunlearn.unlearn.trainers.finetune import Finetune

    def train(model):
        trainer = Finetune(RobModel(model, task["classes"], device=plain.DEVICE))
        trainer.setup(optimizer="Adam(lr=0.001)", n_epochs=1)
        trainer.fit(plain.loader(plain.Files(task["retain"][: 64 * task["steps"]], task["size"]), 64), n_epochs=1)

    return {"training": train}


def _model(task):
    return torchvision.models.resnet18(num_classes=task["classes"])


def main(path):
    task, results = json.loads(path.read_text()), {"seconds": {}, "failed": {}}
    peers = {f"supreme-unlearning ({kind})": partial(supreme, precision=kind) for kind in task["precisions"]}
    for peer, prepare in (peers | {"torchunlearn": torchunlearn}).items():
        try:
            for name, method in prepare(task).items():
                model, started = _model(task), time.perf_counter()
                method(model)
                results["seconds"].setdefault(name, {})[peer] = time.perf_counter() - started
        except Exception as error:
            results["failed"][peer] = repr(error)
    path.write_text(json.dumps(results))


main(Path(sys.argv[1]))
