"""Each fast path against a slow, obvious one."""

import copy
import itertools

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import multivariate_normal
from torch.nn.functional import cosine_similarity

from worker.engine.audit.gates.cluster import tightness
from worker.engine.audit.statistics import ERROR_BUDGET, Effect, auc, error_rate
from worker.engine.data.cache import PhotoCache
from worker.engine.data.entries import TARGET
from worker.engine.data.images import Preprocessing
from worker.engine.device import Accelerator, accelerator
from worker.engine.errors import DivergedError
from worker.engine.models import convolutions
from worker.engine.models.backbone import Backbone
from worker.engine.models.backbones import public_weights
from worker.engine.models.card import Card
from worker.engine.models.grids import GRIDS
from worker.engine.progress import unwatched
from worker.engine.recipes.gram import Gram
from worker.engine.recipes.solving import ROUNDING_FLOOR, SHRINKAGE, VARIANCE_FLOOR, solve
from worker.engine.recipes.sums import Sums
from worker.engine.training.augmentation import apply_shifts, apply_warps, draw_shifts, draw_warps
from worker.engine.training.loop import Loop, Step, adam, sgd
from worker.engine.training.supervised import Training, rates_for

seeds = st.integers(0, 2**16)


def solved(table, cache, heads):
    sums = Sums.empty(heads, *cache.shape)
    sums.add(table, cache, unwatched)
    return solve(sums)


@pytest.mark.parametrize("size", [32, 80])
def test_a_photos_features_do_not_depend_on_its_batch(size):
    card = Card("exact", "resnet18", Preprocessing(size=size), grids=GRIDS)
    backbone = Backbone(card, public_weights("timm/resnet18.tv_in1k", 32))
    generator = torch.Generator().manual_seed(0)
    pixels = torch.randint(256, (70, size, size, 3), dtype=torch.uint8, generator=generator)
    features = backbone.encode(pixels)
    assert features.shape == (70, 4352)
    for count in (1, 7, 33, 70):
        chosen = torch.randperm(70, generator=generator)[:count]
        assert torch.equal(backbone.encode(pixels[chosen]), features[chosen])


@settings(max_examples=20)
@given(seeds)
def test_the_head_ranks_by_whitened_cosine_to_the_class_means(tmp_path_factory, seed):
    rng, cache = np.random.default_rng(seed), PhotoCache(tmp_path_factory.mktemp("cache"), (6,))
    features, classes = rng.integers(0, 256, (30, 6), np.uint8), np.arange(30) % 4
    cache.append([0] * 30, features)
    table = pd.DataFrame({"identity": classes.astype(str), "digest": "1", "age": -1, "file": 0, "slot": range(30)})
    heads = solved(table, cache, {"identity": list("0123")})

    means = np.stack([features[classes == each].mean(0) for each in range(4)])
    covariance = sum(np.outer(row, row) for row in features - means[classes]) / (30 - 4)
    floor = max(VARIANCE_FLOOR, ROUNDING_FLOOR * features.var(0).mean() * 30 / (30 - 4))
    covariance += np.eye(6) * (SHRINKAGE * covariance.diagonal().mean() + floor)
    whiten = np.linalg.inv(np.linalg.cholesky(covariance)).T
    points, centres = (torch.tensor((each - features.mean(0)) @ whiten) for each in (features, means))
    cosines = cosine_similarity(points[:, None], centres[None], dim=2)
    logits = heads.cpu()(torch.tensor(features)).identity.double()
    assert torch.allclose(logits / points.norm(dim=1, keepdim=True), 1.25 * cosines, atol=1e-3)
    assert "age" not in heads


@pytest.mark.parametrize(("photos", "width", "shrinkage"), [(9, 20, 0.5), (200, 20, 0.15), (400, 200, 0.125)])
def test_a_discriminant_is_shrunk_less_with_more_photos(tmp_path, photos, width, shrinkage):
    rng, cache, head = np.random.default_rng(0), PhotoCache(tmp_path, (width,)), TARGET + "label"
    features, classes = rng.integers(0, 256, (photos, width), np.uint8), np.minimum(np.arange(photos) % 4, 2)
    cache.append([0] * photos, features)
    table = pd.DataFrame({head: classes.astype(str), "digest": "1", "age": -1, "file": 0, "slot": range(photos)})
    heads = solved(table, cache, {head: list("012")})

    means = np.stack([features[classes == each].mean(0) for each in range(3)])
    covariance = sum(np.outer(row, row) for row in features - means[classes]) / (photos - 3)
    floor = ROUNDING_FLOOR * features.var(0).mean() * photos / (photos - 3)
    covariance += np.eye(width) * (shrinkage * covariance.diagonal().mean() + floor)
    odds = np.stack([multivariate_normal(mean, covariance).logpdf(features) for mean in means], 1)
    expected = torch.tensor(odds + np.log(np.bincount(classes))).log_softmax(1)
    assert torch.allclose(heads.cpu()(torch.tensor(features)).first.double().log_softmax(1), expected, atol=1e-3)


