"""From labels as they were written to records that are safe to train on and score against."""

import os
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

from detectron2.structures import BoxMode
from tqdm import tqdm

from ..errors import UserError
from .files import short_names
from .images import Header, inspect_image
from .labels import Box, Sample
from .report import Report

EXIF_VARIABLE = "ADAMIXER_EXIF"
# Rounding leaves boxes this many pixels outside. Clipping them would change published AP.
_OVERHANG = 0.5
# Decoding the JPEGs of a larger split would delay every start, so only check-data does.
_MAX_DECODED_IMAGES, _MAX_DECODED_BYTES = 2000, 2**30

_CLIPPED = "Boxes partly outside their image, clipped"
_EMPTY = "Boxes with no area or with swapped corners, left out"
_OUTSIDE = "Boxes wholly outside their image, left out"
_REPEATED = "Repeated boxes, left out"


def clean(samples: list[Sample], classes: list[str], report: Report, thorough: bool) -> list[dict]:
    """One split as Detectron2's records. Whatever is changed or wrong goes in the report."""
    index = {name: position for position, name in enumerate(classes)}
    headers = _inspect(samples, report, thorough)
    orientation = _usual_orientation(samples, headers)
    records = []
    changes: Counter[str] = Counter()
    for sample, header, image_id in zip(samples, headers, _image_ids(samples, report)):
        if header is None or (stored := _as_stored(sample, header, orientation, report)) is None:
            continue
        width, height = header.stored if stored else header.upright
        annotations = [
            {
                "bbox": [box.x, box.y, box.width, box.height],
                "bbox_mode": BoxMode.XYWH_ABS,
                "category_id": index[box.name],
                "iscrowd": int(box.crowd),
                "area": box.area or box.width * box.height,
                **({"difficult": 1} if box.difficult else {}),
            }
            for box in _clean_boxes(sample, width, height, changes, report)
        ]
        record = {"file_name": sample.image, "image_id": image_id, "height": height, "width": width}
        records.append(record | {"annotations": annotations})
        if header.turned:
            records[-1]["ignore_exif"] = stored
    _check_convention(samples, changes, report)
    return records


def _inspect(samples: list[Sample], report: Report, thorough: bool) -> list[Header | None]:
    paths = [sample.image for sample in samples]
    decode = thorough or (
        len(paths) <= _MAX_DECODED_IMAGES
        and sum(map(os.path.getsize, filter(os.path.isfile, paths))) <= _MAX_DECODED_BYTES
    )

    def inspect(path: str) -> Header | str:
        try:
            return inspect_image(path, decode)
        except UserError as error:
            return str(error)

    headers: list[Header | None] = []
    with ThreadPoolExecutor(4) as pool:  # decoding releases the GIL; parsing headers does not
        results = pool.map(inspect, paths) if decode else map(inspect, paths)
        for result in tqdm(results, "Images", len(paths), leave=False, delay=2, disable=None):
            if isinstance(result, str):
                report.error("Images that cannot be read", result)
            headers.append(None if isinstance(result, str) else result)
    peaks = {s.image: h.peak for s, h in zip(samples, headers) if h and h.peak is not None}
    if peaks and max(peaks.values()) < 4096:
        for image in peaks:
            kind = "16-bit images that use 12 bits or fewer, so would be black; rescale them"
            report.error(kind, image)
    return headers


def _image_ids(samples: list[Sample], report: Report) -> list:
    """The user's ids, or else the files' names. pycocotools needs them all of one type."""
    ids: list = [sample.image_id for sample in samples]
    if None in ids:
        ids = short_names([sample.image for sample in samples])
    elif not all(isinstance(image_id, int) and abs(image_id) < 2**63 for image_id in ids):
        ids = [str(image_id) for image_id in ids]
    counts = Counter(ids)
    for sample, image_id in zip(samples, ids):
        if counts[image_id] > 1:
            report.error("Images that share an id, or are labelled twice", sample.source)
    return ids


