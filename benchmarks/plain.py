"""The baseline, as research code does it: plain fp32 PyTorch, files decoded by a DataLoader, published settings."""

import copy
import multiprocessing
import time
from concurrent.futures import ProcessPoolExecutor
from itertools import islice

import torch
import torchvision
from PIL import Image
from sklearn.metrics import roc_auc_score
from torch.nn.functional import cross_entropy, kl_div
from torch.utils.data import DataLoader, Dataset, Subset
from torchvision import transforms

DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")
IS_GPU = DEVICE.type == "cuda"
GPU_LOADER_PROCESSES = 12


class Files(Dataset):
    """Of (path, label) pairs."""

    def __init__(self, items, size):
        self.items = items
        normalise = transforms.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
        self.prepare = transforms.Compose([transforms.Resize((size, size)), transforms.ToTensor(), normalise])

    def __len__(self):
        return len(self.items)

    def __getitem__(self, at):
        path, label = self.items[at]
        return self.prepare(Image.open(path).convert("RGB")), label


def loader(dataset, batch_size, **options):
    # On a CPU, loader processes would only take cores from the training.
    if IS_GPU:
        options |= {"num_workers": GPU_LOADER_PROCESSES, "pin_memory": True, "persistent_workers": True}
    return DataLoader(dataset, batch_size, **options)


def endless(dataset, batch_size=32):
    batches = loader(dataset, batch_size, shuffle=True, drop_last=True)
    while True:
        for images, labels in batches:
            yield images.to(DEVICE, non_blocking=True), labels.to(DEVICE, non_blocking=True)


def resnet_like(network):
    """Without the age head, which only makes the baseline's work less."""
    model = torchvision.models.resnet18(num_classes=len(network.card.labels)).to(DEVICE)
    model.load_state_dict(network.backbone.trunk.state_dict() | network.heads.identity.state_dict(prefix="fc."))
    return model


def _step(loss, optimizer, model=None, mask=None):
    optimizer.zero_grad()
    loss.backward()
    for parameter, free in zip(model.parameters(), mask, strict=True) if mask else ():
        parameter.grad *= free
    optimizer.step()


def iter_training_steps(model, dataset):
    """Take one step of the published retraining for each item: in fp32 on a CPU, and with AMP on a GPU."""
    optimizer = torch.optim.Adam(model.parameters(), 1e-3)
    scaler = torch.amp.GradScaler(DEVICE.type, enabled=IS_GPU)
    for images, labels in endless(dataset, 64):
        optimizer.zero_grad()
        with torch.autocast(DEVICE.type, enabled=IS_GPU):
            loss = cross_entropy(model.train()(images), labels)
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()
        yield loss


def train(model, dataset, steps):
    *_, loss = islice(iter_training_steps(model, dataset), steps)
    # Reading the loss waits for a GPU.
    return loss.item()


def measure_step_seconds(items, image_size):
    """Time a training step in a new process, where none of the engine's settings for determinism slows it."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_time_steps, items, image_size).result()


def _time_steps(items, image_size):
    torch.backends.cudnn.benchmark = True
    model = torchvision.models.resnet18(num_classes=1 + max(label for _, label in items)).to(DEVICE)
    steps = iter_training_steps(model, Files(items, image_size))
    for step_count in (50, 500) if IS_GPU else (5, 60):
        started = time.perf_counter()
        *_, loss = islice(steps, step_count)
        loss.item()
    return (time.perf_counter() - started) / step_count


def gradient_ascent(model, to_forget, retained, steps):
    optimizer, retain = torch.optim.SGD(model.parameters(), 1e-4, momentum=0.9), endless(retained)
    for done, (images, labels) in enumerate(islice(endless(to_forget), steps)):
        _step(-cross_entropy(model.train()(images), labels), optimizer)
        if done % 2:
            images, labels = next(retain)
            _step(cross_entropy(model(images), labels), optimizer)


@torch.no_grad()
def outputs(model, dataset):
    pairs = [(model.eval()(images.to(DEVICE)).cpu(), labels) for images, labels in loader(dataset, 64)]
    return [torch.cat(part) for part in zip(*pairs, strict=True)]


def _accuracy(model, dataset):
    logits, labels = outputs(model, dataset)
    return float((logits.argmax(1) == labels).float().mean())


def three_gates(model, subjects_held_out, others_held_out):
    """Probe, forget accuracy and MIA."""
    sides = [outputs(model, each) for each in (others_held_out, subjects_held_out)]
    confidences = [logits.softmax(1).gather(1, labels[:, None]).flatten() for logits, labels in sides]
    mia = roc_auc_score([0] * len(confidences[0]) + [1] * len(confidences[1]), torch.cat(confidences))
    return *(float((logits.argmax(1) == labels).float().mean()) for logits, labels in sides), mia


def _mask(model, forget, retain):
    sizes = []
    for batches in (forget, retain):
        sizes.append([torch.zeros_like(each) for each in model.parameters()])
        for images, labels in islice(batches, 20):
            model.zero_grad()
            cross_entropy(model.eval()(images), labels).backward()
            for size, parameter in zip(sizes[-1], model.parameters(), strict=True):
                size += parameter.grad.abs()
    scores = [ours / (theirs + 1e-8) for ours, theirs in zip(*sizes, strict=True)]
    flat = torch.cat([score.flatten() for score in scores])
    threshold = flat.kthvalue(int(len(flat) * 0.8)).values
    return [score >= threshold for score in scores]


def adaptiforget(model, to_forget, retained, rounds):
    """It makes its usual checks but never stops early, so that its time does not vary by chance.

    Its ascent steps use BatchNorm's running statistics.
    """
    teacher, forget, retain = copy.deepcopy(model).eval(), endless(to_forget), endless(retained)
    watched = Subset(retained, torch.randperm(len(retained))[:512].tolist())
    ascent, descent = (torch.optim.AdamW(model.parameters(), rate) for rate in (5e-5, 1e-4))
    _accuracy(model, watched)
    for done in range(1, rounds + 1):
        if done % 100 == 1:
            mask = _mask(model, forget, retain)
        images, labels = next(forget)
        _step(-cross_entropy(model.eval()(images), labels), ascent, model, mask)
        for images, labels in islice(retain, 2):
            logits = model.train()(images)
            with torch.no_grad():
                taught = teacher(images).softmax(1)
            following = (0.1 + 0.7 * min(1, done / 200)) * kl_div(logits.log_softmax(1), taught, reduction="batchmean")
            _step(cross_entropy(logits, labels) + following, descent, model, mask)
        if done % 25 == 0:
            _accuracy(model, watched)
            _accuracy(model, to_forget)
