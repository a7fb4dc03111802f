"""The scikit-learn API: validation, labels, votes and choosing K.

`labels`, `voting` and `leave_one_out` do not import scikit-learn.
"""
