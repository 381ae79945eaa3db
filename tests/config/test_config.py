import os

import pytest
from omegaconf import OmegaConf

from adamixer import get_config
from adamixer.config import build, plain
from adamixer.engine.schedule import Schedule
from adamixer.errors import UserError
from support import ROOT


def config(*overrides):
    return get_config("adamixer/r50_1x", overrides)


@pytest.mark.parametrize(
    ("key", "text", "value"),
    [
        ("train.output_dir", "2024", "2024"),
        ("train.output_dir", "a,b=c/é (1)", "a,b=c/é (1)"),
        ("train.output_dir", "'a b'", "a b"),
        ("train.output_dir", "~/run", os.path.expanduser("~/run")),
        ("data.root", "${oc.env:HOME}", "${oc.env:HOME}"),
        ("train.init_checkpoint", "None", ""),
        ("optimizer.lr", "1e-4", 1e-4),
        ("train.epochs", "0.5", 0.5),
        ("train.clip_norm", "None", None),
        ("test.second_look", "true", True),
        ("test.score_threshold", "1", 1.0),
        ("model.frozen", "[backbone,neck]", ["backbone", "neck"]),
        ("model.backbone.options", "{drop_path_rate: 1e-1}", {"drop_path_rate": 0.1}),
    ],
)
def test_overrides_follow_the_present_type(key, text, value):
    found = plain(OmegaConf.select(config(f"{key}={text}"), key))
    assert found == value and type(found) is type(value)


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("train.epoch=1", "Did you mean train.epochs"),
        ("train.lr=1", "Did you mean optimizer.lr"),
        ("model.decoder.stage=1", "Did you mean model.decoder.stages"),
        ("train.epochs", "key=value"),
        ("train.batch_size=2.5", "whole number"),
        ("train.batch_size=0", "from 1 to 4,096"),
        ("train.max_minutes=soon", "a number"),
        ("test.second_look=maybe", "True or False"),
        ("train.precision=half", "auto, fp32, bf16 or fp16"),
        ("test.min_size=2000", "above test.max_size"),
        ("train.epochs=None", "length"),
        ("model.decoder.classification.gamma=1", "Change it there"),
        ("model.neck.dim=128", "Change it there"),
        ("model.decoder.groups=5", "multiple of the number of groups"),
        ("model.decoder.stages=None", "whole number"),
        ("model.backbone.name=resnet5O", "Did you mean resnet5"),
        ("model.frozen=[head]", "no part named"),
    ],
)
def test_mistakes_are_refused(override, message):
    with pytest.raises(UserError, match=message):
        build(config("model.backbone.name=test_resnet", override).model)


def test_names_and_paths_agree_and_loads_share_nothing(monkeypatch):
    config().model.queries.count = 7
    monkeypatch.chdir(ROOT / "configs/adamixer")
    assert plain(get_config("r50_1x.py")) == plain(config())
    assert config().model.queries.count == 100
    with pytest.raises(UserError, match="Did you mean adamixer/r50_1x"):
        get_config("adamixer/r50-1x")


def test_a_users_config_file(tmp_path):
    path = tmp_path / "mine.py"
    start = (
        "from adamixer import get_config\n"
        "cfg = get_config('adamixer/r50_3x')\n"
        "cfg.train.max_iter = 100000\n"
    )
    path.write_text(start)
    assert Schedule(get_config(path), 10).steps == 100000
    assert Schedule(get_config(path, ["train.epochs=2"]), 10).steps == 20
    assert get_config(path, ["model.decoder.dim=64"]).model.neck.dim == 64
    path.write_text(start + "cfg.train.epohcs = 3\n")
    with pytest.raises(UserError, match=r"Did you mean train\.epochs"):
        get_config(path)


def test_yaml_is_loaded_safely(tmp_path):
    (tmp_path / "c.yaml").write_text(f"model: !!python/object/apply:os.mkdir [{tmp_path}/ran]")
    with pytest.raises(UserError, match="Cannot load"):
        get_config(tmp_path / "c.yaml")
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("name", "drops", "epochs"),
    [("r50_1x", (8, 11), 12), ("r50_3x", (24, 33), 36), ("r50_2x", (16, 22), 24)],
)
def test_the_papers_schedules(name, drops, epochs):
    epoch = 7330
    schedule = Schedule(get_config(f"adamixer/{name}"), epoch)
    assert schedule.steps == epochs * epoch
    first, second = (drop * epoch for drop in drops)
    factors = {
        0: 0.001,
        250: 0.5005,
        500: 1,
        first - 1: 1,
        first: 0.1,
        second - 1: 0.1,
        second: 0.01,
    }
    for step, factor in factors.items():
        assert schedule.learning_rate(step, 0) == pytest.approx(2.5e-5 * factor)


def test_the_schedule_stretches_to_minutes_and_short_runs():
    timed = Schedule(config("train.max_minutes=2"), 10)
    assert timed.progress(10**6, 60) == 0.5
    assert timed.learning_rate(30, 60) == pytest.approx(2.5e-5)
    assert timed.learning_rate(30, 81) == pytest.approx(2.5e-6)
    assert Schedule(config("train.max_iter=10"), 10).learning_rate(1, 0) == pytest.approx(2.5e-5)
    assert Schedule(config("train.epochs=1", "train.max_minutes=9"), 10).progress(10, 1) == 1


@pytest.mark.parametrize(
    ("overrides", "lr"),
    [(["train.batch_size=64"], 5e-5), (["train.batch_size=64", "optimizer.lr=1e-3"], 1e-3)],
)
def test_the_learning_rate_follows_the_batch_unless_set(overrides, lr):
    assert Schedule(config(*overrides), 10).lr == pytest.approx(lr)
