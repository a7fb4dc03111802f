"""Choose K by cross-validation. Start at `tuner`."""
