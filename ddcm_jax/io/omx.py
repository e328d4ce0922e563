"""The optional library for OMX files."""

from types import ModuleType

from ddcm_jax.core.errors import InputError


def omx_library() -> ModuleType:
    """Import `openmatrix` now, so that only those who use OMX files wait for HDF5."""
    try:
        import hdf5plugin  # noqa: F401, which adds the compressions that PyTables writes
        import openmatrix
    except ImportError:
        raise InputError(
            "OMX files need the package openmatrix, which is left out on Python 3.15 because its "
            "h5py has no build there yet. Install ddcm-jax under Python 3.14 for this step"
        ) from None
    return openmatrix
