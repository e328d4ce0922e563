"""Nested arrays as bytes, for another host or a later run. Unpacking them runs no code."""

import re
from hashlib import sha256

import jax
import numpy as np
from flax.serialization import msgpack_restore, msgpack_serialize
from jaxtyping import PyTree


def pack(tree: PyTree) -> bytes:
    """Serialise nested dictionaries, lists, arrays, numbers and None. Tuples become lists."""

    def plain(node: object) -> object:
        if isinstance(node, dict):
            return {name: plain(part) for name, part in node.items()}
        return [*map(plain, node)] if isinstance(node, list | tuple) else node

    return msgpack_serialize(plain(tree), in_place=True)


def unpack(content: bytes) -> PyTree:
    return msgpack_restore(content)


def digest(tree: PyTree) -> str:
    """Hash a pytree's leaves with their types and shapes, but not its static fields."""
    hashed = sha256()
    for leaf in jax.tree.leaves(tree):
        array = np.ascontiguousarray(repr(leaf) if isinstance(leaf, int) else leaf)
        hashed.update(f"{array.dtype}{array.shape}".encode())
        hashed.update(array.ravel().view(np.uint8).data)
    return hashed.hexdigest()


def with_structure(tree: PyTree) -> PyTree:
    """Pair a pytree with its static fields as text, without memory addresses, for `digest`."""
    return tree, re.sub(r" at 0x[0-9a-f]+", "", repr(jax.tree.structure(tree)))
