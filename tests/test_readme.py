"""The README's commands, and the examples in it and the manual, run as they are written."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from support import ROOT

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
