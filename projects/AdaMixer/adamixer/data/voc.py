"""Pascal VOC: one XML file for each image, with or without ImageSets/."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable
from functools import cache, lru_cache, partial
from xml.etree.ElementTree import Element, ParseError, TreeBuilder

from defusedxml import DefusedXmlException
from defusedxml.ElementTree import DefusedXMLParser

from ..errors import UserError
from .files import (
    MAX_LABEL_BYTES,
    MAX_LIST_BYTES,
    by_split,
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
_class_name = lru_cache(4096)(class_name)
_FEW = 16
_MASKS = re.compile("/Segmentation(Class|Object)")
_DECLARED_ENCODING = re.compile(rb"""<\?xml[^>]*encoding\s*=\s*["']([\w.-]+)""")


def find(root: str, files: list[str]) -> Source | None:
    labels = [path for path in files if path.lower().endswith(".xml")]
    if not labels:
        return None
    images = _Index((p for p in files if is_image(p) and not _MASKS.search(p)), root)
    if not any(fold(stem(p)) in images or mentions(p, rb"<annotation[\s>]") for p in labels):
        return None
    reader = _Reader(root, _Index(labels, root), images)
    if lists := _image_sets(root, files):
        return Source("Pascal VOC", {n: partial(reader.read_listed, p) for n, p in lists.items()})
    groups = by_split(labels, root)
    return Source("Pascal VOC", {n: partial(reader.read_all, n, p) for n, p in groups.items()})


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


class _Index:
    """Files by their stems. Where a stem repeats, the folders tell which file is meant."""

    def __init__(self, paths: Iterable[str], root: str) -> None:
        self.paths = list(paths)
        self._role = cache(lambda folder: role(split_folder(folder, root) or ""))
        self._parts = cache(lambda folder: frozenset(fold(folder[len(root) :]).split(os.sep)))
        self._named: dict[str, list[str]] = defaultdict(list)
        self._within: dict[tuple[str, str], list[str]] = defaultdict(list)
        for path in self.paths:
            self._named[fold(stem(path))].append(path)
        for name, alike in self._named.items():
            for path in alike if len(alike) > _FEW else ():
                for part in self._parts(os.path.dirname(path)):
                    self._within[name, part].append(path)

    def __contains__(self, name: str) -> bool:
        return name in self._named

    def nearest(self, name: str, folder: str) -> list[str]:
        """The files with this stem that share the most folder names with `folder`."""
        paths, parts = self._named.get(name, []), self._parts(folder)
        if len(paths) > _FEW:  # frame 1 of every video: comparing them all would be quadratic
            paths = min((self._within.get((name, p), paths) for p in sorted(parts)), key=len)
        if purpose := self._role(folder):
            paths = [p for p in paths if self._role(os.path.dirname(p)) in (None, purpose)]
        if len(paths) < 2:
            return paths
        shared = [len(parts & self._parts(os.path.dirname(path))) for path in paths]
        return [path for path, count in zip(paths, shared) if count == max(shared)]


class _Reader:
    """Pairs XML files with images by their names, since <filename> and <path> are often stale."""

    def __init__(self, root: str, labels: _Index, images: _Index) -> None:
        self.root, self.labels, self.images = root, labels, images

    def read_all(self, name: str, labels: list[str], report: Report) -> Split:
        """These files, and the images beside theirs that have none."""
        samples = [sample for path in labels if (sample := self._sample(path, report))]
        labelled = {os.path.splitext(sample.image)[0] for sample in samples}
        # A folder that serves several splits does not say whose its other images are.
        folders = {os.path.dirname(image) for image in labelled}
        folders = {f for f in folders if role(split_folder(f, self.root) or "") == role(name)}
        for image in self.images.paths:
            if os.path.dirname(image) in folders and os.path.splitext(image)[0] not in labelled:
                samples.append(_background(image, report))
        return _split(samples)

    def read_listed(self, lists: list[str], report: Report) -> Split:
        samples = []
        for path in lists:
            for line, text in read_lines(path, MAX_LIST_BYTES):
                # An id, or a file name or path, or either followed by other columns.
                entry = fold(text.replace("\\", "/"))
                first = entry.split()[0]
                names = os.path.basename(entry), stem(entry), first, stem(first)
                name = next((n for n in names if n in self.labels or n in self.images), "")
                near = os.path.join(os.path.dirname(path), os.path.dirname(entry).strip("/"))
                if labels := self.labels.nearest(name, near):
                    if len(labels) > 1:
                        report.error("Names that fit several files", " and ".join(labels))
                    elif sample := self._sample(labels[0], report):
                        samples.append(sample)
                elif images := self.images.nearest(name, near):
                    samples.append(_background(images[0], report))
                else:
                    where = f"{path}, line {line}: {text}"
                    report.error(f"Listed images that are not in {self.root}", where)
        return _split(list({sample.source: sample for sample in samples}.values()))

    def _sample(self, path: str, report: Report) -> Sample | None:
        name = fold(stem(path))
        name = stem(name) if is_image(name) and name not in self.images else name  # a.jpg.xml
        try:
            tree = _parse(path)
            if tree.tag != "annotation" and name not in self.images:
                report.note("XML files that are not Pascal VOC, skipped", path)
                return None
            sample = _labels(tree, path)
        except UserError as error:
            report.error("Labels that cannot be read", str(error))
            return None
        written = fold(os.path.basename(sample.image))
        if name not in self.images and stem(written) not in self.labels:
            name = stem(written)
        images = self.images.nearest(name, os.path.dirname(path))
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
    builder = TreeBuilder()
    parser = DefusedXMLParser(target=builder)
    # Elements go straight to the builder: defusedxml's Python callbacks are slow.
    expat = parser.parser
    expat.ordered_attributes = False
    expat.StartElementHandler, expat.EndElementHandler = builder.start, builder.end
    try:
        # Expat cannot decode GBK or Shift JIS itself.
        parser.feed(data.decode(declared[1].decode()) if declared else data)
        tree = parser.close()
    except DefusedXmlException:
        raise UserError(f"{path}: XML entities are not allowed") from None
    except (ParseError, ValueError, LookupError) as error:
        raise UserError(
            f"{path}: not valid XML in UTF-8 or in the encoding that it declares: {error}"
        ) from None
    level = [tree]
    for _ in range(MAX_XML_DEPTH):
        level = [child for element in level for child in element]
    if level:
        raise UserError(f"{path}: nested more than {MAX_XML_DEPTH} levels deep")
    if "}" in tree.tag:  # a namespace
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
    name = _class_name(_child(element, "name").text or "")
    return Box(name, x0, y0, x1 - x0, y1 - y0, difficult=flag(element.findtext("difficult")))


def _child(element: Element, tag: str) -> Element:
    children = element.findall(tag)
    if len(children) != 1:
        raise UserError(f"it needs one <{tag}>, and has {len(children)}")
    return children[0]
