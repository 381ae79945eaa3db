import logging
import os
from pathlib import Path

import pytest
import torch
from hypothesis import settings

from adamixer.data.shapes import write_shapes
from support import MEMORISING, tiny_settings, train

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # some tests import it themselves
settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=40)
settings.load_profile("seeded")


def pytest_runtest_setup(item):
    if item.get_closest_marker("cuda") and not torch.cuda.is_available():
        pytest.skip("needs a GPU")


@pytest.fixture(autouse=True)
def isolated():
    """Seed each test, and undo a run's logging set-up, which would hide records from caplog."""
    package = logging.getLogger("adamixer")
    package.handlers, package.propagate = [], True
    package.setLevel(logging.INFO)
    torch.manual_seed(0)


@pytest.fixture(scope="session")
def real_data():
    path = Path(__file__).resolve().parents[2] / "shared/data"
    if not path.is_dir():
        pytest.skip("needs ../shared/data")
    return path


@pytest.fixture(scope="session")
def shapes(tmp_path_factory):
    root = tmp_path_factory.mktemp("shapes")
    write_shapes(root, {"train": 8, "valid": 3}, size=64)
    return root


@pytest.fixture
def tiny(shapes, tmp_path):
    """Overrides of adamixer/r50_1x for a run that takes a moment, into tmp_path/run."""
    return tiny_settings(shapes, tmp_path / "run")


@pytest.fixture(scope="session")
def short_run(shapes, tmp_path_factory):
    """The folder of four steps of the tiny AdaMixer, for tests of files. Leave it as it is."""
    folder = tmp_path_factory.mktemp("short_run")
    train(*tiny_settings(shapes, folder), "train.max_iter=4", "train.evaluations=1")
    return folder


@pytest.fixture(scope="session")
def trained(shapes, tmp_path_factory):
    """The folder of a tiny AdaMixer that has learned the validation images. Leave it as it is."""
    folder = tmp_path_factory.mktemp("trained")
    train(*tiny_settings(shapes, folder), *MEMORISING, "train.max_iter=200", "train.evaluations=1")
    return folder
