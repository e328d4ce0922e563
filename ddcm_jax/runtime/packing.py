"""Nested arrays as bytes, for another host or a later run. Unpacking them runs no code."""

import re
from hashlib import sha256
from typing import Any

import jax
import numpy as np
from flax.serialization import msgpack_restore, msgpack_serialize


def pack(tree: Any) -> bytes:
    """Of dictionaries, lists, tuples, arrays, numbers and None. Tuples come back as lists."""

    def plain(node: Any) -> Any:
        if isinstance(node, dict):
            return {name: plain(part) for name, part in node.items()}
        return [*map(plain, node)] if isinstance(node, list | tuple) else node

    return msgpack_serialize(plain(tree), in_place=True)


def unpack(content: bytes) -> Any:
    return msgpack_restore(content)


def digest(tree: Any) -> str:
    """Of a pytree's numbers and text, and their shapes. Its static fields are not in it."""
    hashed = sha256()
    for leaf in jax.tree.leaves(tree):
        array = np.ascontiguousarray(repr(leaf) if isinstance(leaf, int) else leaf)
        hashed.update(f"{array.dtype}{array.shape}".encode())
        hashed.update(array.ravel().view(np.uint8).data)
    return hashed.hexdigest()


def with_structure(tree: Any) -> Any:
    """For `digest`, with the static fields as text. Addresses differ from run to run, and go."""
    return tree, re.sub(r" at 0x[0-9a-f]+", "", repr(jax.tree.structure(tree)))
