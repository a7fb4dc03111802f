"""What a metric refuses does not depend on the index."""

import numpy as np
import pytest

from mrknn.search import Method, Metric, Workers


@pytest.mark.parametrize("n_rows", [100, 5000])
@pytest.mark.parametrize("step", [Method.build, Method.check])
def test_haversine_beyond_its_limit(step, n_rows):
    rows = np.random.default_rng(0).random((n_rows, 2))
    rows[-1, 1] = -2e6
    with pytest.raises(ValueError, match="takes radians"):
        step(Method(Metric("haversine")), rows, Workers())


@pytest.mark.parametrize("shape", [(2, 2), (3, 2)])
def test_a_covariance_of_the_wrong_size(shape):
    with pytest.raises(ValueError, match=rf"shape \(3, 3\). Got \({shape[0]}, 2\)"):
        Metric.named("mahalanobis", params={"V": np.ones(shape)}, rows=np.eye(3))
