"""A run folder of release 0.1.0 resumes. The release comes from the repository's history."""

import os
import subprocess
import sys

import pytest
import torch

from support import ROOT, TINY_ADAMIXER, tiny_settings, train, weights

RELEASE = "a8ab595"


@pytest.fixture(scope="module")
def release(tmp_path_factory):
    folder = tmp_path_factory.mktemp("release")
    archive = subprocess.run(["git", "archive", RELEASE], cwd=ROOT, capture_output=True)
    if archive.returncode:
        pytest.skip("needs the repository's history")
    subprocess.run(["tar", "x"], input=archive.stdout, cwd=folder, check=True)
    (folder / "configs").rename(folder / "projects/AdaMixer/adamixer/configs")
    path = os.pathsep.join([str(folder / "projects/AdaMixer"), os.environ.get("PYTHONPATH", "")])

    def run(*arguments):
        command = [sys.executable, folder / "train_net.py", *arguments]
        subprocess.run(command, env={**os.environ, "PYTHONPATH": path}, check=True)

    return run


@pytest.mark.slow
@pytest.mark.parametrize("config", ["adamixer/r50_1x", "adamixer/r18_quick", "detr/r50_graph"])
def test_it_goes_on_as_the_release_would(release, config, shapes, tmp_path):
    settings = tiny_settings(shapes, tmp_path, config.replace("r18_quick", "r50_1x"))
    if "quick" in config:
        own = [each for each in settings if each.startswith(("train.", "data.root", "test."))]
        settings = [f"--config-file={config}", *TINY_ADAMIXER, *own, "optimizer.lr=1e-3"]
    settings += ["train.max_iter=4", "train.checkpoint_period=2", "optimizer.eps=1e-3"]
    release(*settings)
    assert "trained_on" not in torch.load(tmp_path / "model_final.pth")
    expected, halfway = (
        weights(tmp_path / n) for n in ("model_final.pth", "checkpoint_000000002.pth")
    )
    for own_config in ([], [f"--config-file={tmp_path / 'config.yaml'}"]):
        for name in ("model_final.pth", "checkpoint_000000004.pth"):
            (tmp_path / name).unlink()
        train(*(own_config or settings), "--resume")
        torch.testing.assert_close(
            weights(tmp_path / "model_final.pth"), expected, rtol=0, atol=2e-5
        )
    assert max((expected[key] - halfway[key]).abs().max() for key in expected) > 1e-4
