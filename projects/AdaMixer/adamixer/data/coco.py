"""COCO JSON, in the standard layout and in those of Roboflow, CVAT and similar tools."""

import json
import os
import re
import reprlib
from functools import partial
from typing import Any

from ..errors import UserError
from .files import (
    MAX_JSON_BYTES,
    Finder,
    is_absolute,
    mentions,
    names_in,
    read_text,
    split_folder,
    stem,
)
from .labels import (
    Box,
    Sample,
    Source,
    Split,
    class_name,
    distinct_names,
    flag,
    integer,
    number,
    polygon_bounds,
    role,
    stated_size,
)
from .report import Report

_OTHER_TASKS = ("captions_", "person_keypoints_", "stuff_", "panoptic_", "image_info_")
_FILLER = re.compile(r"(?<![a-z])(instances?|annotations?|labels?|coco)(?![a-z])", re.IGNORECASE)
_USUAL_NAME = re.compile(r"instances_.*|_annotations\.coco|(train|val|valid|test)\d*")
_KEYS = rb'"(info|licenses|images|annotations|categories)"\s*:\s*[\[{]'


def find(root: str, files: list[str]) -> Source | None:
    paths = [
        path
        for path in files
        if path.lower().endswith(".json")
        and path[len(root) :].count(os.sep) <= 4
        and not stem(path).startswith(_OTHER_TASKS)
        and (_USUAL_NAME.fullmatch(stem(path)) or mentions(path, _KEYS))
    ]
    names = [_split_name(path, root) for path in paths]
    source = Source("COCO", {})
    for name, path in zip(names, paths):
        key = name if names.count(name) == 1 else os.path.relpath(path, root)
        source.splits[key] = partial(read, path, _image_folders(path, name, root))
    return source if paths else None


def _split_name(path: str, root: str) -> str:
    name = _FILLER.sub("", stem(path)).strip("_-. ")
    return name if role(name) else split_folder(os.path.dirname(path), root) or name or "all"


def _image_folders(path: str, split: str, root: str) -> list[str]:
    """Where a file's images may be, the likeliest first."""
    here = os.path.dirname(path)
    bases = [here, root]
    if here != root or _FILLER.fullmatch(os.path.basename(here)):
        bases.insert(1, os.path.dirname(here))
    folders = []
    for base in bases:
        alike = [name for name in names_in(base) if role(split) and "." not in name]
        for name in [split, *(name for name in alike if role(name) == role(split))]:
            folders += [f"{base}/{name}", f"{base}/images/{name}", f"{base}/{name}/images"]
        folders += [base, *(f"{base}/{name}" for name in ("images", "JPEGImages", "data", "imgs"))]
    return [found for found in dict.fromkeys(map(Finder(), folders)) if found]


def read(path: str, folders: list[str], report: Report) -> Split:
    content = _parse(path)
    try:
        names, parents = _categories(content["categories"])
    except UserError as error:
        raise UserError(f'{path}, "categories": {error}') from None

    samples: dict[str, Sample] = {}
    for index, image in enumerate(content["images"]):
        try:
            image_id, name = _field(image, "id"), _field(image, "file_name")
            if not isinstance(name, str):
                raise UserError(f"{reprlib.repr(name)} is not a file name")
            if (key := _id_key(image_id)) in samples:
                raise UserError(f"the id {key} is also that of {samples[key].image}")
            size = stated_size(image.get("width"), image.get("height"))
            image_id = int(image_id) if isinstance(image_id, float) else image_id
            samples[key] = Sample(name.replace("\\", "/"), f"{path}, {name}", [], size, image_id)
        except UserError as error:
            report.error("Labels that cannot be read", f"{path}, images[{index}]: {error}")

    known = names | parents
    classes: dict[str, int | None] = {name: class_id for class_id, name in names.items()}
    for index, annotation in enumerate(content["annotations"]):
        try:
            class_id = integer(_field(annotation, "category_id"))
            if class_id not in known:
                raise UserError(f'category_id {class_id} is not in "categories"')
            classes.setdefault(known[class_id], class_id)
            if (key := _id_key(_field(annotation, "image_id"))) not in samples:
                raise UserError(f'image_id {key} is not in "images"')
            samples[key].boxes.append(_box(annotation, known[class_id]))
        except UserError as error:
            report.error("Labels that cannot be read", f"{path}, annotations[{index}]: {error}")
    return Split(_locate(list(samples.values()), folders, path, report), classes)


