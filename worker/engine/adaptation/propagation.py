"""Corrects a teacher's guesses by their neighbours' (Zhou et al. 2004), on features that never saw the source data."""

import torch
from torch import Tensor
from torch.nn import functional

NEIGHBOURS, ROUNDS, SPREAD = 4, 20, 0.8
# A class that is named less often than this share of the average is not raised any further.
RAREST_SHARE = 0.25
CHUNK = 1024


def propagated(guesses: Tensor, classes: int, features: Tensor) -> Tensor:
    features = features.sign() * features.abs().sqrt()
    directions = functional.normalize(features - features.mean(0))
    # The nearest of all is the image itself.
    found = [(some @ directions.T).topk(NEIGHBOURS + 1) for some in directions.split(CHUNK)]
    others = torch.cat([each.indices[:, 1:] for each in found]).flatten()
    own = torch.arange(len(guesses), device=others.device).repeat_interleave(NEIGHBOURS)
    sources, sinks = torch.cat([own, others]), torch.cat([others, own])
    weights = torch.cat([each.values[:, 1:] for each in found]).flatten().clamp(min=1e-3).pow(3).repeat(2)
    scale = torch.zeros_like(directions[:, 0]).index_add_(0, sinks, weights).rsqrt()
    weights = (weights * scale[sources] * scale[sinks])[:, None]
    scores = start = functional.one_hot(guesses, classes).to(directions)
    for _ in range(ROUNDS):
        scores = ((1 - SPREAD) * start).index_add(0, sinks, scores[sources] * weights, alpha=SPREAD)
    # A shifted domain piles images onto a few classes, so each class is weighed by how much it has gathered.
    gathered = scores.sum(0)
    return (scores / gathered.clamp(min=RAREST_SHARE * gathered.mean())).argmax(1).cpu()
