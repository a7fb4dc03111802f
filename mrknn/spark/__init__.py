"""`pyspark.ml` stages over the same `Model`: DataFrames in and out, and no table on the driver.

| Module | Its job |
|---|---|
| `learners`, `models`, `params` | The public stages |
| `features` | Arrow batches as rows |
| `records` | Steps in tasks, and the shuffles between them |
| `census`, `storage` | Fitting: what the rows hold, and then their partitions |
| `folders` | Where a stored model lies, so that tasks can map it |
| `answering`, `routed` | Predicting, with no shuffle or with queries sent to their partitions |

Only the DataFrame API is used, so all of it runs over Spark Connect.
"""

from importlib.util import find_spec
from typing import TYPE_CHECKING

from mrknn.lazy import lazy_names

if find_spec("pyspark") is None:
    raise ImportError("mrknn.spark needs pyspark. Install it with: pip install 'mrknn[spark]'")

if TYPE_CHECKING:
    from mrknn.spark.learners import SparkMRKNNClassifier, SparkMRKNNRegressor
    from mrknn.spark.models import SparkMRKNNClassifierModel, SparkMRKNNRegressorModel

__all__ = [
    "SparkMRKNNClassifier",
    "SparkMRKNNClassifierModel",
    "SparkMRKNNRegressor",
    "SparkMRKNNRegressorModel",
]
_HOMES = {name: "models" if name.endswith("Model") else "learners" for name in __all__}
__getattr__ = lazy_names(__name__, _HOMES)
