"""From neighbours to answers, without scikit-learn. Start at `model`."""
