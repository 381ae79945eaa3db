"""YOLO: a text file for each image, and class names in data.yaml, classes.txt or obj.names."""

import os
import re
from collections.abc import Iterable
from functools import cache, partial
from typing import Any

import yaml

from ..errors import UserError
from .files import (
    MAX_LABEL_BYTES,
    MAX_LIST_BYTES,
    MAX_YAML_BYTES,
    Finder,
    by_split,
    fold,
    is_absolute,
    is_image,
    mentions,
    names_in,
    read_lines,
    read_text,
    stem,
    walk,
)
from .labels import (
    Box,
    Sample,
    Source,
    Split,
    distinct_names,
    integer,
    number,
    polygon_bounds,
    role,
)
from .report import Report

_NAME_FILES = ("classes.txt", "obj.names", "classes.names", "_darknet.labels")
_USUAL_STEMS = ("data", "dataset")


def find(root: str, files: list[str]) -> Source | None:
    """A dataset that a YAML file describes."""
    paths = [
        path
        for path in files
        if path.lower().endswith((".yaml", ".yml"))
        and path[len(root) :].count(os.sep) <= 2
        and (stem(path) in _USUAL_STEMS or mentions(path, rb"(?m)^[^\w\s]*names\W*:"))
    ]
    if not paths:
        return None
    paths = [path for path in paths if stem(path) in _USUAL_STEMS] or paths
    paths = [path for path in paths if os.path.dirname(path) == root] or paths
    if len(paths) > 1:
        raise UserError(f"{' and '.join(paths)} each describe a dataset; give the path of one.")
    path = paths[0]
    config = _parse(path)
    reader = _Reader(_names(config, path), keypoints="kpt_shape" in config)
    entries = {
        name: _paths(value, f"{path}, {name}")
        for name, value in config.items()
        if role(name) and value and value not in ("null", "~", "None")
    }
    if not entries:
        return _by_folder(root, walk(os.path.dirname(path)), reader)
    if entries.get("val") == entries.get("train"):  # a placeholder: YOLO insists on the key
        entries.pop("val", None)
    base = str(config["path"]) if isinstance(config.get("path"), str) else ""
    read = partial(reader.read_entries, path, base)
    return Source("YOLO", {name: partial(read, value) for name, value in entries.items()})


def find_without_yaml(root: str, files: list[str]) -> Source | None:
    """A dataset as labelImg, Darknet and CVAT save it, with a plain list of names."""
    lists = {
        tuple(read_text(path, MAX_YAML_BYTES).rstrip().splitlines()): path
        for path in files
        if os.path.basename(path).lower() in _NAME_FILES
    }
    if not lists:
        return None
    if len(lists) > 1:
        raise UserError(f"{' and '.join(lists.values())} list different classes.")
    [(names, path)] = lists.items()
    return _by_folder(root, files, _Reader(_names({"names": list(names)}, path)))


def _by_folder(root: str, files: Iterable[str], reader: "_Reader") -> Source:
    groups = by_split(filter(is_image, files), root)
    return Source("YOLO", {name: partial(reader.read, images) for name, images in groups.items()})


def _paths(value: Any, where: str) -> list[str]:
    paths = value if isinstance(value, list) else [value]
    if not all(isinstance(path, str) for path in paths):
        raise UserError(f"{where}: a split should be a path or a list of paths")
    return paths


def _parse(path: str) -> dict:
    text = read_text(path, MAX_YAML_BYTES)
    try:
        # This loader builds only text, lists and maps, and never copies what an alias stands for.
        # It also keeps classes named "no", "on" or "007" as they are written.
        config = yaml.load(text, yaml.BaseLoader)
    except RecursionError:
        raise UserError(f"{path}: nested too deeply") from None
    except (yaml.YAMLError, ValueError, OverflowError) as error:
        raise UserError(f"{path}: not valid UTF-8 YAML: {error}") from None
    return config if isinstance(config, dict) else {}


def _names(config: dict, path: str) -> dict[int, str]:
    names = config.get("names")
    try:
        if not names or not isinstance(names, list | dict):
            raise UserError('it needs "names", a list of classes or a map from id to name')
        pairs = names.items() if isinstance(names, dict) else enumerate(names)
        result = distinct_names((integer(class_id), name) for class_id, name in pairs)
        if config.get("nc") and integer(config["nc"]) != len(result):
            raise UserError(f'"nc" is {config["nc"]}, but there are {len(result)} names')
    except UserError as error:
        raise UserError(f"{path}: {error}") from None
    return result


