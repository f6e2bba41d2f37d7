"""The SF(DA)² loss (Hwang et al. 2024), over banks of the target's features and outputs."""

import torch
from torch import Tensor, nn
from torch.nn import functional

NEIGHBOURS = 2
AUGMENTATION_WEIGHT, AUGMENTATION_STRENGTH = 1e-4, 2.5
# Covariances take classes x width² values, so wider features are first turned to their main axes, and cut.
MAX_WIDTH = 256
TINY = 1e-12


class AdaptationLoss:
    """Starts from the network's features and probabilities on every target image. Each call updates the banks."""

    def __init__(self, features: Tensor, outputs: Tensor) -> None:
        self._directions, self._outputs = functional.normalize(features), outputs.clone()
        self._axes = None
        if features.shape[1] > MAX_WIDTH:
            self._axes = torch.linalg.eigh(features.T.cov()).eigenvectors[:, -MAX_WIDTH:]
        classes, width = outputs.shape[1], min(features.shape[1], MAX_WIDTH)
        self._counts, self._means = features.new_zeros(classes), features.new_zeros(classes, width)
        self._covariances = features.new_zeros(classes, width, width)
        self._gram = features.new_zeros(classes, classes)

    def __call__(self, chosen: Tensor, features: Tensor, head: nn.Linear, elapsed: float) -> Tensor:
        """`chosen` has the batch's positions in the banks, and `elapsed` is the share of the run that is done."""
        with torch.autocast(features.device.type, enabled=False):
            logits = head(features)
            clustering = self._clustering(chosen, features, logits.softmax(1), elapsed)
            weight: Tensor = head.weight
            if self._axes is not None:
                features, weight = features @ self._axes, weight @ self._axes
            present, member = logits.argmax(1).unique(return_inverse=True)
            covariances = self._updated_covariances(present, member, features)
            augmentation = _augmentation(logits, weight @ covariances @ weight.T, member, elapsed)
            return clustering + AUGMENTATION_WEIGHT * augmentation + self._entanglement(present, covariances)

    def _clustering(self, chosen: Tensor, features: Tensor, outputs: Tensor, elapsed: float) -> Tensor:
        with torch.no_grad():
            self._directions[chosen], self._outputs[chosen] = functional.normalize(features), outputs
            nearness = (self._directions[chosen] @ self._directions.T).scatter_(1, chosen[:, None], -torch.inf)
            neighbours = self._outputs[nearness.topk(NEIGHBOURS).indices].sum(1)
        products = (outputs @ outputs.T).square()
        dispersion = (products.sum() - products.trace()) * (1 + 10 * elapsed) ** -5
        return (dispersion - (outputs * neighbours).sum()) / len(outputs)

    def _updated_covariances(self, present: Tensor, member: Tensor, features: Tensor) -> Tensor:
        """Merges the batch into its pseudo-classes' running covariances. The gradient reaches this batch alone."""
        belongs = functional.one_hot(member, len(present)).T.to(features)
        counts = belongs.sum(1, keepdim=True)
        means, share = belongs @ features / counts, counts / (counts + self._counts[present, None])
        shift = means - self._means[present]
        # All that is added is a sum of outer products, so one batched product gives it.
        spread = (belongs * share / counts).sqrt()[:, :, None] * (features - means[member])
        factors = torch.cat([spread, ((share * (1 - share)).sqrt() * shift)[:, None]], 1)
        covariances = torch.baddbmm(self._covariances[present].mul_(1 - share[:, None]), factors.mT, factors)
        with torch.no_grad():
            self._covariances[present] = covariances
            self._means[present] += share * shift
            self._counts[present] += counts.flatten()
        return covariances

    def _entanglement(self, present: Tensor, covariances: Tensor) -> Tensor:
        """Less the cosine distances between classes' covariances, weighted by how alike their mean outputs are."""
        changed = covariances.flatten(1) @ self._covariances.flatten(1).T
        with torch.no_grad():
            self._gram[present], self._gram[:, present] = changed, changed.T
            guesses = self._outputs.argmax(1)
            totals = torch.zeros_like(self._gram).index_add_(0, guesses, self._outputs)
            means = totals / totals.sum(1, keepdim=True).clamp(min=TINY)
            weights = (means @ means.T).fill_diagonal_(0)
        # Zero in value. It gives the kept Gram matrix the gradient of the rows and columns that changed.
        live = torch.zeros_like(self._gram).index_copy(0, present, changed - changed.detach())
        gram = self._gram + live + live.T
        lengths = gram.diagonal().clamp(min=TINY).sqrt()
        return -(weights * (1 - gram / lengths.outer(lengths))).sum() / 2


def _augmentation(logits: Tensor, spreads: Tensor, member: Tensor, elapsed: float) -> Tensor:
    """`spreads` is W Σ Wᵀ for each pseudo-class, from which (w_j - w_c)ᵀ Σ (w_j - w_c) follows for every pair."""
    own = spreads.diagonal(dim1=1, dim2=2)
    raised = AUGMENTATION_STRENGTH * elapsed * (own[:, :, None] + own[:, None, :] - 2 * spreads)
    return 2 * ((logits[:, None, :] + raised[member]).logsumexp(2) - logits).sum(1).mean()
