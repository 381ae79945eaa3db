import pytest
import timm
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st

from adamixer.modeling import DetailedViT, TimmBackbone
from adamixer.modeling.adamixer.probe import Probe
from adamixer.objectives import ObjectnessAndClass
from adamixer.structures import Features


def probe(channels, classes):
    return Probe(channels, ObjectnessAndClass(num_classes=classes))


@given(*[st.floats(60, 100)] * 2, *[st.floats(4, 60)] * 2)
def test_pooling_is_centred_on_the_box(x, y, width, height):
    centres = torch.arange(10) * 16.0 + 8
    level = torch.stack(torch.meshgrid(centres, centres, indexing="xy"))[None]
    box = torch.tensor([[[x - width / 2, y - height / 2, x + width / 2, y + height / 2]]])
    pooled = probe(2, 1).pool(Features([level], [16], None, None), box)
    assert pooled.flatten().tolist() == pytest.approx([x, y], abs=2.5)  # of a 16-pixel cell


def test_the_fit_nears_the_best_possible_rule_and_is_calibrated():
    means, mixing = torch.randn(4, 12) * 0.4, torch.eye(12) + 0.2 * torch.randn(12, 12)
    classes = torch.arange(4000) % 4
    latent = means[classes] + torch.randn(4000, 12)
    x, fitted = latent @ mixing * 30 + 7, probe(12, 4)
    assert fitted.needs_fit
    claimed = fitted.fit(x[:2000], classes[:2000], torch.arange(2000))
    sure, named = fitted.classifier((x[2000:] - fitted.mean) / fitted.std)[:, :4].softmax(1).max(1)
    accuracy = (named == classes[2000:]).float().mean()
    best = (torch.cdist(latent[2000:], means).argmin(1) == classes[2000:]).float().mean()
    assert accuracy > best - 0.02 and best < 0.9 and not fitted.needs_fit
    assert abs(claimed - accuracy) < 0.04 and abs(sure.mean() - accuracy) < 0.06


def test_one_box_of_each_class_is_enough_and_objectness_keeps_its_meaning():
    x, fitted = torch.randn(2, 8) + 3, probe(8, 3)
    torch.nn.init.normal_(fitted.classifier.weight[-1])
    objectness = fitted.classifier(x)[:, -1]
    assert fitted.fit(x, torch.tensor([2, 0]), torch.zeros(2)) is None
    logits = fitted.classifier((x - fitted.mean) / fitted.std)
    assert logits[:, :3].argmax(1).tolist() == [2, 0]
    torch.testing.assert_close(logits[:, -1], objectness, atol=1e-4, rtol=0)


def test_objectness_and_class_against_a_loop():
    scheme, logits = ObjectnessAndClass(num_classes=3), torch.randn(1, 1, 5, 4)
    labels, ious = torch.tensor([[[3, 1, 3, 0, 3]]]), torch.tensor([[[0, 0.8, 0, 0.5, 0]]])
    expected, pairs = 0, []
    for query, (row, label, iou) in enumerate(zip(logits[0, 0], labels[0, 0], ious[0, 0])):
        p, classes = row[3].sigmoid(), row[:3].softmax(0)
        pairs += [(float(p * classes[k]), k, query) for k in range(3)]
        if label == 3:
            expected -= p**1.5 * (1 - p).log()
        else:
            expected += F.binary_cross_entropy(p, iou**1.5) - iou * classes[label].log()
    torch.testing.assert_close(scheme.loss(logits, labels, ious, 5, 2)[0], expected / 2)
    _, classes, queries = scheme.select(logits[0])
    best = [pair[1:] for pair in sorted(pairs, reverse=True)[:5]]
    assert list(zip(classes[0].tolist(), queries[0].tolist())) == best


@pytest.mark.parametrize("name", ["test_vit", "vit_small_patch14_reg4_dinov2"])
@torch.no_grad()
def test_the_tokens_are_timms_at_its_own_size(name):
    theirs = timm.create_model(name, num_classes=0).eval()
    detail = TimmBackbone(name="test_resnet", weights="random", levels=2, skip=2)
    blocks = [2, len(theirs.blocks)]
    ours = DetailedViT(name=name, blocks=blocks, detail=detail, weights="random").eval()
    ours.body.load_state_dict(theirs.state_dict())
    images = torch.randn(1, 3, *(16 * side for side in theirs.patch_embed.grid_size))
    resized = F.interpolate(images, theirs.patch_embed.img_size, mode="bilinear")
    expected = theirs.get_intermediate_layers(resized, [1, blocks[1] - 1], reshape=True, norm=True)
    torch.testing.assert_close(ours(images)["tokens"], torch.cat(expected, 1), atol=1e-4, rtol=0)
