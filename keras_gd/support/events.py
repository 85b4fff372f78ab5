"""Scalars for TensorBoard."""

import os
import tempfile
import time
from collections.abc import Mapping

from keras_gd.support import arguments


class EventLog:
    """An event file in `log_dir`. What `write` is given is on disk when it returns."""

    def __init__(self, log_dir: str | os.PathLike[str]) -> None:
        # Imported late: TensorBoard's writer imports TensorFlow, whatever Keras's backend is.
        from tensorboard.summary.writer.event_file_writer import EventFileWriter

        self._writer = EventFileWriter(writable_folder(log_dir))

    def write(self, step: int, scalars: Mapping[str, float]) -> None:
        from tensorboard.compat.proto.event_pb2 import Event

        event = Event(wall_time=time.time(), step=step)
        for tag, value in scalars.items():
            event.summary.value.add(tag=tag, simple_value=value)
        self._writer.add_event(event)
        self._writer.flush()

    def close(self) -> None:
        self._writer.close()


def checked_path(log_dir: str | os.PathLike[str]) -> str:
    if not isinstance(log_dir, str | os.PathLike) or not os.fspath(log_dir):
        raise ValueError(arguments.complaint("log_dir", "the path of a folder", log_dir))
    return os.path.expanduser(log_dir)


def writable_folder(log_dir: str | os.PathLike[str]) -> str:
    """Creates the folder, and proves that it takes a file."""
    folder = checked_path(log_dir)
    if "://" in folder:
        return folder  # A remote file system, which only TensorBoard's writer can try.
    try:
        os.makedirs(folder, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        requirement = f"a folder that can be written to ({error.strerror})"
        raise ValueError(arguments.complaint("log_dir", requirement, log_dir)) from error
    return folder


def gradient_scalars(
    gradient_norm: float, norms: Mapping[str, float], ratios: Mapping[str, float]
) -> dict[str, float]:
    """The tags that `GradientNorms` and `minimize` share."""
    return {
        **{f"gradient_norm/{name}": norm for name, norm in norms.items()},
        **{f"update_ratio/{name}": ratio for name, ratio in ratios.items()},
        "gradient_norm/global": gradient_norm,
    }


def update_ratio(move: float, weight: float) -> float:
    """A move away from zero, such as a bias's first, makes up the whole new weight."""
    return move / weight if weight else float(move > 0)
