"""The baseline: SCADA-UL as its formulas read, in plain fp32, with loops over classes and pairs of classes."""

import copy

import torch
from torch.nn.functional import cosine_similarity, cross_entropy, normalize


class LiteralLoss:
    """Has the interface of `AdaptationLoss`."""

    def __init__(self, features, outputs):
        self.directions, self.outputs = normalize(features), outputs.clone()
        classes, width = outputs.shape[1], features.shape[1]
        self.counts, self.means = [0] * classes, features.new_zeros(classes, width)
        self.covariances = features.new_zeros(classes, width, width)

    def __call__(self, chosen, features, head, elapsed):
        logits = head(features)
        outputs, guesses = logits.softmax(1), logits.argmax(1)
        self.directions[chosen], self.outputs[chosen] = normalize(features).detach(), outputs.detach()
        covariances = torch.stack([self._merged(each, features[guesses == each]) for each in range(len(self.counts))])
        self.covariances = covariances.detach()
        augmentation = self._augmentation(logits, head.weight, covariances[guesses], elapsed)
        return self._clustering(chosen, outputs, elapsed) + 1e-4 * augmentation - self._distances(covariances)

    def _clustering(self, chosen, outputs, elapsed):
        total = 0
        for at, place in enumerate(chosen.tolist()):
            nearest = (self.directions @ self.directions[place]).argsort(descending=True)[:3].tolist()
            total -= sum(outputs[at] @ self.outputs[other] for other in [n for n in nearest if n != place][:2])
            others = torch.cat([outputs[:at], outputs[at + 1 :]])
            total += (1 + 10 * elapsed) ** -5 * (others @ outputs[at]).square().sum()
        return total / len(outputs)

    def _merged(self, each, own):
        if not len(own):
            return self.covariances[each]
        share, shift = len(own) / (len(own) + self.counts[each]), own.mean(0) - self.means[each]
        spread = (own - own.mean(0)).T @ (own - own.mean(0)) / len(own)
        self.means[each] += share * shift.detach()
        self.counts[each] += len(own)
        return (1 - share) * self.covariances[each] + share * spread + share * (1 - share) * shift.outer(shift)

    def _augmentation(self, logits, weight, covariances, elapsed):
        total = 0
        for each in range(len(weight)):
            gaps = (weight - weight[each]).expand(len(logits), -1, -1)
            raised = 2.5 * elapsed * (gaps @ covariances @ gaps.mT).diagonal(dim1=1, dim2=2)
            total += 2 * cross_entropy(logits + raised, torch.full((len(logits),), each, device=logits.device))
        return total

    def _distances(self, covariances):
        guesses, flat = self.outputs.argmax(1), covariances.flatten(1)
        means = torch.stack([self.outputs[guesses == each].mean(0).nan_to_num() for each in range(len(flat))])
        weights = (means @ means.T).fill_diagonal_(0)
        return (weights * (1 - cosine_similarity(flat[:, None], flat[None], dim=2, eps=1e-6))).sum() / 2


def scada(model, head, loader, erased, steps, after_step=lambda: None):
    """With the published settings. `model` gives the bottleneck's features, and `loader` (images, positions)."""
    with torch.no_grad():
        features = torch.empty(len(loader.dataset), head.in_features)
        for images, chosen in loader:
            features[chosen] = model.eval()(images)
        loss = LiteralLoss(features, head(features).softmax(1))
    synthetic, fixed = [], copy.deepcopy(torch.nn.Sequential(model, head)).requires_grad_(False)
    for row in erased:
        noise = torch.randn(4, *images.shape[1:], requires_grad=True)
        search = torch.optim.Adam([noise], 0.1)
        for _ in range(50):
            _descend(cross_entropy(fixed(noise), torch.full((4,), row)), search)
        synthetic.append((row, noise, torch.optim.Adam([noise], 1e-3)))
    groups = [{"params": model[0].parameters(), "lr": 1e-3}, {"params": [*model[1:].parameters(), *head.parameters()]}]
    optimizer = torch.optim.SGD(groups, 1e-2, momentum=0.9, nesterov=True, weight_decay=1e-3)
    schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: (1 + 0.001 * step) ** -0.9)
    batches = (batch for _ in range(steps) for batch in loader if len(batch[0]) > 1)
    for step, (images, chosen) in zip(range(steps), batches, strict=False):
        adapting = loss(chosen, model.train()(images), head, step / steps)
        row, noise, renewal = synthetic[step % len(synthetic)]
        logits = head(model.eval()(noise.detach()))
        labels = logits.detach().index_fill(1, torch.tensor(erased), -torch.inf).softmax(1)
        _descend(adapting + 10 * cross_entropy(logits, labels), optimizer)
        _descend(cross_entropy(head(model(noise)), torch.full((4,), row)), renewal)
        schedule.step()
        after_step()


def _descend(loss, optimizer):
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
