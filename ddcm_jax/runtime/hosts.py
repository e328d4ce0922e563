"""Exchange values between the processes of `jax.distributed`. All must call in the same order."""

import jax
import numpy as np
from jax.experimental.multihost_utils import process_allgather
from jaxtyping import PyTree

from ddcm_jax.runtime.packing import pack, unpack

PIECE_BYTES = (2**12, 2**20)  # two sizes, and so two compilations


def is_first_host() -> bool:
    return jax.process_index() == 0


def from_every_host(own: PyTree) -> list[PyTree]:
    """Gather each host's value, which may be anything that `pack` takes, in the hosts' order."""
    if jax.process_count() == 1:
        return [own]
    content = np.frombuffer(pack(own), np.uint8)
    lengths = process_allgather(np.array(divmod(len(content), 2**30), np.int32)) @ [2**30, 1]
    size = PIECE_BYTES[int(lengths.max() > 16 * PIECE_BYTES[0])]
    padded = np.pad(content, (0, -(-lengths.max() // size) * size - len(content)))
    rows = np.hstack([process_allgather(piece) for piece in padded.reshape(-1, size)])
    return [unpack(row[:length].tobytes()) for row, length in zip(rows, lengths, strict=True)]


def from_first_host(own: PyTree) -> PyTree:
    return from_every_host(own if is_first_host() else None)[0]
