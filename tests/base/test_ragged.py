import numpy as np
import pytest
import scipy.sparse

from streamreg_base.ragged import gather_rows


@pytest.mark.parametrize("rows", [[], [3], [7, 0, 0, 19, 4]])
def test_gathered_rows_are_those_that_scipy_picks(rows):
    matrix = scipy.sparse.random(20, 6, 0.2, "csr", random_state=0)
    starts, entries = gather_rows(matrix.indptr.astype(np.int64), np.array(rows, np.int64))
    assert starts.tolist() == matrix[rows].indptr.tolist()
    assert matrix.data[entries].tolist() == matrix[rows].data.tolist()
