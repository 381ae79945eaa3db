"""The README's commands, and the examples in it and the manual, run as they are written."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from adamixer import Predictor
from support import ROOT, TINY_ADAMIXER, train

BLOCKS = re.findall(r"^```(sh|python)\n(.*?)^```", (ROOT / "README.md").read_text(), re.M | re.S)


@pytest.mark.slow
def test_the_readme_runs(real_data, tmp_path):
    for name in ("train_net.py", "configs"):
        (tmp_path / name).symlink_to(ROOT / name)
    (tmp_path / "DATA").symlink_to(real_data / "bccd")
    (tmp_path / "photo.jpg").symlink_to(min((real_data / "coco/val2017").iterdir()))
    (tmp_path / "photos").mkdir()
    (tmp_path / "photos/a.jpg").symlink_to(min((real_data / "bccd/JPEGImages").iterdir()))
    programs = Path(sys.executable).parent
    env = {**os.environ, "PATH": f"{programs}{os.pathsep}{os.environ['PATH']}"}
    # `make` and `pip` would rebuild the environment that this runs in, and ten minutes is too long.
    stand_ins = {
        r"^make demo.*": "adamixer demo train.max_iter=80 train.max_minutes=None",
        r"^(make|pip) .*": "",
        r"train\.max_minutes=10": "train.max_iter=30",
    }
    for language, code in BLOCKS:
        for pattern, shorter in stand_ins.items():
            code = re.sub(pattern, shorter, code, flags=re.M)
        command = ["bash", "-euc", code] if language == "sh" else [sys.executable, "-c", code]
        result = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)
        assert result.returncode == 0, code + result.stdout + result.stderr
        assert language == "sh" or result.stdout, code

    assert json.loads((tmp_path / "output/demo/results.json").read_text())["bbox"]["AP50"] > 10
    found = json.loads((tmp_path / "found/detections.json").read_text())
    assert found["images"][0]["detections"]
    for path in ("output/mine/report.html", "output/found/a.jpg", "model.onnx"):
        assert (tmp_path / path).stat().st_size > 1000


def test_the_manuals_recipe_trains(tiny, tmp_path, monkeypatch):
    page = (ROOT / "docs/extending.md").read_text()
    recipe, config = re.findall(r"^```python\n(.*?)^```", page, re.M | re.S)
    (tmp_path / "recipes.py").write_text(recipe)
    (tmp_path / "mine.py").write_text(config)
    monkeypatch.syspath_prepend(tmp_path)
    train(*tiny, f"--config-file={tmp_path / 'mine.py'}", "train.max_iter=1")
    assert json.loads((tmp_path / "run/metrics.json").read_text())["loss_size"] > 0
    weights = tmp_path / "run/model_final.pth"
    assert Predictor(tmp_path / "mine.py", weights, TINY_ADAMIXER).class_names[0] == "circle"
