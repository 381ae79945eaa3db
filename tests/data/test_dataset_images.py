import struct
import zlib
from argparse import Namespace

import numpy as np
import pytest
from dataset_files import (
    coco_json,
    every_format,
    put,
    read,
    refusal,
    write_coco,
    write_voc,
    write_yolo,
    yolo_text,
)
from PIL import Image, ImageOps

from adamixer.commands import check_data
from adamixer.data import checks, read_image

NOISE = np.random.default_rng(0).integers(0, 256, (100, 200, 3), dtype=np.uint8)


def save_photo(path, orientation):
    """Saves a black photo with one white object, and returns it as stored and as shown."""
    stored = Image.new("RGB", (200, 100))
    stored.paste("white", (16, 8, 64, 40))
    exif = stored.getexif()
    exif[274] = orientation
    stored.save(path, exif=exif, quality=100)
    return {"stored": stored, "upright": ImageOps.exif_transpose(stored)}


def bounds(image):
    x0, y0, x1, y1 = image.convert("L").point(lambda value: 255 * (value > 128)).getbbox()
    return [x0, y0, x1 - x0, y1 - y0]


def assert_box_is_on_the_object(record):
    image = read_image(record)
    assert image.shape == (record["height"], record["width"], 3)
    assert record["annotations"][0]["bbox"] == bounds(Image.fromarray(image))


def write_photos(root, orientations, view):
    content = coco_json({f"photo{o}": [("cat", 0, 0, 1, 1)] for o in orientations})
    write_coco(root)
    for turn, image, box in zip(orientations, content["images"], content["annotations"]):
        seen = save_photo(root / "val" / image["file_name"], turn)[view]
        image["width"], image["height"] = seen.size
        box["bbox"] = bounds(seen)
    put(root / "annotations/instances_val.json", content)
    return root


@pytest.mark.parametrize("view", ["upright", "stored"])
def test_stated_sizes_tell_the_orientation_of_labels(tmp_path, view):
    records = read(write_photos(tmp_path, range(1, 9), view)).val
    assert len(records) == 8
    for record in records:
        assert_box_is_on_the_object(record)


def test_an_upside_down_photo_alone_cannot_be_told(tmp_path):
    message = refusal(write_photos(tmp_path, [3], "upright"))
    assert "EXIF" in message and "photo3.jpg" in message


@pytest.mark.parametrize("view", ["upright", "stored"])
def test_yolo_photos_stop_until_the_user_says(tmp_path, view, monkeypatch):
    seen = save_photo(write_yolo(tmp_path) / "images/val/c.jpg", 6)[view]
    put(tmp_path / "labels/val/c.txt", yolo_text([("cat", *bounds(seen))], size=seen.size))
    message = refusal(tmp_path)
    assert "ADAMIXER_EXIF" in message and "c.jpg" in message
    monkeypatch.setenv("ADAMIXER_EXIF", view)
    assert_box_is_on_the_object(read(tmp_path).val[0])


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "tif"])
def test_a_file_alone_is_read_upright(tmp_path, suffix):
    upright = save_photo(path := tmp_path / f"photo.{suffix}", 6)["upright"]
    assert bounds(Image.fromarray(read_image({"file_name": path}))) == bounds(upright)


@pytest.mark.parametrize("mode", ["L", "LA", "P", "RGBA", "CMYK", "I;16"])
def test_modes_are_read_as_rgb(tmp_path, mode):
    grey = NOISE[..., 0]
    image = Image.fromarray(grey * np.uint16(257) if mode == "I;16" else grey).convert(mode)
    image.save(path := tmp_path / ("image.tif" if mode == "CMYK" else "image.png"))
    result = read_image({"file_name": str(path)})
    assert result.dtype == np.uint8 and result.flags.writeable
    np.testing.assert_array_equal(result, np.dstack([grey] * 3))


def test_sixteen_bit_images_that_would_be_black_stop(tmp_path):
    path = write_voc(tmp_path) / "JPEGImages/c.jpg"
    Image.fromarray(NOISE[..., 0] * np.uint16(257)).save(path, "PNG")
    assert read_image(read(tmp_path).val[0]).max() == 255
    Image.fromarray(NOISE[..., 0] * np.uint16(16)).save(path, "PNG")
    assert f"rescale them: 1\n  {path}" in refusal(tmp_path)


@every_format
@pytest.mark.parametrize("kind", ["JPEG", "PNG", "BMP", "WEBP"])
def test_truncated_images_are_named(tmp_path, write, kind):
    path = next(write(tmp_path).rglob("b.jpg"))
    Image.fromarray(NOISE).save(path, kind)
    whole = path.read_bytes()
    put(path, whole + b"a camera's trailer")
    assert len(read(tmp_path).train) == 2
    put(path, whole[: len(whole) // 2])
    assert f"Images that cannot be read: 1\n  {path}" in refusal(tmp_path)


def test_damage_inside_a_jpeg_is_found(tmp_path, monkeypatch):
    Image.fromarray(NOISE).save(path := write_voc(tmp_path) / "JPEGImages/b.jpg")
    whole = path.read_bytes()
    put(path, whole[:2000] + b"\xff\xc0\x00\x02" + whole[2004:])
    assert f"Images that cannot be read: 1\n  {path}" in refusal(tmp_path)
    # In a split too large to decode at every start, check-data still finds it.
    monkeypatch.setattr(checks, "_MAX_DECODED_IMAGES", 0)
    assert len(read(tmp_path).train) == 2
    assert check_data.run(Namespace(path=tmp_path, output=None, train=None, val=None)) == 1
    put(path, whole[:2000])
    assert "truncated" in refusal(tmp_path).replace(str(path), "")


@pytest.mark.parametrize("write", [write_coco, write_voc])
def test_missing_and_resized_images_are_named(tmp_path, write):
    path = next(write(tmp_path).rglob("b.jpg"))
    Image.new("RGB", (100, 50)).save(path)
    assert "b.jpg: 100x50, but its labels say 200x100" in refusal(tmp_path)
    path.unlink()
    assert "Missing images" in refusal(tmp_path)


@pytest.mark.filterwarnings("error::PIL.Image.DecompressionBombWarning")
def test_100_megapixels_are_accepted(tmp_path):
    Image.new("1", (10_000, 10_000)).save(write_yolo(tmp_path) / "images/val/c.jpg", "PNG")
    assert read(tmp_path).val[0]["width"] == 10_000


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize("side", [16_000, 100_000])
def test_larger_images_are_refused_from_their_header(tmp_path, side):
    Image.new("L", (1, 1)).save(path := write_yolo(tmp_path) / "images/val/c.jpg", "PNG")
    png = path.read_bytes()
    header = b"IHDR" + struct.pack(">II", side, side) + png[24:29]
    put(path, png[:12] + header + struct.pack(">I", zlib.crc32(header)) + png[33:])
    assert "c.jpg: larger than the limit of 250 megapixels" in refusal(tmp_path)
