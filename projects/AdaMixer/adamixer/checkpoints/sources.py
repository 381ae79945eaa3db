"""Finding a checkpoint and telling its format. Nothing here runs code from a file."""

import os
import pickle
import re
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from huggingface_hub import hf_hub_download

from ..errors import UserError
from . import authors, huggingface
from .format import Checkpoint


def read_checkpoint(source: str | os.PathLike[str]) -> Checkpoint:
    """Read ours, the AdaMixer authors', a plain state dict, or a `transformers` DETR.

    `source` is a file, a `transformers` folder, or the name of one on the Hugging Face hub.
    """
    name, path = os.fspath(source), Path(source).expanduser()
    if path.is_dir():
        return _read_folder(path, name)
    if not path.exists():
        if re.fullmatch(r"\w[\w-]*/[\w-]+", name) and not path.parent.exists():
            return _read_folder(_download(name), name)
        raise UserError(f"There are no weights at {name}.")

    stored = read_file(path)
    if "format_version" in stored:
        checkpoint = Checkpoint.from_dict(stored, name)
        checkpoint.model = weights_in(checkpoint.model, path)
        return checkpoint
    weights = weights_in(stored, path)
    if authors.recognises(weights):
        return authors.convert(weights, stored.get("meta"), name)
    if huggingface.recognises(weights):
        return huggingface.convert(weights, path.with_name("config.json"), name)
    return Checkpoint(weights, source=name)


def read_file(path: Path) -> dict[str, Any]:
    try:
        if path.suffix == ".safetensors":
            stored = safetensors.torch.load_file(path)
        else:
            stored = torch.load(path, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError as error:
        raise UserError(
            f"{path} is not a file of tensors and plain values. It is not opened, because that "
            "could run code from it."
        ) from error
    except Exception as error:  # a damaged file can fail in any way
        reason = str(error) or "it is empty or cut short"
        raise UserError(f"Cannot read weights from {path}: {reason}") from error
    if not isinstance(stored, dict):
        raise UserError(f"{path} holds no named weights.")
    return stored


def weights_in(stored: dict[str, Any], path: Path) -> dict[str, torch.Tensor]:
    weights = stored.get("state_dict", stored.get("model", stored))
    if not isinstance(weights, dict) or not all(map(torch.is_tensor, weights.values())):
        raise UserError(f"{path} holds no named weights.")
    return {str(key).removeprefix("module."): value for key, value in weights.items()}


def _read_folder(folder: Path, name: str) -> Checkpoint:
    for file in (folder / "model.safetensors", folder / "pytorch_model.bin"):
        if file.is_file():
            weights = weights_in(read_file(file), file)
            if not huggingface.recognises(weights):
                raise UserError(f"{name} is not a DETR for object detection.")
            return huggingface.convert(weights, folder / "config.json", name)
    raise UserError(f"{name} is a folder with no model.safetensors. Name a checkpoint file in it.")


def _download(repository: str) -> Path:
    try:
        hf_hub_download(repository, "config.json")
        return Path(hf_hub_download(repository, "model.safetensors")).parent
    except Exception as error:  # the hub's client has no common base for its errors
        raise UserError(
            f"{repository} is not a local path, and the Hugging Face hub did not give it "
            f"({type(error).__name__}). Check the name, or download it and give the folder."
        ) from error
