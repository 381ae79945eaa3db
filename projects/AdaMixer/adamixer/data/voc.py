"""Pascal VOC: one XML file for each image, with or without ImageSets/."""

import os
import re
from collections import defaultdict
from functools import cache, partial
from xml.etree.ElementTree import Element, ParseError

from defusedxml import DefusedXmlException, ElementTree

from ..errors import UserError
from .files import (
    MAX_LABEL_BYTES,
    MAX_LIST_BYTES,
    fold,
    is_image,
    mentions,
    read_bytes,
    read_lines,
    split_folder,
    stem,
)
from .labels import Box, Sample, Source, Split, class_name, flag, number, role, stated_size
from .report import Report

MAX_XML_DEPTH = 16
_TOO_DEEP = "/".join("*" * MAX_XML_DEPTH)
_DECLARED_ENCODING = re.compile(rb"""<\?xml[^>]*encoding\s*=\s*["']([\w.-]+)""")


def find(root: str, files: list[str]) -> Source | None:
    labels = [path for path in files if path.lower().endswith(".xml")]
    if not any(mentions(path, rb"<annotation[\s>]") for path in labels):
        named = {fold(stem(path)) for path in files if is_image(path)}
        if not any(fold(stem(path)) in named for path in labels):
            return None
    folder = _Folder(root, files, labels)
    lists = _image_sets(root, files)
    if lists:
        return Source("Pascal VOC", {n: partial(folder.read_listed, p) for n, p in lists.items()})
    groups = defaultdict(list)
    for path in labels:
        groups[folder.split_of(os.path.dirname(path)) or "all"].append(path)
    return Source("Pascal VOC", {n: partial(folder.read_all, p) for n, p in groups.items()})


def _image_sets(root: str, files: list[str]) -> dict[str, list[str]]:
    """The lists of each split. VOC2007 and VOC2012 side by side are one dataset."""
    lists = defaultdict(list)
    for path in files:
        if path.lower().endswith(".txt"):
            folder = os.path.dirname(path)
            in_sets = re.search(r"/image_?sets(/main)?$", folder.lower())
            if in_sets or (folder == root and role(stem(path)) and stem(path).isalpha()):
                lists[stem(path)].append(path)
    # cat_train.txt, beside train.txt, is for the classification task.
    return {n: p for n, p in lists.items() if "_" not in n or n.rsplit("_")[-1] not in lists}


class _Folder:
    """Pairs XML files with images by their names, since <filename> and <path> are often stale."""

    def __init__(self, root: str, files: list[str], labels: list[str]) -> None:
        self.root = root
        self.split_of = cache(partial(split_folder, root=root))
        self.labels, self.images = defaultdict(list), defaultdict(list)
        for path in labels:
            self.labels[fold(stem(path))].append(path)
        for path in files:
            if is_image(path) and not re.search(r"/Segmentation(Class|Object)", path):
                self.images[fold(stem(path))].append(path)

    def read_all(self, labels: list[str], report: Report) -> Split:
        samples = [sample for path in labels if (sample := self._sample(path, report))]
        labelled = {sample.image for sample in samples}
        folders = {os.path.dirname(image) for image in labelled}
        for name, images in self.images.items():
            for image in images:
                if image in labelled or os.path.dirname(image) not in folders:
                    continue
                if not self._nearest(self.labels.get(name, []), image):
                    samples.append(_background(image, report))
        return _split(samples)

    def read_listed(self, lists: list[str], report: Report) -> Split:
        samples = []
        for path in lists:
            for line, entry in read_lines(path, MAX_LIST_BYTES):
                # An id, or a file name or path, or either followed by other columns.
                entry = fold(entry.replace("\\", "/"))
                first = entry.split()[0]
                names = os.path.basename(entry), stem(entry), first, stem(first)
                name = next((n for n in names if n in self.labels or n in self.images), "")
                near = os.path.join(os.path.dirname(path), entry)
                if labels := self._nearest(self.labels.get(name, []), near):
                    if len(labels) > 1:
                        report.error("Names that fit several files", " and ".join(labels))
                    elif sample := self._sample(labels[0], report):
                        samples.append(sample)
                elif images := self._nearest(self.images.get(name, []), near):
                    samples.append(_background(images[0], report))
                else:
                    where = f"{path}, line {line}: {entry}"
                    report.error(f"Listed images that are not in {self.root}", where)
        return _split(list({sample.source: sample for sample in samples}.values()))

    def _nearest(self, paths: list[str], origin: str) -> list[str]:
        """Of files with one name, those that share the most folders with `origin`."""
        here = os.path.dirname(origin)
        if split := self.split_of(here):
            paths = [p for p in paths if self.split_of(os.path.dirname(p)) in (None, split)]
        if len(paths) < 2:
            return paths
        parts = set(fold(here).split(os.sep))
        shared = [len(parts.intersection(fold(p).split(os.sep)[:-1])) for p in paths]
        most = max(shared)
        return [path for path, count in zip(paths, shared) if count == most]

    def _sample(self, path: str, report: Report) -> Sample | None:
        try:
            tree = _parse(path)
            if tree.tag != "annotation" and fold(stem(path)) not in self.images:
                report.note("XML files that are not Pascal VOC, skipped", path)
                return None
            sample = _labels(tree, path)
        except UserError as error:
            report.error("Labels that cannot be read", str(error))
            return None
        written = fold(os.path.basename(sample.image))
        names = [fold(stem(path)), fold(os.path.splitext(stem(path))[0])]  # a.xml, or a.jpg.xml
        if not is_image(stem(path)):
            names.pop()
        if stem(written) not in self.labels:
            names.append(stem(written))
        images = next(
            filter(None, (self._nearest(self.images.get(n, []), path) for n in names)), []
        )
        if len(images) > 1:
            images = [p for p in images if fold(os.path.basename(p)) == written] or images
        if len(images) == 1:
            sample.image = images[0]
            return sample
        if images:
            report.error("Names that fit several files", f"{path}: {' and '.join(images)}")
        else:
            report.error(f"Missing images (looked in {self.root} and below)", f"that of {path}")
        return None


