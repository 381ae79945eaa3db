import json

import pytest

from adamixer.cli import COMMANDS, main
from support import TINY_ADAMIXER, train


@pytest.mark.parametrize("command", COMMANDS)
def test_each_command_has_help(command, capsys):
    with pytest.raises(SystemExit, match="0"):
        main([command, "--help"])
    assert f"usage: adamixer {command}" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("argument", "message"),
    [
        ("train.epoch=2", "Did you mean train.epochs"),
        ("train.device=gpu", "auto, cpu or cuda"),
        ("train.device=mps", "auto, cpu or cuda"),
        ("train.lr_factors={backbon: 0.1}", "no module has that name"),
        ("train.init_checkpoint=absent.pth", "no weights at absent.pth"),
        ("train.backbone_weights=absent.pth", "imagenet, random or a file"),
        ("data.root=absent", "absent"),
        ("--num-machines=2", "--dist-url"),
    ],
)
def test_mistakes_end_in_a_message_and_do_not_block_the_folder(tiny, argument, message):
    with pytest.raises(SystemExit, match=f"(?s)^Error: .*{message}"):
        train(*tiny, argument)
    train(*tiny, "train.max_iter=1")


def test_the_demo_writes_scores_and_pictures_and_can_be_repeated(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr("adamixer.commands.demo.IMAGES", {"train": 4, "valid": 2})
    quick = [*TINY_ADAMIXER, "train.backbone_weights=random", "train.max_iter=2"]
    for _ in range(2):
        assert main(["demo", f"--output={tmp_path}", *quick]) == 0
        assert str(tmp_path / "detections") in capsys.readouterr().out
    assert len(list(tmp_path.glob("detections/*.png"))) == 2
    assert "AP50" in json.loads((tmp_path / "results.json").read_text())["bbox"]


def test_a_fine_tunes_own_command_does_not_score_its_starting_weights(tiny, trained, tmp_path):
    command = [*tiny, f"train.init_checkpoint={trained / 'model_final.pth'}", "train.max_iter=1"]
    train(*command)
    with pytest.raises(SystemExit, match=r"started from .* Add --resume"):
        train(*command, "--eval-only")
    train(*command, "--eval-only", "--resume")
    train(*command, "--eval-only", f"train.output_dir={tmp_path / 'other'}")