@pytest.mark.parametrize("optimizer_for", [adam, sgd])
def test_the_loop_updates_kernels_as_their_optimizer_does_by_itself(optimizer_for):
    torch.manual_seed(0)
    device = accelerator().device
    ours, images = torch.nn.Conv2d(4, 5, (2, 3)).to(device, memory_format=torch.channels_last), torch.randn(2, 4, 6, 6)
    plain = copy.deepcopy(ours)
    step = Step(lambda: ours(images.to(device)).float().square().mean(), optimizer_for(ours, 0.1))
    Loop(ours, unwatched).run([step] * 3, stage="", at_most=3)

    optimizer = optimizer_for(plain, 0.1)
    for _ in range(3):
        optimizer.zero_grad()
        with accelerator().autocast():
            loss = plain(images.to(device)).float().square().mean()
        loss.backward()
        optimizer.step()
    torch.testing.assert_close(ours.state_dict(), plain.state_dict())
    torch.testing.assert_close(step.optimizer.state_dict()["state"], optimizer.state_dict()["state"])


def test_a_shard_distorts_its_photos_only_by_the_shift():
    images = torch.rand(3, 3, 9, 9, generator=torch.Generator().manual_seed(0)).to(accelerator().device)
    still, moved = (
        apply_warps(images, draw_warps(3, 2 * shift, 0.6 * shift, torch.Generator(), mirror=False).to(images.device))
        for shift in (0, 0.08)
    )
    assert torch.allclose(still, images, atol=1e-5)
    assert (moved - images).abs().mean() > 0.1


@settings(max_examples=10)
@given(seeds, st.integers(1, 1500), st.sampled_from([3, 600]), st.sampled_from([0, 250]))
def test_the_gram_matrix_is_exact(seed, photos, width, least):
    features = torch.randint(least, 256, (photos, width), generator=torch.Generator().manual_seed(seed)).double()
    gram = Gram.empty(width)
    gram.add(features.to(gram.bands[0]), 1)
    for band, expected in zip(Gram.of_state(gram.state()).bands, (features.T @ features).split(512), strict=True):
        assert torch.equal(band.cpu(), expected[:, : band.shape[1]])


def test_the_head_names_everybody_when_each_has_one_photo(tmp_path):
    rng, cache = np.random.default_rng(0), PhotoCache(tmp_path, (700,))
    features = (rng.integers(0, 200, (2000, 1)) + rng.integers(0, 56, (2000, 700))).astype(np.uint8)
    cache.append([0] * 2000, features)
    labels = [str(each) for each in range(2000)]
    table = pd.DataFrame({"identity": labels, "digest": "1", "age": -1, "file": 0, "slot": range(2000)})
    heads = solved(table, cache, {"identity": labels}).cpu()
    assert torch.equal(heads(torch.tensor(features)).identity.argmax(1), torch.arange(2000))


@given(st.lists(st.integers(0, 5), min_size=1), st.lists(st.integers(0, 5), min_size=1))
def test_auc_counts_pairs(positives, negatives):
    expected = np.mean([(p > n) + (p == n) / 2 for p in positives for n in negatives])
    assert auc(np.array(positives), np.array(negatives)) == pytest.approx(expected)


@given(seeds, st.lists(st.integers(2, 5), min_size=1, max_size=4))
def test_tightness_is_the_mean_cosine_of_pairs(seed, counts):
    features = torch.randn(sum(counts), 5, generator=torch.Generator().manual_seed(seed), dtype=torch.float64)
    expected = [
        np.mean([float(cosine_similarity(*pair, dim=0)) for pair in itertools.combinations(own, 2)])
        for own in (features - features.mean(0)).split(counts)
    ]
    assert tightness(features, counts) == pytest.approx(expected)


