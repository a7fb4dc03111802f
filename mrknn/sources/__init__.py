"""Training rows by partition, loaded where they are searched. Start at `base`."""

from mrknn.sources.arrays import ArraySource
from mrknn.sources.base import Block, IndexedBlock, Source

__all__ = ["ArraySource", "Block", "IndexedBlock", "Source"]
