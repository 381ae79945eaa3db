"""The work of `adamixer predict`: a drawn copy of each file, and one JSON file for them all."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from detectron2.structures import Instances
from PIL import Image
from tqdm import tqdm

from ..atomic import write_json
from ..errors import UserError
from ..inference.video import Video, is_video, writing_video
from ..predictor import Predictor
from ..visualize.drawing import draw_detections, printable
from ..visualize.output import OutputFolder

RESULTS = "detections.json"


class PredictJob:
    """Gathers results as they come, so that they can be saved at any moment."""

    def __init__(self, predictor: Predictor, output: OutputFolder, copies: dict[str, str]) -> None:
        self.predictor, self.output, self.copies = predictor, output, copies
        self.images: list[dict[str, Any]] = []
        self.videos: list[dict[str, Any]] = []
        self.errors: list[dict[str, str]] = []
        self.drawings: list[tuple[dict[str, Any], Path]] = []
        self.finished = False

    def run(self) -> None:
        if images := [file for file in self.copies if not is_video(file)]:
            self._images(images)
        for file in filter(is_video, self.copies):
            with self._passing_over(file):
                self._video(file)
        self.finished = True

    def _images(self, files: list[str]) -> None:
        def readable() -> Iterator[tuple[str, np.ndarray]]:
            for file in files:
                with self._passing_over(file):
                    yield file, self.predictor.read(file)
                progress.update()

        with _progress("Images", "image", len(files)) as progress:
            for file, pixels, found in self.predictor.stream(readable()):
                entry = {**self._about(file, pixels), "detections": self._list(found)}
                self.images.append({**entry, "drawn": None})
                self.output.save(self.copies[file], Image.fromarray(self._draw(pixels, found)))
                self.images[-1] = entry
                self.drawings.append((entry, self.output.path / self.copies[file]))

    def _video(self, file: str) -> None:
        video, name = Video(file), self.copies[file]
        frames: list[dict[str, Any]] = []
        with (
            _progress(printable(Path(file).name), "frame", video.stated_frames) as progress,
            writing_video(self.output.path / name, video.fps, self.output.record) as write,
        ):
            for seconds, pixels, found in self.predictor.stream(video):
                write(self._draw(pixels, found))
                if not frames:
                    about = self._about(file, pixels)
                    self.videos.append({**about, "fps": video.fps, "frames": frames})
                    self.drawings.append((self.videos[-1], self.output.path / name))
                when = {"frame": len(frames), "seconds": round(seconds, 3)}
                frames.append({**when, "detections": self._list(found)})
                progress.update()
        video.require_whole()

    @contextmanager
    def _passing_over(self, file: str) -> Iterator[None]:
        try:
            yield
        except UserError as error:
            self.errors.append({"file": printable(file), "error": printable(str(error))})
            tqdm.write(f"Error: {printable(str(error))}", sys.stderr)

    def _draw(self, pixels: np.ndarray, found: Instances) -> np.ndarray:
        return draw_detections(pixels, found, self.predictor.class_names)

    def _about(self, file: str, pixels: np.ndarray) -> dict[str, Any]:
        height, width = pixels.shape[:2]
        drawn = printable(self.copies[file])
        return {"file": printable(file), "drawn": drawn, "width": width, "height": height}

    def _list(self, found: Instances) -> list[dict[str, Any]]:
        columns = found.pred_boxes.tensor, found.scores, found.pred_classes
        return [
            {
                "class_name": self.predictor.class_names[index],
                "category_id": self.predictor.category_ids[index],
                "score": score,
                "box": [round(value, 2) for value in box],
            }
            for box, score, index in zip(*(column.tolist() for column in columns))
        ]

    def save(self) -> None:
        results = {
            "weights": printable(self.predictor.weights),
            "threshold": self.predictor.threshold,
            "box_format": "xyxy",
            "finished": self.finished,
            "errors": self.errors,
            "images": self.images,
            "videos": self.videos,
        }
        while True:
            try:
                write_json(self.output.path / RESULTS, results)
                self.output.record(self.output.path / RESULTS)
                return
            except (UserError, OSError):
                if not self.drawings:
                    raise
                # On a full disk the detections matter more, as drawings can be made from them.
                for _ in range(len(self.drawings) // 10 + 1):
                    entry, drawing = self.drawings.pop()
                    drawing.unlink(missing_ok=True)
                    entry["drawn"] = None

    def summary(self) -> str:
        frames = [frame for video in self.videos for frame in video["frames"]]
        detections = sum(len(each["detections"]) for each in self.images + frames)
        seen = _count(len(self.images), "image")
        if frames:
            in_videos = _count(len(frames), "video frame")
            seen = f"{seen} and {in_videos}" if self.images else in_videos
        lines = [
            f"{'Found' if self.finished else 'Stopped early, with'} "
            f"{_count(detections, 'detection')} in {seen}.",
            f"  Drawings  {self.output.path}",
            f"  Results   {self.output.path / RESULTS}",
        ]
        if not detections and (self.images or frames):
            lines.append("A lower --threshold shows less certain detections.")
        if self.errors:
            lines.append(f"{_count(len(self.errors), 'file')} failed; see above.")
        return "\n".join(lines)


def _progress(title: str, unit: str, total: int) -> tqdm:
    # In a log file every update stays, so they come seldom.
    pause = 0.1 if sys.stderr.isatty() else 10
    return tqdm(desc=title, unit=unit, total=total or None, mininterval=pause)


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