def _parse(path: str) -> dict:
    text = read_text(path, MAX_JSON_BYTES)
    try:
        content = json.loads(text, object_hook=_without_mask)
    except RecursionError:
        raise UserError(f"{path}: nested too deeply") from None
    except ValueError as error:
        raise UserError(f"{path}: not valid UTF-8 JSON: {error}") from None
    for key in ("images", "annotations", "categories"):
        if not isinstance(content, dict) or not isinstance(content.get(key), list):
            raise UserError(f'{path}: a COCO file needs a list named "{key}"')
    return content


def _without_mask(entry: dict) -> dict:
    """Masks are most of a COCO file's memory, and are needed only where there is no box."""
    if entry.get("bbox"):
        entry.pop("segmentation", None)
    return entry


def _field(entry: Any, key: str) -> Any:
    if not isinstance(entry, dict) or entry.get(key) is None:
        raise UserError(f'"{key}" is missing')
    return entry[key]


def _id_key(value: Any) -> str:
    """The same for 1, 1.0 and "1"."""
    return value.strip() if isinstance(value, str) else str(integer(value))


def _categories(entries: list) -> tuple[dict[int, str], dict[int, str]]:
    """Names by id: of the classes, and of the parent that Roboflow lists above them."""
    pairs = [(integer(_field(entry, "id")), _field(entry, "name")) for entry in entries]
    groups = {str(entry.get("supercategory")) for entry in entries} - {"none"}
    parents = {
        class_id: class_name(name)
        for (class_id, name), entry in zip(pairs, entries)
        if entry.get("supercategory") == "none" and str(name) in groups
    }
    return distinct_names(pair for pair in pairs if pair[0] not in parents), parents


def _box(annotation: dict, name: str) -> Box:
    bbox, mask = annotation.get("bbox"), annotation.get("segmentation")
    if not bbox and isinstance(mask, list):
        points = [number(value) for part in mask if isinstance(part, list) for value in part]
        bbox = list(polygon_bounds(points)) if len(points) >= 4 else bbox
    if not isinstance(bbox, list) or len(bbox) != 4:
        raise UserError(f'"bbox" should be [x, y, width, height], not {reprlib.repr(bbox)}')
    x, y, width, height = map(number, bbox)
    area = number(annotation.get("area") or 0)
    crowd = flag(annotation.get("iscrowd"))
    difficult = flag(annotation.get("difficult") or annotation.get("ignore"))
    return Box(name, x, y, width, height, area if area > 0 else None, crowd, difficult)


def _locate(samples: list[Sample], folders: list[str], path: str, report: Report) -> list[Sample]:
    """The samples whose images exist, with full paths. One folder serves the whole file."""
    finder = Finder()

    def look(folder: str, name: str) -> str | None:
        found = finder(os.path.join(folder, name))
        if found is None and (is_absolute(name) or name.startswith("../")):
            return finder(os.path.join(folder, os.path.basename(name)))  # another machine's path
        return found

    probes = samples[:: len(samples) // 200 + 1]
    hits = [sum(look(folder, s.image) is not None for s in probes) for folder in folders]
    folder = folders[hits.index(max(hits))]
    searched = folder if max(hits) else ", ".join(folders)
    present = []
    for sample in samples:
        if found := look(folder, sample.image):
            sample.image = found
            present.append(sample)
        else:
            report.error(f"Missing images of {path} (looked in {searched})", sample.image)
    return present
