"""The scikit-learn API: validation, labels, votes and choosing K.

`labels`, `weighting`, `voting`, `averaging`, `accuracy`, `batches`, `predictor`, `leave_one_out`,
`ranking` and `display` can be imported without scikit-learn.
"""
