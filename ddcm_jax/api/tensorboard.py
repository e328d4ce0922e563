"""Log training to TensorBoard."""

from importlib.util import find_spec
from os import PathLike
from pathlib import Path
from threading import Lock

from ddcm_jax.core.errors import InputError
from ddcm_jax.runtime.hosts import is_first_host


class TensorBoard:
    """A `callback` for `train` and `train_dispatcher` that logs each figure, by episodes.

    Use it in a `with` statement, which writes the last events. It needs the extra `tensorboard`.

    Args:
        folder: Where the logs go. Each seed has a folder of its own within it.
    """

    def __init__(self, folder: str | PathLike[str]) -> None:
        if find_spec("tensorboardX") is None:
            raise InputError(
                'tensorboard: install its extra, as in pip install -e ".[tensorboard]"'
            )
        from tensorboardX import SummaryWriter

        self._folder, self._open, self._lock = Path(folder).expanduser(), SummaryWriter, Lock()
        self._writers: dict[float, SummaryWriter] = {}

    def __call__(self, figures: dict[str, float]) -> None:
        """Log one report of a learner."""
        if not is_first_host():
            return
        with self._lock:  # batches of persons report from several threads
            if (seed := figures["seed"]) not in self._writers:
                self._writers[seed] = self._open(
                    str(self._folder.absolute() / f"seed_{seed}"), flush_secs=10
                )
            for name in sorted(figures.keys() - {"seed", "episodes"}):
                self._writers[seed].add_scalar(name, figures[name], figures["episodes"])

    def __enter__(self) -> TensorBoard:
        return self

    def __exit__(self, *_: object) -> None:
        while self._writers:
            self._writers.popitem()[1].close()