def _background(image: str, report: Report) -> Sample:
    report.note("Images with no label file, taken as background", image)
    return Sample(image, image)


def _split(samples: list[Sample]) -> Split:
    names = {box.name for sample in samples for box in sample.boxes}
    return Split(samples, dict.fromkeys(sorted(names)))


def _parse(path: str) -> Element:
    data = read_bytes(path, MAX_LABEL_BYTES).lstrip()
    declared = _DECLARED_ENCODING.match(data)
    try:
        # Expat cannot decode GBK or Shift JIS itself.
        tree = ElementTree.fromstring(data.decode(declared[1].decode()) if declared else data)
    except DefusedXmlException:
        raise UserError(f"{path}: XML entities are not allowed") from None
    except (ParseError, ValueError, LookupError) as error:
        raise UserError(
            f"{path}: not valid XML in UTF-8 or in the encoding that it declares: {error}"
        ) from None
    if tree.find(_TOO_DEEP) is not None:
        raise UserError(f"{path}: nested more than {MAX_XML_DEPTH} levels deep")
    if tree.tag.startswith("{"):
        for element in tree.iter():
            element.tag = element.tag.rpartition("}")[2]
    return tree


def _labels(tree: Element, path: str) -> Sample:
    sample = Sample(tree.findtext("filename", "").strip().replace("\\", "/"), path)
    where = "<size>"
    try:
        if (size := tree.find("size")) is not None:
            width, height = (size.findtext(tag, "").strip() for tag in ("width", "height"))
            sample.size = stated_size(width, height)
        for index, element in enumerate(tree.iter("object"), 1):
            where = f"<object> {index}"
            sample.boxes.append(_box(element))
    except UserError as error:
        raise UserError(f"{path}, {where}: {error}") from None
    # Any other layout would be read as an image with nothing in it.
    if tree.tag != "annotation" or (not sample.boxes and tree.find(".//xmin") is not None):
        raise UserError(f"{path}: Pascal VOC has <object> elements inside an <annotation>")
    return sample


def _box(element: Element) -> Box:
    corners = _child(element, "bndbox")
    x0, y0, x1, y1 = (number(_child(corners, t).text) for t in ("xmin", "ymin", "xmax", "ymax"))
    name = class_name(_child(element, "name").text or "")
    return Box(name, x0, y0, x1 - x0, y1 - y0, difficult=flag(element.findtext("difficult")))


def _child(element: Element, tag: str) -> Element:
    children = element.findall(tag)
    if len(children) != 1:
        raise UserError(f"it needs one <{tag}>, and has {len(children)}")
    return children[0]
