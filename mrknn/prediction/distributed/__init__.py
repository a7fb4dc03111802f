"""Fitting and predicting as steps between shuffles, for tables that no one machine ever holds.

Each step is a plain function of records that pickle. Hadoop and Spark only group those by key.
"""
