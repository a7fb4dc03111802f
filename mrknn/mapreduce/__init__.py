"""Map, combine and reduce, written once for every backend.

Map (`Request.map`) searches one partition for a block of queries. Combine and reduce are the
same associative, commutative `merge`, so a backend may merge in any order and grouping. Each
record says which partitions it covers: `merge` refuses to count one twice, and `Job.check`
refuses a result that lacks one. A `Plan` cuts a job up and puts its answer together, so a backend
only moves data and schedules work. Start at `job`, then `rounds`.
"""

from typing import TYPE_CHECKING

from mrknn.errors import CoverageError
from mrknn.lazy import lazy_names

if TYPE_CHECKING:
    from mrknn.mapreduce.job import Job
    from mrknn.mapreduce.neighbors import Neighbors, merge, stack

__all__ = ["CoverageError", "Job", "Neighbors", "merge", "stack"]
_HOMES = {"Job": "job"} | dict.fromkeys(["Neighbors", "merge", "stack"], "neighbors")
__getattr__ = lazy_names(__name__, _HOMES)
