import itertools
import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from adamixer.objectives import SigmoidFocal, SoftmaxWithBackground
from adamixer.objectives.matcher import match
from support import sample, tiny_model

BOTH = ["adamixer/r50_1x", "detr/r50"]


@given(st.integers(1, 4), st.lists(st.integers(0, 5), min_size=1, max_size=3), st.integers(0, 999))
def test_matching_is_as_cheap_as_brute_force(queries, counts, seed):
    costs = torch.randn(2, queries, sum(counts), generator=torch.Generator().manual_seed(seed))
    pairs = match(costs, counts)
    for stage, (image, count) in itertools.product(range(2), enumerate(counts)):
        start = sum(counts[:image])
        cost = costs[stage, :, start : start + count]
        cost = cost if queries <= count else cost.T
        orders = itertools.permutations(range(cost.shape[1]), len(cost))
        best = min(sum(float(cost[i, j]) for i, j in enumerate(order)) for order in orders)

        _, _, query, found = pairs[:, (pairs[0] == stage) & (pairs[1] == image)]
        assert len(query.unique()) == len(found.unique()) == len(query) == min(queries, count)
        assert ((found >= start) & (found < start + count)).all()
        assert costs[stage, query, found].sum().item() == pytest.approx(best, abs=1e-5)


def test_focal_cost_by_hand():
    cost = SigmoidFocal(num_classes=2).cost(torch.tensor([[0.0, math.log(4)]]), torch.tensor([1]))
    positive, negative = -0.25 * 0.2**2 * math.log(0.8), -0.75 * 0.8**2 * math.log(0.2)
    assert cost.item() == pytest.approx(positive - negative)


def test_sigmoid_selection_may_take_a_query_twice():
    _, classes, queries = SigmoidFocal(num_classes=3).select(
        torch.tensor([[[0.0, 0, 1], [3, 0, 2]]])
    )
    assert (classes.tolist(), queries.tolist()) == ([[0, 2]], [[1, 1]])


def test_softmax_selection_never_takes_the_background():
    logits = torch.tensor([[[0.1, 0.2, 0.7], [0.5, 0.3, 0.2]]]).log()
    scores, classes, queries = SoftmaxWithBackground(num_classes=2).select(logits)
    assert scores[0].tolist() == pytest.approx([0.5, 0.2])
    assert (classes.tolist(), queries.tolist()) == ([[0, 1]], [[1, 0]])


@pytest.mark.parametrize("config", BOTH)
def test_no_boxes_give_a_finite_loss(config):
    losses = tiny_model(config)([sample(boxes=[], classes=[])])
    assert 0 < losses["loss_class"] < math.inf
    assert losses["loss_l1"] == losses["loss_giou"] == 0


@pytest.mark.parametrize("config", BOTH)
def test_passes_add_up_to_their_batch(config):
    model = tiny_model(config).eval()
    model.training = True  # losses, but no dropout
    crowd = sample(boxes=[(i, i, i + 9, i + 9) for i in range(12)], classes=[1] * 12)
    inputs = [sample(), sample(boxes=[], classes=[]), crowd]
    parts = [model([x], counts=[2, 0, 12]) for x in inputs]
    whole = model(inputs)
    torch.testing.assert_close({name: sum(part[name] for part in parts) for name in whole}, whole)


def test_without_auxiliary_losses_only_the_last_stage_counts():
    model = tiny_model("adamixer/r50_1x", "model.objective.auxiliary=False")
    sum(model([sample()]).values()).backward()
    first, last = (stage.classifier.weight.grad for stage in model.decoder.stages)
    assert not first.any() and last.any()


@pytest.mark.parametrize("config", BOTH)
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_boxes_and_losses_stay_in_fp32_under_mixed_precision(config, dtype):
    model, inputs = tiny_model(config).eval(), [sample()]
    model.training = True
    expected = model(inputs)
    with torch.autocast("cpu", dtype):
        predictions, losses = model.predict(*model.batch(inputs)), model(inputs)
    assert predictions.boxes.dtype == predictions.logits.dtype == torch.float32
    torch.testing.assert_close(losses, expected, rtol=0.05, atol=0)
