"""Proposed queries, and the losses that train them."""

import math

import arithmetic
import pytest
import torch
from detectron2.structures import Boxes, Instances
from hypothesis import given
from hypothesis import strategies as st
from torchvision.ops import box_iou, generalized_box_iou_loss

from adamixer.errors import UserError
from adamixer.modeling.proposals import matrix_nms_topk
from adamixer.objectives import Combined, Denoising, IoUAware, OverlapLoss
from adamixer.objectives.proposal_loss import assign
from adamixer.structures import Cells, Predictions, Queries
from support import sample, tiny_model

QUICK = "adamixer/r18_quick"


def random_boxes(count, generator):
    corners = torch.rand(count, 2, generator=generator) * 20
    return torch.cat([corners, corners + 10 + torch.rand(count, 2, generator=generator) * 20], 1)


@given(st.integers(1, 20), st.integers(1, 8), st.integers(0, 999))
def test_selection_matches_a_loop(cells, count, seed):
    generator = torch.Generator().manual_seed(seed)
    scores, boxes = torch.rand(cells, generator=generator) + 0.01, random_boxes(cells, generator)
    overlaps = box_iou(boxes, boxes)
    shares = []
    for i in range(cells):
        worst = max([overlaps[i, j] for j in range(cells) if scores[j] > scores[i]], default=0)
        shares.append(math.exp(-((worst / 0.7) ** 4)))
    expected = sorted(range(cells), key=lambda i: -scores[i] * shares[i])[:count]

    index, kept = (x[0] for x in matrix_nms_topk(scores[None], boxes[None], count))
    assert index.tolist() == expected + [0] * (count - cells)
    assert kept.tolist() == pytest.approx(
        [shares[i] for i in expected] + [0] * (count - cells), 1e-4
    )


def test_no_query_starts_in_the_padding():
    model = tiny_model(QUICK).eval()
    images, sizes = model.batch([sample(32, 32), sample(256, 256)])
    queries = model.queries(model.neck(model.extract(images, sizes)))
    assert (queries.boxes[0, :, :2] + queries.boxes[0, :, 2:]).max() / 2 < 32


def test_a_cell_serves_one_object_and_the_tiniest_gets_one():
    centres = torch.tensor([[4.0, 4], [12, 4], [20, 4], [200, 200]])
    boxes = torch.cat([centres - 8, centres + 8], 1)
    cells = Cells(torch.zeros(1, 4, 1), boxes[None], centres, torch.full((4,), 8.0))
    truth = torch.tensor([[-3.0, -4, 13, 12], [7, -4, 23, 12], [205, 205, 206, 206]])
    chosen, kept = assign(cells, 0, torch.zeros(3, dtype=torch.int64), truth, 2)
    assert [chosen[kept[:, i], i].tolist() for i in range(3)] == [[0], [1, 2], [3]]


def test_iou_aware_loss_by_hand():
    logits = torch.tensor([[[[0.8, 0.1], [0.2, 0.5]]]]).logit()
    labels, ious = torch.tensor([[[0, 2]]]), torch.tensor([[[0.5, 0.0]]])
    loss = IoUAware(num_classes=2, gamma=2).loss(logits, labels, ious, 2, 1)
    matched = -0.25 * math.log(0.8) - 0.75 * math.log(0.2) - math.log(0.9)
    unmatched = -(0.2**2) * math.log(0.8) - 0.5**2 * math.log(0.5)
    assert loss.item() == pytest.approx(matched + unmatched)


def test_overlap_loss_by_hand():
    starts = torch.tensor([[[0.0, 0, 10, 10], [0, 0, 10, 5], [50, 50, 60, 60]]])
    logits = torch.tensor([[[[0.5, 0.5], [0.2, 0.8], [0.9, 0.1]]]]).log()
    target = Instances((64, 64), gt_boxes=Boxes(starts[0, :1]), gt_classes=torch.tensor([1]))
    objective = OverlapLoss(class_weight=1, giou_weight=1)
    queries, predictions = Queries(None, starts), Predictions(logits, starts[None])
    losses = objective(lambda *_: predictions, None, queries, [target], [1])
    assert losses["loss_overlap_giou"].item() == pytest.approx((0 + 0.5) / 2)
    assert losses["loss_overlap_class"].item() == pytest.approx(-math.log(0.5 * 0.8) / 2)


