"""Training rows by partition. A source loads a partition where the partition is searched."""

from mrknn.sources.arrays import ArraySource
from mrknn.sources.base import Block, IndexedBlock, Source

__all__ = ["ArraySource", "Block", "IndexedBlock", "Source"]
