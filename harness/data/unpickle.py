"""Reading upstream pickles without letting them run code."""

import pickle
from typing import IO, Any

import numpy as np
from scipy import sparse

from harness.errors import InputError

# Keyed by the names in the files, some of which numpy and scipy have since moved.
_ALLOWED = {
    ("numpy", "dtype"): np.dtype,
    ("numpy", "ndarray"): np.ndarray,
    ("numpy.core.multiarray", "_reconstruct"): np.empty(0).__reduce__()[0],
    ("scipy.sparse.csc", "csc_matrix"): sparse.csc_matrix,
    ("scipy.sparse.csr", "csr_matrix"): sparse.csr_matrix,
}


class ArrayUnpickler(pickle.Unpickler):
    """Builds plain containers, numpy arrays and sparse matrices, and refuses all else."""

    def find_class(self, module: str, name: str) -> Any:
        if (module, name) not in _ALLOWED:
            raise InputError(f"refused a pickle that asks for {module}.{name}: only arrays are allowed")
        return _ALLOWED[module, name]


def unpickle(stream: IO[bytes]) -> Any:
    with stream:
        return ArrayUnpickler(stream).load()
