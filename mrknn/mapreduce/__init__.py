"""Map, combine and reduce, written once for every backend.

Map (`map_partition`) searches one partition for a block of queries. Combine and reduce are the
same associative, commutative `merge`, so a backend may merge in any order and grouping. Each
record says which partitions it covers: `merge` refuses to count one twice, and `Job.check`
refuses a result that lacks one. A backend only moves data and schedules work.
"""

from mrknn.mapreduce.job import Job, map_partition
from mrknn.mapreduce.neighbors import CoverageError, Neighbors, merge, stack

__all__ = ["CoverageError", "Job", "Neighbors", "map_partition", "merge", "stack"]