@pytest.mark.parametrize("subjects", [1, 5, 15, 60])
@pytest.mark.parametrize("true_effect", [-1.2, 1.2])
def test_the_bound_misses_the_true_effect_no_more_often_than_its_error_rate(subjects, true_effect):
    rng = np.random.default_rng(0)
    effects = [
        Effect.between(rng.normal(true_effect, 1, subjects) * 1e-3, rng.normal(0, 1, 38) * 1e-3) for _ in range(2000)
    ]
    assert np.mean([effect.bound(error_rate(0)) < abs(true_effect) for effect in effects]) <= ERROR_BUDGET


@pytest.mark.parametrize("rising", [0, 5])
def test_the_rate_climbs_in_a_line_and_then_falls_by_a_cosine(rising):
    optimizer, seen = adam(torch.nn.Linear(1, 1), 2.0), []
    rates = rates_for(optimizer, Training(warmup=rising / 20), 20)
    for _ in range(20):
        seen.append(optimizer.param_groups[0]["lr"])
        optimizer.step()
        rates.step()
    falling = 1 + np.cos(np.pi * np.arange(20 - rising) / (20 - rising))
    assert seen == pytest.approx([*(2 * (step + 1) / rising for step in range(rising)), *falling])


def test_no_number_of_attempts_overspends_the_error_budget():
    assert sum(map(error_rate, range(1000))) == pytest.approx(ERROR_BUDGET)


def test_augmentation_moves_each_photo_within_reach_and_mirrors_only_if_asked():
    ramp = torch.arange(50, dtype=torch.uint8).view(1, 1, 50, 1).repeat(64, 50, 1, 3)
    generator = torch.Generator().manual_seed(0)
    moved = apply_shifts(ramp, draw_shifts(*ramp.shape[:2], 0.08, generator, mirror=False)).int()
    assert set((moved[:, 0, 25, 0] - 25).tolist()) == set(range(-4, 5))
    assert (moved.diff(dim=2) >= 0).all()
    assert (apply_shifts(ramp, draw_shifts(*ramp.shape[:2], 0.08, generator, mirror=True)).int().diff(dim=2) < 0).any()


@pytest.mark.parametrize("precision", [torch.float32, torch.bfloat16, torch.float16])
def test_the_loop_learns_at_each_precision_and_moves_only_what_the_mask_frees(monkeypatch, precision):
    monkeypatch.setattr("worker.engine.training.loop.accelerator", lambda: Accelerator(torch.device("cpu"), precision))
    torch.manual_seed(0)
    layer, inputs, seen = torch.nn.Linear(4, 1), torch.randn(64, 4), set()
    bias, optimizer = layer.bias.clone(), adam(layer, 0.05)

    def loss():
        outputs = layer(inputs)
        seen.add(outputs.dtype)
        return (outputs.float() - bias.detach() - inputs[:, :1]).square().mean()

    steps = [Step(loss, optimizer, mask=[torch.tensor(True), torch.tensor(False)])] * 150
    Loop(layer, unwatched).run(steps, stage="test", at_most=150)
    assert seen == {precision}
    assert torch.equal(layer.bias, bias)
    assert layer.weight[0].tolist() == pytest.approx([1, 0, 0, 0], abs=0.05)
    with pytest.raises(DivergedError):
        Loop(layer, unwatched).run([Step(lambda: loss() * torch.nan, optimizer)], stage="test", at_most=1)


@pytest.mark.parametrize("side", [1, 2, 3, 5])
@pytest.mark.parametrize("photos", [1, 4])
def test_the_small_map_convolution_has_the_values_and_gradients_of_the_plain_one(photos, side):
    torch.manual_seed(0)
    plain = torch.nn.Conv2d(8, 256, 3, 1, 1, bias=False)
    quick = copy.deepcopy(plain)
    convolutions.speed_up_small_maps(quick)
    maps = torch.randn(photos, 8, side, side).to(memory_format=torch.channels_last).requires_grad_()
    assert "Unpadded" in quick(maps).grad_fn.name()
    torch.testing.assert_close(quick(maps), plain(maps))
    gradients = [torch.autograd.grad(layer(maps).sin().sum(), (maps, layer.weight)) for layer in (plain, quick)]
    torch.testing.assert_close(*gradients)
    for_maps = torch.autograd.grad(quick.requires_grad_(False)(maps).sin().sum(), maps)[0]
    torch.testing.assert_close(for_maps, gradients[0][0])
    rounded = quick(maps.bfloat16())
    assert (rounded.float() - plain(maps)).norm() < 0.01 * plain(maps).norm()
