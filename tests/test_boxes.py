import pytest
import torch
import torchvision
from hypothesis import given
from hypothesis import strategies as st

from adamixer import boxes

corner, side = st.floats(-500, 2000), st.floats(0.5, 2000)
box = st.builds(lambda x, y, w, h: [x, y, x + w, y + h], corner, corner, side, side)
some = st.lists(box, min_size=1, max_size=5).map(lambda b: torch.tensor(b, dtype=torch.float64))


def test_xyzr_by_hand():
    assert boxes.to_xyzr(torch.tensor([10.0, 0, 14, 16])).tolist() == [12, 8, 3, 2]


@given(some)
def test_xyzr_round_trip(a):
    torch.testing.assert_close(boxes.from_xyzr(boxes.to_xyzr(a)), a)


@given(some, some)
def test_generalized_iou_is_torchvisions(a, b):
    expected = torchvision.ops.generalized_box_iou(a, b)
    torch.testing.assert_close(boxes.generalized_iou(a[:, None], b), expected)


def test_foreground_is_the_first_box():
    small, large = torch.tensor([[2.0, 2, 4, 4], [0, 0, 10, 10]])
    assert boxes.intersection_over_foreground(small, large) == 1
    assert boxes.intersection_over_foreground(large, small).item() == pytest.approx(0.04)
    assert boxes.intersection_over_foreground(small, small + 5) == 0