class _Reader:
    def __init__(self, names: dict[int, str], keypoints: bool = False) -> None:
        self.names = names
        self.keypoints = keypoints
        self.finder = Finder()

    def read_entries(self, path: str, base: str, entries: list[str], report: Report) -> Split:
        """A split as the YAML file gives it: folders of images, or files that list images."""
        here = os.path.dirname(path)
        base = os.path.normpath(os.path.join(here, base.replace("\\", "/")))
        # "path" often names the place that the dataset was copied from.
        bases = [base, here] if base.startswith(here + os.sep) else [here, base]
        images: list[str] = []
        for entry in dict.fromkeys(entries):
            found = self._resolve(entry, bases)
            if found is None:
                expected = os.path.normpath(os.path.join(bases[0], entry))
                raise UserError(f"{path} names {entry}, but {expected} does not exist")
            if os.path.isdir(found):
                images += filter(is_image, walk(found))
                continue
            for line, name in read_lines(found, MAX_LIST_BYTES):
                # CVAT puts "data/" before every name.
                places = [os.path.dirname(found), *bases]
                image = self._resolve(name, places)
                if image := image or self._resolve(name.removeprefix("data/"), places):
                    images.append(image)
                else:
                    kind = f"Missing images (looked in {', '.join(dict.fromkeys(places))})"
                    report.error(kind, f"{found}, line {line}: {name}")
        return self.read(list(dict.fromkeys(images)), report)

    def _resolve(self, entry: str, bases: list[str]) -> str | None:
        entry = entry.replace("\\", "/")
        # Roboflow writes ../train/images for the train/images beside data.yaml.
        tries = [re.sub(r"^(\.\./)+", "", entry), entry]
        if is_absolute(entry):  # perhaps of another machine: try its ends, longest first
            parts = entry.strip("/").split("/")[-16:]
            tries += ["/".join(parts[start:]) for start in range(len(parts) - 1)]
            tries += parts[-1:] if role(parts[-1]) else []
        paths = (os.path.join(base, name) for name in tries for base in bases)
        return next(filter(None, map(self.finder, paths)), None)

    def read(self, images: list[str], report: Report) -> Split:
        samples = []
        label_files = cache(self._label_files)
        for image in images:
            path = label_files(os.path.dirname(image)).get(fold(stem(image)))
            if path is None:
                report.note("Images with no label file, taken as background", image)
            samples.append(Sample(image, path or image, self._boxes(path, report) if path else []))
        used = {sample.source for sample in samples}
        for folder in dict.fromkeys(map(os.path.dirname, images)):
            present = {fold(stem(name)) for name in names_in(folder) if is_image(name)}
            for name, path in label_files(folder).items():
                if path not in used and name not in present and name != "classes":
                    report.note("Text files with no image, skipped", path)
        return Split(samples, {name: class_id for class_id, name in self.names.items()})

    def _label_files(self, folder: str) -> dict[str, str]:
        """The text files for a folder's images: under labels/ for images/, or beside them."""
        twin = re.sub(r"(?i)(.*)/(?:jpeg)?images(?=/|$)", r"\1/labels", folder, count=1)
        places = filter(None, map(self.finder, [folder, f"{folder}/labels", twin]))
        return {
            fold(stem(name)): os.path.join(place, name)
            for place in places
            for name in names_in(place)
            if name.lower().endswith(".txt")
        }

    def _boxes(self, path: str, report: Report) -> list[Box]:
        boxes = []
        try:
            for line, text in read_lines(path, MAX_LABEL_BYTES):
                try:
                    boxes.append(self._box(text))
                except UserError as error:
                    raise UserError(f"{path}, line {line}: {error}") from None
        except UserError as error:
            report.error("Labels that cannot be read", str(error))
        return boxes

    def _box(self, text: str) -> Box:
        # Spreadsheets add quotes, semicolons, and separators for empty cells.
        text = text.partition("#")[0].replace('"', "").rstrip(", ")
        fields = text.replace(";", " ").replace(", ", " ").split()
        if len(fields) == 1:  # commas between the values, so not inside them
            fields = fields[0].split(",")
        if self.keypoints:
            fields = fields[:5]
        if len(fields) < 5 or len(fields) % 2 == 0:
            raise UserError(
                "a row is a class id, then x, y, width and height or a polygon's points; "
                f"this one has {len(fields)} values"
            )
        class_id, values = integer(fields[0]), list(map(number, fields[1:]))
        if class_id not in self.names:
            known = f"{min(self.names)} to {max(self.names)}"
            raise UserError(f"class id {class_id} is not among the names, whose ids are {known}")
        if abs(extreme := max(values, key=abs)) > 2:
            raise UserError(f"{extreme:g} is not a fraction of the image's size, from 0 to 1")
        if len(values) > 4:
            return Box(self.names[class_id], *polygon_bounds(values), relative=True)
        x, y, width, height = values
        return Box(
            self.names[class_id], x - width / 2, y - height / 2, width, height, relative=True
        )
