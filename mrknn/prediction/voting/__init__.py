"""Kernels that turn neighbour lists into votes and means, for every K at once."""
