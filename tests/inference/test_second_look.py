import numpy as np
import pytest
import torch
from detectron2.structures import Boxes, Instances
from hypothesis import given
from hypothesis import strategies as st

from adamixer.inference.second_look import SecondLook


def found(size, *rows):
    """Rows of x0, y0, x1, y1, score, class."""
    table = torch.tensor(rows, dtype=torch.float32).view(-1, 6)
    boxes, classes = Boxes(table[:, :4].clone()), table[:, 5].long()
    return Instances(size, pred_boxes=boxes, scores=table[:, 4].clone(), pred_classes=classes)


def rows(instances):
    fields = instances.pred_boxes.tensor, instances.scores[:, None], instances.pred_classes[:, None]
    return torch.cat(fields, 1).numpy()


def test_no_second_pass_without_enough_small_objects():
    calls = []

    def detect(image):
        calls.append(image.shape)
        return found((480, 640), [0, 0, 300, 300, 0.99, 0], [10, 10, 30, 30, 0.4, 0])

    assert len(SecondLook()(detect, np.zeros((480, 640, 3), np.uint8))) == 2
    assert calls == [(480, 640, 3)]


@given(st.integers(1, 12))
def test_the_window_holds_the_most_small_score_at_any_resolution(k):
    boxes = [[10, 10, 30, 30, 0.9, 0], [600, 440, 620, 460, 0.6, 0], [560, 400, 590, 430, 0.6, 1]]
    scaled = np.array(boxes) * [k, k, k, k, 1, 1]
    window = SecondLook().choose_window(found((480 * k, 640 * k), *scaled.tolist()))
    assert window == (256 * k, 192 * k, 640 * k, 480 * k)


def test_the_second_pass_sees_the_original_pixels_of_its_window():
    image, seen = np.random.default_rng(0).integers(0, 256, (480, 640, 3), np.uint8), []

    def detect(pixels):
        seen.append(pixels)
        return found(pixels.shape[:2], *([[600, 440, 620, 460, 0.9, 0]] if len(seen) == 1 else []))

    SecondLook()(detect, image)
    assert np.array_equal(seen[1], image[192:, 256:])


def test_merging_by_hand():
    first = found(
        (480, 640),
        [300, 200, 500, 400, 0.95, 0],  # large: stays
        [10, 10, 30, 30, 0.85, 0],  # outside the window: stays
        [250, 300, 270, 320, 0.75, 0],  # across the window's edge: stays
        [400, 300, 420, 320, 0.6, 1],  # seen again: the new score, and a box between the two
        [500, 300, 520, 320, 0.8, 1],  # seen again only as another class: half the score
    )
    second = found(
        (288, 384),
        [146, 108, 166, 128, 0.9, 1],
        [244, 108, 264, 128, 0.7, 2],
        [364, 268, 384, 288, 0.65, 0],  # at the image's own edge: new
        [0, 108, 14, 128, 0.99, 0],  # cut by the window: left out
        [40, 10, 240, 210, 0.99, 0],  # large: left out
    )
    expected = [
        [300, 200, 500, 400, 0.95, 0],
        [401.4, 300, 421.4, 320, 0.9, 1],
        [10, 10, 30, 30, 0.85, 0],
        [250, 300, 270, 320, 0.75, 0],
        [500, 300, 520, 320, 0.7, 2],
        [620, 460, 640, 480, 0.65, 0],
        [500, 300, 520, 320, 0.4, 1],
    ]
    merged = SecondLook().merge(first, second, (256, 192, 640, 480))
    assert merged.image_size == (480, 640)
    assert rows(merged) == pytest.approx(np.array(expected))
