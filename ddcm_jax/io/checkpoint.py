"""The checkpoint file: a NumPy archive of arrays and one JSON header. Nothing in it is pickled."""

import io
import json
from collections.abc import Mapping
from dataclasses import asdict
from functools import partial
from hashlib import sha256
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict

from ddcm_jax.core.errors import InputError, damage_reported
from ddcm_jax.day.approx.features import LinearValue
from ddcm_jax.day.approx.network import NeuralValue
from ddcm_jax.fleet.policies.network import detail_shapes
from ddcm_jax.io.folder import DATA
from ddcm_jax.io.output import publish
from ddcm_jax.io.provenance import note_input
from ddcm_jax.training.checkpoint import Checkpoint
from ddcm_jax.training.presets import LEARNERS
from ddcm_jax.training.presets.fleet import FleetLearner

FORMAT, VERSION = "ddcm-jax checkpoint", 2
FILE_NAME = "checkpoint.npz"
WEIGHTS = "weights/"
LEARNED = DATA / "learned" / FILE_NAME


def _seal(header: dict[str, object], arrays: dict[str, np.ndarray]) -> str:
    """Hash the header and the weights, since JAX would silently use weights of the wrong shape."""
    seal = sha256(json.dumps([header, [(n, arrays[n].shape) for n in sorted(arrays)]]).encode())
    for name in sorted(arrays):
        seal.update(arrays[name].tobytes())
    return seal.hexdigest()


def checkpoint_bytes(checkpoint: Checkpoint) -> bytes:
    header: dict[str, object] = {"format": FORMAT, "version": VERSION}
    header |= {"learner": checkpoint.learner, "made_for": checkpoint.made_for}
    if checkpoint.value_fn is not None:
        header["value"] = "linear" if isinstance(checkpoint.value_fn, LinearValue) else "network"
        header["value_settings"] = asdict(checkpoint.value_fn)
        if checkpoint.persons is not None and checkpoint.person_digests is not None:
            digests = zip(checkpoint.persons, checkpoint.person_digests, strict=True)
            header["persons"] = dict(digests)
    flat = flatten_dict(checkpoint.weights, sep="/")
    arrays: dict[str, Any] = {WEIGHTS + name: np.asarray(flat[name], "<f4") for name in flat}
    header["seal"] = _seal(header, arrays)
    arrays["header"] = np.frombuffer(json.dumps(header).encode(), np.uint8)
    np.savez(file := io.BytesIO(), **arrays)
    return file.getvalue()


def save_checkpoint(checkpoint: Checkpoint, path: str | PathLike[str]) -> None:
    """Write a checkpoint as a NumPy archive, with nothing pickled.

    Args:
        checkpoint: The checkpoint to write.
        path: The file, which is replaced if it exists.
    """
    file = Path(path).expanduser()
    publish(file.parent, {file.name: checkpoint_bytes(checkpoint)})


def load_checkpoint(path: str | PathLike[str]) -> Checkpoint:
    """Read a checkpoint, and check that it is intact.

    Args:
        path: The checkpoint's file, or the folder of the run that wrote it. "learned" is the
            bundled dispatcher, unless a file or folder here has that name.

    Returns:
        The checkpoint.
    """
    file = Path(path).expanduser()
    file = LEARNED if path == "learned" and not file.exists() else file
    file = file / FILE_NAME if file.is_dir() else file
    if not file.is_file():
        by_seed = [f"; name a seed's folder, such as {own}" for own in file.parent.glob("seed_*")]
        raise InputError(f"{file}: there is no such checkpoint{min(by_seed, default='')}")
    note_input(file)
    with (
        damage_reported(file, "a checkpoint"),
        file.open("rb") as stream,
        np.lib.npyio.NpzFile(stream, allow_pickle=False) as archive,
    ):
        return _read(str(file), archive)


def _read(source: str, archive: Mapping[str, np.ndarray]) -> Checkpoint:
    header = json.loads(archive["header"].tobytes())
    if header["format"] != FORMAT:
        raise ValueError(header["format"])
    if header["version"] > VERSION:
        raise InputError(
            f"{source}: its format version is {header['version']}, and this release reads up to "
            f"{VERSION}. Upgrade ddcm-jax"
        )
    arrays = {name: archive[name] for name in archive if name.startswith(WEIGHTS)}
    if header.pop("seal") != _seal(header, arrays):
        raise ValueError("seal")
    weights = unflatten_dict({name.removeprefix(WEIGHTS): arrays[name] for name in arrays}, "/")
    if header["version"] == 1 and header["learner"] in ("ppo_zone", "ppo_atomic"):
        # These weights came with version 2, and at 0 they change nothing.
        shapes = detail_shapes(*weights["zones"].shape)
        weights |= {name: np.zeros(shape, np.float32) for name, shape in shapes.items()}
    learned = partial(Checkpoint, header["learner"], weights, header["made_for"])
    if issubclass(LEARNERS[header["learner"]], FleetLearner):
        return learned(source=source)
    settings = header["value_settings"]
    if header["value"] == "network":
        return learned(NeuralValue(settings["width"]), source=source)
    persons, digests = np.array(list(header["persons"].items()), object).T
    value_fn = LinearValue(tuple(settings["groups"]), settings["items"])
    return learned(value_fn, persons, digests, source)
