"""Training rows by partition, loaded where they are searched. Start at `base`.

They are `arrays` in memory or `stored` on disk, and `partitioning` cuts either into regions.
"""

from mrknn.sources.arrays import ArraySource
from mrknn.sources.base import Block, IndexedBlock, Source

__all__ = ["ArraySource", "Block", "IndexedBlock", "Source"]