def test_denoising_queries_start_near_every_object_and_apart_from_the_real_ones():
    truth = torch.tensor([[0.0, 0, 10, 20], [40, 40, 50, 60]])
    target = Instances((64, 64), gt_boxes=Boxes(truth), gt_classes=torch.tensor([0, 1]))
    real, calls = Queries(torch.tensor([[[0.0], [1.0]]]), truth[None] + 1), []

    def decoder(_, queries):
        calls.append(queries)
        return Predictions(torch.zeros(1, *queries.boxes.shape[:2], 2), queries.boxes[None])

    overlap = OverlapLoss(least_iou=0.3, giou_weight=1)
    losses = Denoising(loss=overlap, count=40, jitter=0.2)(decoder, None, real, [target], [2])
    (noisy,) = calls
    boxes, owners = noisy.boxes[0], noisy.embeddings[0, :, 0].long()
    assert owners.bincount().tolist() == [20, 20]
    assert 0.18 < ((boxes - truth[owners]).abs() / torch.tensor([10, 20, 10, 20])).max() <= 0.2
    expected = generalized_box_iou_loss(boxes, truth[owners], "mean")
    assert losses["loss_overlap_giou_denoising"].item() == pytest.approx(expected.item(), 1e-4)


def test_combined_objectives_share_a_decoding_and_add_up():
    real, other, decoded = object(), object(), []

    def decoder(_, queries):
        decoded.append(queries)
        return 2 if queries is real else 3

    def part(name, queries):
        return lambda decode, features, *_: {name: decode(features, queries)}

    objective = Combined(a=part("x", real), b=None, c=part("x", other), d=part("y", real))
    assert objective(decoder, None, real, [], []) == {"x": 5, "y": 2}
    assert decoded == [real, other]
    with pytest.raises(UserError, match="nothing would train"):
        Combined(a=None)


@pytest.mark.parametrize(("part", "losses"), [("overlap", 7), ("denoising", 7), ("matching", 6)])
def test_an_override_leaves_a_part_out(part, losses):
    assert len(tiny_model(QUICK, f"model.objective.{part}=None")([sample()])) == losses


def test_losses_of_passes_add_up_to_the_batchs():
    model = tiny_model(QUICK, "model.objective.denoising.jitter=0")
    inputs = [sample(), sample(boxes=[], classes=[]), sample(boxes=[(4, 4, 9, 9)], classes=[1])]
    parts = [model([x], [2, 0, 1]) for x in inputs]
    for name, loss in model(inputs).items():
        assert sum(part[name] for part in parts).item() == pytest.approx(loss.item(), 1e-4)
    sum(parts[1].values()).backward()  # several processes need every gradient, objects or none
    assert all(p.grad is not None for p in model.parameters() if p.requires_grad)


def test_an_untrained_decoder_passes_its_proposals_on():
    model = tiny_model(QUICK).eval()
    features = model.neck(model.extract(*model.batch([sample()])))
    queries = model.queries(features)
    predictions = model.decoder(features, queries)
    torch.testing.assert_close(predictions.logits[-1], queries.logits)
    torch.testing.assert_close(predictions.boxes[-1], queries.boxes, rtol=0, atol=1e-3)


def test_a_shared_stage_is_that_stage_repeated():
    shared, separate = (
        tiny_model("adamixer/r50_1x", f"model.decoder.shared={each}").eval()
        for each in (True, False)
    )
    for parameter in shared.decoder.parameters():
        parameter.data += 0.02 * torch.randn_like(parameter)
    separate.load_state_dict(shared.state_dict(), strict=False)
    separate.decoder.stages[1].load_state_dict(shared.decoder.stages[0].state_dict())
    batch = shared.batch([sample()])
    assert len(shared.decoder.stages) == 1
    torch.testing.assert_close(shared.predict(*batch).boxes, separate.predict(*batch).boxes)


def test_correcting_needs_proposals():
    with pytest.raises(UserError, match="needs ProposedQueries"):
        tiny_model("adamixer/r50_1x", "model.decoder.correcting=True")([sample()])


def test_r50_plus_is_small_and_no_more_work_than_the_papers_model():
    parameters, work = arithmetic.count(100, (800, 1216), config="adamixer/r50_plus")
    assert parameters <= 45e6 and work <= arithmetic.count(100, (800, 1216))[1]
