import math

import pytest
import torch
from detectron2.utils.events import EventStorage

from adamixer.checkpoints import Checkpoint, load_weights
from adamixer.errors import UserError
from adamixer.modeling import CooccurrenceModulator, GraphModulator
from adamixer.objectives import SigmoidFocal, SoftmaxWithBackground
from support import assert_same_detections, sample, tiny_model

TWO_PASS = {
    "detr/r50_graph": "detr/r50",
    "detr/r50_graph_pairwise": "detr/r50",
    "detr/r50_graph_cached": "detr/r50",
    "detr/r50_cooccurrence": "detr/r50",
    "adamixer/r50_graph_1x": "adamixer/r50_1x",
}
SOFTMAX = SoftmaxWithBackground(num_classes=2)


@pytest.mark.parametrize(("config", "base_config"), TWO_PASS.items())
def test_an_untrained_modulator_changes_nothing(config, base_config):
    base, model = tiny_model(base_config).eval(), tiny_model(config).eval()
    load_weights(model, Checkpoint(base.state_dict()), ["two_pass"])
    inputs = [sample(), sample(80, 50)]
    with torch.no_grad():
        for a, b in zip(base(inputs), model(inputs)):
            assert_same_detections(a["instances"], b["instances"], atol=1e-6)


@pytest.mark.parametrize("config", TWO_PASS)
def test_every_modulator_parameter_learns(config):
    model = tiny_model(config, "model.classification.num_classes=3")
    optimizer = torch.optim.AdamW([p for p in model.parameters() if p.requires_grad], 1e-4)
    waiting = dict(model.two_pass.named_parameters())
    if "detr" in config:
        model.decoder.classifier.bias.data[-1] = -1  # so that something is found
    for _ in range(3):
        optimizer.zero_grad()
        sum(model([sample()]).values()).backward()
        # Far above rounding noise, which a parameter without effect would also show.
        waiting = {name: p for name, p in waiting.items() if p.grad.abs().max() < 1e-9}
        optimizer.step()
    assert list(waiting) == []


def count_calls(module):
    calls = []
    module.register_forward_hook(lambda *_: calls.append(torch.is_grad_enabled()))
    return calls


def test_the_encoder_runs_once_and_only_the_second_pass_has_gradients():
    model = tiny_model("detr/r50_graph")
    calls = [count_calls(part) for part in (model.backbone, model.neck, model.decoder)]
    model([sample()])
    assert calls == [[True], [True], [False, True]]


def test_alternating_skips_the_first_pass_on_odd_training_steps():
    model = tiny_model("detr/r50_graph", "model.two_pass.alternate=True")
    calls, passes = count_calls(model.decoder), []
    for step, training in [(0, True), (1, True), (2, True), (1, False)]:
        with EventStorage(step):
            model.train(training)([sample()])
        passes.append(len(calls) - sum(passes))
    assert passes == [2, 1, 2, 2]
    with pytest.raises(UserError, match="needs a decoder that trains"):
        tiny_model("detr/r50_graph_cached", "model.two_pass.alternate=True")


def test_modulator_only_trains_nothing_else():
    model = tiny_model("detr/r50_graph_cached").train()
    names = [name for name, p in model.named_parameters() if p.requires_grad]
    assert names and all(name.startswith("two_pass.") for name in names)
    assert not any(module.training for module in model.decoder.modules())


def test_the_decoder_still_learns_under_autocast():
    model = tiny_model("detr/r50_graph")
    with torch.autocast("cpu", torch.bfloat16):
        losses = model([sample()])
    sum(losses.values()).backward()
    assert all(p.grad is not None for p in model.decoder.parameters())


def graph(**settings):
    return GraphModulator(classification=SOFTMAX, num_queries=3, neighbours=2, **settings)


def test_top_k_edges():
    scores = torch.tensor([[[3.0, 1, 0.5], [1, 2, 2], [4, 0.1, 1]]]).log()
    expected = torch.tensor([[[0.75, 0.25, 0], [0, 0.5, 0.5], [0.8, 0, 0.2]]])
    torch.testing.assert_close(graph(dim=1).edges(scores), expected)


@torch.no_grad()
def test_graph_propagation():
    modulator = graph(dim=1, hidden=1)
    modulator.node_embedding.copy_(torch.tensor([[4.0], [-8], [2]]))
    for layer, weight in ((modulator.convolve, 1), (modulator.output, 10)):
        layer.weight.fill_(weight)
        layer.bias.zero_()
    chain = torch.tensor([[[0.0, 1, 0], [0, 0, 1], [1, 0, 0]]])  # 0 hears 1, 1 hears 2, 2 hears 0
    # First layer: relu(-2, -3, 3) = (0, 0, 3). Second: (0, 1.5, 1.5), times 10.
    assert modulator.propagate(chain).flatten().tolist() == [0, 15, 15]


@pytest.mark.parametrize("pairwise", [False, True])
def test_only_pairwise_edges_depend_on_the_other_query(pairwise):
    modulator = graph(dim=4, pairwise=pairwise)
    probabilities, boxes = torch.rand(1, 3, 3), torch.rand(1, 3, 4)
    moved = boxes.index_add(1, torch.tensor([2]), torch.ones(1, 1, 4))
    changed = modulator.edge_scores(probabilities, boxes) != modulator.edge_scores(
        probabilities, moved
    )
    assert changed[0].tolist() == [[False, False, pairwise]] * 2 + [[True] * 3]


@torch.no_grad()
def cooccurrence(classification, probabilities):
    """Offsets that equal F, with class 0 embedded as 1 and class 1 as 100."""
    modulator = CooccurrenceModulator(classification=classification, dim=1, hidden=1, threshold=0.5)
    modulator.class_embedding.copy_(torch.tensor([[1.0], [100]]))
    for layer in modulator.mlp[::2]:
        layer.weight.fill_(1)
        layer.bias.zero_()
    return modulator(torch.tensor([probabilities]), None).flatten().tolist()


def test_the_background_rule_and_confidence_gate():
    sure, unsure, background = [0.9, 0.05, 0.05], [0.3, 0.4, 0.3], [0.02, 0.08, 0.9]
    found = 0.9 * 1 + 0.4 * 100
    assert cooccurrence(SOFTMAX, [sure, unsure, background]) == pytest.approx([0, found, found])
    assert cooccurrence(SOFTMAX, [background] * 2) == [0, 0]


def test_with_sigmoids_background_is_a_best_score_under_the_threshold():
    offsets = cooccurrence(SigmoidFocal(num_classes=2), [[0.9, 0.6], [0.3, 0.4], [0.1, 0.7]])
    assert offsets == pytest.approx([0, 0.9 + 70, 0])


def test_adamixers_second_pass_starts_from_the_initial_boxes():
    model, seen = tiny_model("adamixer/r50_graph_1x").eval(), []
    model.decoder.stages[0].box_update.bias.data.fill_(0.3)
    model.two_pass.modulator.output.bias.data.fill_(math.pi)
    model.decoder.register_forward_pre_hook(lambda _, arguments: seen.append(arguments[1]))
    model([sample()])
    assert torch.equal(seen[0].boxes, seen[1].boxes)
    torch.testing.assert_close(seen[1].embeddings, seen[0].embeddings + math.pi)