def _usual_orientation(samples: list[Sample], headers: list[Header | None]) -> str | None:
    """Whether the labelling tool showed photos "upright" or as "stored", if that is known."""
    if chosen := os.environ.get(EXIF_VARIABLE):
        if chosen not in ("upright", "stored"):
            raise UserError(f"{EXIF_VARIABLE} should be upright or stored, not {chosen!r}.")
        return chosen
    seen = {
        "stored" if sample.size == header.stored else "upright"
        for sample, header in zip(samples, headers)
        if header and sample.size and header.stored != header.upright
    }
    return seen.pop() if len(seen) == 1 else None


def _as_stored(sample: Sample, header: Header, usual: str | None, report: Report) -> bool | None:
    """Whether the boxes were drawn on the stored pixels, ignoring EXIF. None is an error."""
    if sample.size and sample.size not in (header.stored, header.upright):
        sizes = "{}x{}, but its labels say {}x{}".format(*header.upright, *sample.size)
        report.error("Images of another size than their labels state", f"{sample.image}: {sizes}")
        return None
    if not header.turned:
        return False
    if sample.size and header.stored != header.upright:
        return sample.size == header.stored
    if usual or not sample.boxes:
        return usual == "stored"
    report.error(
        "Photos with an EXIF rotation whose labels may be for either orientation (set "
        f"{EXIF_VARIABLE}=upright if the labelling tool showed them upright, as most do, or "
        f"{EXIF_VARIABLE}=stored if not, and look at the samples of check-data --output)",
        sample.image,
    )
    return None


def _clean_boxes(
    sample: Sample, width: int, height: int, changes: Counter[str], report: Report
) -> list[Box]:
    if _in_fractions(sample.boxes):
        report.error("Images whose boxes are in 0-1 units, where pixels are needed", sample.source)
    kept: dict[Box, None] = {}
    for box in sample.boxes:
        name, x, y, w, h = box[:5]
        if box.relative:  # rounding recovers the whole pixels that the fractions were made from
            x, y = round(x * width, 2), round(y * height, 2)
            w, h = round(w * width, 2), round(h * height, 2)
            box = Box(name, x, y, w, h, box.area, box.crowd, box.difficult)
        change = None
        if w <= 0 or h <= 0:
            change = _EMPTY
        elif x >= width or y >= height or x + w <= 0 or y + h <= 0:
            change = _OUTSIDE
        elif max(-x, -y, x + w - width, y + h - height) > _OVERHANG:
            change = _CLIPPED
            left, top = max(x, 0.0), max(y, 0.0)
            box = box._replace(
                x=left, y=top, width=min(x + w, width) - left, height=min(y + h, height) - top
            )
            box = box._replace(area=box.area and box.area * box.width / w * box.height / h)
        if box in kept:
            change = _REPEATED
        elif change in (None, _CLIPPED):
            kept[box] = None
        if change:
            changes[change] += 1
            report.note(change, f"{sample.source}: {name} at x={x:g} y={y:g}, {w:g}x{h:g}")
    return list(kept)


def _in_fractions(boxes: list[Box]) -> bool:
    """No real object lies within an image's first pixel."""
    return all(not box.relative and max(box[1:5]) <= 1.01 for box in boxes) and any(
        0 < box.width < 1 or 0 < box.height < 1 for box in boxes
    )


def _check_convention(samples: list[Sample], changes: Counter[str], report: Report) -> None:
    """A few bad boxes are slips. Many mean that all of them are in another convention."""
    total = sum(len(sample.boxes) for sample in samples)
    if changes[_CLIPPED] > total / 10 and changes[_CLIPPED] >= 3:
        sized = [(box, s.size) for s in samples for box in s.boxes]
        if all(
            size and box.x <= box.width <= size[0] + 1 and box.y <= box.height <= size[1] + 1
            for box, size in sized
        ):
            kind = "Splits whose boxes look like [x1, y1, x2, y2], not [x, y, width, height]"
            report.error(kind, f"that of {samples[0].source}")
    if (lost := changes[_EMPTY] + changes[_OUTSIDE]) > total / 2 and lost >= 10:
        kind = "Splits with most boxes empty or outside their images; check their units and order"
        report.error(kind, f"that of {samples[0].source}")
