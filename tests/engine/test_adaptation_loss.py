import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks.literal_scada import LiteralLoss
from worker.engine.adaptation.propagation import propagated
from worker.engine.adaptation.sfda import MAX_WIDTH, AdaptationLoss


def value_and_gradients(loss, chosen, features, head, elapsed):
    value = loss(chosen, features, head, elapsed)
    return value, *torch.autograd.grad(value, [features, *head.parameters()])


@settings(max_examples=25)
@given(st.integers(0, 2**31), st.integers(2, 7), st.integers(2, 9), st.integers(2, 12))
def test_the_loss_and_its_gradient_match_the_literal_version_step_after_step(seed, classes, width, batch):
    torch.manual_seed(seed)
    head, bank = torch.nn.Linear(width, classes).double(), 3 * torch.randn(20, width).double()
    losses = [kind(bank, head(bank).softmax(1).detach()) for kind in (AdaptationLoss, LiteralLoss)]
    for step in range(4):
        chosen, features = torch.randperm(20)[:batch], (3 * torch.randn(batch, width).double()).requires_grad_()
        quick, slow = (value_and_gradients(loss, chosen, features, head, step / 4) for loss in losses)
        torch.testing.assert_close(quick, slow, rtol=1e-7, atol=1e-9)


def test_wide_features_are_cut_to_their_main_axes_and_still_get_a_gradient():
    torch.manual_seed(0)
    head, bank = torch.nn.Linear(2 * MAX_WIDTH, 3), torch.randn(40, 2 * MAX_WIDTH)
    loss = AdaptationLoss(bank, head(bank).softmax(1).detach())
    _, gradient, *_ = value_and_gradients(loss, torch.arange(8), bank[:8].clone().requires_grad_(), head, 0.5)
    assert loss._covariances.shape == (3, MAX_WIDTH, MAX_WIDTH)
    assert gradient.isfinite().all()
    assert gradient.any()


def test_propagation_mends_stray_guesses_and_never_names_a_class_that_the_teacher_did_not():
    torch.manual_seed(0)
    truth = torch.arange(3).repeat_interleave(30)
    features = torch.eye(8)[truth] + 0.05 * torch.rand(90, 8)
    guesses = torch.where(torch.arange(90) % 10 == 0, (truth + 1) % 3, truth)
    assert (propagated(guesses, 5, features) == truth).double().mean() > 0.97
    assert propagated(guesses, 5, features).max() == 2
