"""Sparse rows in the one form that kernels take."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from mrknn.jit.arrays import frozen
from mrknn.search.index import Rows


class Compressed(NamedTuple):
    """Row i has the `values` from `starts[i]` to `starts[i + 1]`, in rising `columns`."""

    values: NDArray[np.float64]
    columns: NDArray[np.integer]
    starts: NDArray[np.int64]

    @classmethod
    def of(cls, matrix: Any) -> "Compressed":
        """Return frozen views of a canonical SciPy matrix."""
        column_type = np.int32 if max(matrix.shape) < 2**31 else np.int64
        return cls(
            frozen(matrix.data),
            frozen(matrix.indices.astype(column_type, copy=False)),
            frozen(matrix.indptr.astype(np.int64, copy=False)),
        )


def own_csr(rows: Rows) -> Any:
    """Return a float64 CSR copy of dense or sparse rows, with sorted, unrepeated columns."""
    from scipy.sparse import csr_array

    matrix = csr_array(rows.astype(np.float64) if isinstance(rows, np.ndarray) else rows, copy=True)
    # Kernels trust the indices, and SciPy's constructors do not check them.
    matrix.check_format()
    matrix.sum_duplicates()
    matrix.data = matrix.data.astype(np.float64, copy=False)
    return matrix
