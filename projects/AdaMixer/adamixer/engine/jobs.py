"""The two jobs of `train_net.py`, as each process runs them."""

import contextlib
import logging
from dataclasses import replace
from pathlib import Path

from detectron2.utils import comm
from detectron2.utils.events import JSONWriter, TensorboardXWriter
from omegaconf import DictConfig

from ..assembly import describe, initialise, trained_model
from ..checkpoints import Checkpoint, read_checkpoint
from ..config import build
from ..data import Data, prepare_data
from ..data.loader import Batches, seed_everything, take_fraction
from ..data.mapper import Mapper
from ..data.views import Views
from ..devices import choose_device
from ..errors import Interrupted, UserError
from ..files import write_json
from .derived import derive_settings
from .distributed import on_main
from .evaluation import Evaluation
from .folder import RunFolder
from .hooks import Evaluate, LogProgress, Save, WriteMetrics
from .logs import start_logging
from .reporting import report_evaluation, report_training
from .resuming import check_same_run, run_identity
from .trainer import Trainer

logger = logging.getLogger(__name__)


def evaluate(cfg: DictConfig, checkpoint: Checkpoint) -> dict[str, float]:
    """Score a checkpoint. Of a training run's files, only the results, report and log change."""
    folder = RunFolder(cfg.train.output_dir)
    on_main(folder.create)
    start_logging(folder.log)
    data = _prepare(cfg, training=False)
    if checkpoint.class_names is None:
        logger.info(f"{checkpoint.source} names no classes; taking the data's, in order.")
        cfg.model.classification.num_classes = len(data.class_names)
    evaluation = Evaluation(cfg, data, checkpoint.class_names or data.class_names)
    scores = evaluation(trained_model(cfg, checkpoint).to(choose_device(cfg.train.device)))
    report_evaluation(folder, checkpoint, evaluation)
    return scores


def train(cfg: DictConfig, resume: bool = False) -> None:
    folder = RunFolder(cfg.train.output_dir)
    with contextlib.ExitStack() as stack:
        on_main(lambda: stack.enter_context(folder.locked()))
        resume_point = on_main(lambda: folder.resume_point(resume))
        start_logging(folder.log)
        if resume and resume_point is None:
            logger.warning(f"{folder.path} has no checkpoint to resume, so the run starts now.")
        _train(cfg, folder, resume_point)


def _prepare(cfg: DictConfig, training: bool, stored: dict | None = None) -> Data:
    settings = cfg.data
    data = prepare_data(
        settings.root or None, settings.train or None, settings.val or None, training=training
    )
    if training:
        derive_settings(cfg, take_fraction(data.train, settings.fraction, cfg.train.seed), stored)
    if data.max_objects > cfg.model.queries.count:
        logger.warning(
            f"An image has {data.max_objects} objects, but {cfg.model.queries.count} queries can "
            "find only that many. Raise model.queries.count; evaluation's cap follows it."
        )
    return data


def _build_trainer(cfg: DictConfig, data: Data, fresh: bool) -> Trainer:
    settings = cfg.train
    records = take_fraction(data.train, cfg.data.fraction, settings.seed)
    mapper = Mapper(build(cfg.data.augmentations), training=True)
    layout = records, mapper, settings.batch_size, settings.images_per_pass, settings.seed
    batches = Batches(*layout)
    if cfg.data.views:
        batches = Views(*layout, count=cfg.data.views, repeats=cfg.data.repeats)
    device = choose_device(settings.device)
    seed_everything(settings.seed)
    model = build(cfg.model)
    if fresh:
        initialise(model, cfg, data.class_names)
    trainer = Trainer(cfg, model.to(device), batches)

    sizes = [sum(p.numel() for p in each) / 1e6 for each in (trainer.trained, model.parameters())]
    logger.info(
        f"Training {sizes[0]:.1f}M of {type(model).__name__}'s {sizes[1]:.1f}M parameters on "
        f"{len(records)} images for {trainer.schedule}. Batch size {settings.batch_size}, learning "
        f"rate {trainer.schedule.lr:.3g}, {trainer.precision}, {comm.get_world_size()} x {device}."
    )
    return trainer


def _train(cfg: DictConfig, folder: RunFolder, resume_point: Path | None) -> None:
    state = read_checkpoint(resume_point).training if resume_point else None
    if resume_point and state is None:
        raise UserError(f"{resume_point} holds no training state.")
    if cfg.train.seed < 0:
        drawn = state["run"]["config"]["train"]["seed"] if state else comm.shared_random_seed()
        cfg.train.seed = int(drawn)
    data = _prepare(cfg, training=True, stored=state["run"]["config"] if state else None)
    cfg.model.classification.num_classes = len(data.class_names)
    identity = run_identity(cfg, data)
    if state:
        check_same_run(state["run"], identity, str(resume_point))
    trainer = _build_trainer(cfg, data, fresh=state is None)

    def snapshot() -> Checkpoint:
        weights, config = trainer.model_for_use.state_dict(), describe(trainer.model, cfg)
        return Checkpoint(dict(weights), data.class_names, data.category_ids, config)

    def save() -> None:
        checkpoint = replace(snapshot(), training={**trainer.state_dict(), "run": identity})
        folder.save_checkpoint(checkpoint, trainer.steps, cfg.train.keep_checkpoints)

    def record_start() -> None:
        folder.save_config(cfg)
        folder.forget_metrics_from(trainer.steps)
        if data.made_split:
            write_json(folder.path / "split.json", data.made_split)

    scoring = None
    if cfg.train.evaluations or cfg.train.eval_period:
        scoring = Evaluate(Evaluation(cfg, data, data.class_names), folder, snapshot)
    trainer.register_hooks([LogProgress(), Save(save, scoring), scoring])
    if state:
        trainer.load_state_dict(state)
        state.clear()  # the optimiser keeps what it needs; this frees the rest
        logger.info(f"Resuming from {resume_point}, after step {trainer.steps}.")
    on_main(record_start)
    if comm.is_main_process():
        board = TensorboardXWriter(str(folder.path), purge_step=trainer.steps)
        writers = [JSONWriter(str(folder.metrics)), board]
        trainer.register_hooks([WriteMetrics(writers, cfg.train.log_period)])

    try:
        trainer.train()
    except Interrupted:
        logger.info(f"Stopped, and saved after step {trainer.steps}. Add --resume to go on.")
        raise
    # The last step is always evaluated by the process that gets here, also after resuming.
    on_main(lambda: (scoring.scored() if scoring else snapshot()).save(folder.final))
    logger.info(f"Saved {folder.final}.")
    report_training(folder, trainer, scoring)
