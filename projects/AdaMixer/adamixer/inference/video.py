"""Reading and writing video files, a frame at a time."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import cv2
import numpy as np

from ..errors import UserError

VIDEO_SUFFIXES = (
    *(".mp4", ".m4v", ".mov", ".avi", ".mkv", ".webm", ".wmv", ".flv", ".mpg", ".mpeg"),
    *(".mts", ".m2ts", ".ts", ".3gp", ".ogv"),
)
_WHOLE = 0.9  # of the stated length, which may be an estimate or that of the sound
_MAX_PIXEL_ASPECT = 8  # more is a damaged header


def is_video(path: str) -> bool:
    return path.lower().endswith(VIDEO_SUFFIXES)


class Video:
    """Yields, once, each frame's seconds and its uint8 RGB [H, W, 3], as a player shows it."""

    def __init__(self, path: str) -> None:
        if not os.path.isfile(path):
            raise UserError(f"{path}: there is no such file")
        self.path = path
        self._capture = cv2.VideoCapture(_for_ffmpeg(path), cv2.CAP_FFMPEG)
        if not self._capture.isOpened():
            raise UserError(f"{path}: not a video that OpenCV can read")
        self._capture.set(cv2.CAP_PROP_ORIENTATION_AUTO, 1)
        self.fps: float = self._capture.get(cv2.CAP_PROP_FPS)
        self.stated_frames = max(int(self._capture.get(cv2.CAP_PROP_FRAME_COUNT)), 0)
        self._frames, self._seconds = 0, 0.0

    def __iter__(self) -> Iterator[tuple[float, np.ndarray]]:
        while (frame := self._capture.read()[1]) is not None:
            self._frames += 1
            self._seconds = self._capture.get(cv2.CAP_PROP_POS_MSEC) / 1000
            yield self._seconds, cv2.cvtColor(self._square_pixels(frame), cv2.COLOR_BGR2RGB)
        self._capture.release()

    def _square_pixels(self, frame: np.ndarray) -> np.ndarray:
        """DV, DVD and HDV store pixels that are to be shown stretched or squeezed."""
        wide, high = (
            self._capture.get(key) for key in (cv2.CAP_PROP_SAR_NUM, cv2.CAP_PROP_SAR_DEN)
        )
        if wide == high or not 0 < max(wide, high) <= _MAX_PIXEL_ASPECT * min(wide, high):
            return frame
        height, width = frame.shape[:2]
        if self._capture.get(cv2.CAP_PROP_ORIENTATION_META) % 180:  # the frame is already rotated
            return cv2.resize(frame, (width, max(round(height * wide / high), 1)))
        return cv2.resize(frame, (max(round(width * wide / high), 1), height))

    def require_whole(self) -> None:
        """Call after the last frame: OpenCV ends a damaged file as it ends a sound one."""
        if not self._frames:
            raise UserError(f"{self.path}: none of its frames can be decoded")
        # By time too, since a variable frame rate gives fewer frames than are stated.
        length = self._seconds * self._frames / max(self._frames - 1, 1)
        if max(self._frames, length * self.fps) + 1 < _WHOLE * self.stated_frames:
            raise UserError(
                f"{self.path}: cut short or damaged; only {self._frames} of its "
                f"{self.stated_frames} frames can be decoded"
            )


@contextmanager
def writing_video(
    path: Path, fps: float, on_saved: Callable[[Path], None]
) -> Iterator[Callable[[np.ndarray], None]]:
    """A function that adds an RGB frame to an MP4 file. An interrupt saves the frames so far."""
    partial = path.with_name(f".{os.getpid()}.partial.mp4")
    writer, written = cv2.VideoWriter(), 0
    # The codec counts time in 16 bits. A rate beyond that is a container's clock, not a camera's.
    fps = round(fps, 2) if 0.01 <= fps <= 655 else 30

    def write(frame: np.ndarray) -> None:
        nonlocal written
        # The codec needs even sides, and OpenCV would crop to them.
        height, width = frame.shape[:2]
        frame = cv2.copyMakeBorder(frame, 0, height % 2, 0, width % 2, cv2.BORDER_REPLICATE)
        if not written:
            path.parent.mkdir(parents=True, exist_ok=True)
            codec = cv2.VideoWriter.fourcc(*"mp4v")  # OpenCV's wheels cannot encode H.264
            size = frame.shape[1::-1]
            if not writer.open(_for_ffmpeg(partial), cv2.CAP_FFMPEG, codec, fps, size):
                raise UserError(f"Cannot write {path} at {width}x{height} and {fps:g} fps.")
        writer.write(cv2.cvtColor(frame, cv2.COLOR_RGB2BGR))
        written += 1

    try:
        yield write
    finally:
        writer.release()
        try:
            if written:
                # OpenCV's writer reports no failure, so read the file back.
                stored = cv2.VideoCapture(_for_ffmpeg(partial), cv2.CAP_FFMPEG)
                if stored.get(cv2.CAP_PROP_FRAME_COUNT) < written:
                    raise UserError(f"Cannot write {path}. Is the disk full?")
                partial.replace(path)
                on_saved(path)
        finally:
            partial.unlink(missing_ok=True)


def _for_ffmpeg(path: str | Path) -> str:
    """Absolute, so that a name with a colon is never taken for a URL."""
    try:
        return os.fsencode(Path(path).absolute()).decode()
    except UnicodeDecodeError:
        raise UserError(f"{path}: OpenCV needs a path that is valid UTF-8; rename it") from None
