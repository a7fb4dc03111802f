"""The scikit-learn API over a `Model`: validation, and choosing K. Start at `base`."""
