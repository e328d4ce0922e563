"""Keep the traces of the largest kernels on disk. JAX's own cache skips only their compilation."""

import gzip
import zlib
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import wraps
from hashlib import sha256
from pathlib import Path
from tempfile import NamedTemporaryFile

import jax
from jax import export
from jax.stages import Wrapped
from jaxtyping import PyTree

from ddcm_jax.runtime.devices import own_devices
from ddcm_jax.runtime.packing import with_structure

MAX_FILES = 500


@dataclass
class TraceStore:
    """Only the command sets a `folder`, because no program can patch the traced code there."""

    folder: Path | None = None
    versions: object = None  # of the code and the libraries

    def exported(self, identity: object, trace: Callable[[], export.Exported]) -> export.Exported:
        assert self.folder is not None
        settings = {name: own for name, own in jax.config.values.items() if "cache" not in name}
        file = self.folder / sha256(repr((self.versions, settings, identity)).encode()).hexdigest()
        with suppress(OSError, EOFError, zlib.error):  # it is missing or damaged
            return export.deserialize(bytearray(gzip.decompress(file.read_bytes())))
        content = trace().serialize()
        with suppress(OSError):  # the folder may be read-only
            self.folder.mkdir(parents=True, exist_ok=True)
            with NamedTemporaryFile(dir=self.folder, delete=False) as draft:
                draft.write(gzip.compress(content, 1))
            Path(draft.name).replace(file)
            for old in sorted(self.folder.iterdir(), key=lambda own: own.stat().st_mtime)[
                :-MAX_FILES
            ]:
                old.unlink()
        return export.deserialize(content)


STORE = TraceStore()


def in_results(*classes: type) -> None:
    """Let stored kernels return these named tuples."""
    for own in classes:
        export.register_namedtuple_serialization(own, serialized_name=own.__qualname__)


def stored_jit(kernel: Callable[..., PyTree], donate_argnums: int | tuple[()] = ()) -> Wrapped:
    """Jit a kernel whose first argument is static, and that nothing differentiates."""

    @wraps(kernel)
    def call(static: object, *arguments: PyTree) -> PyTree:
        if STORE.folder is None:
            return kernel(static, *arguments)
        leaves, tree = jax.tree.flatten(arguments)
        shapes, platform = [*map(jax.typeof, leaves)], own_devices()[0].platform
        flat = jax.jit(lambda *own: kernel(static, *jax.tree.unflatten(tree, own)))
        identity = (kernel.__qualname__, static, with_structure(arguments)[1], shapes, platform)
        trace = export.export(flat, platforms=[platform])
        return STORE.exported(identity, lambda: trace(*shapes)).call(*leaves)

    return jax.jit(call, static_argnums=0, donate_argnums=donate_argnums)
