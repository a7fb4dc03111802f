"""What the cells mean. Start at `layout`, then `parsing` and `survey`."""
