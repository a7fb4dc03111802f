"""Indexes that filter in float64: `brute` and `tree`, over rows in `blocks`."""
