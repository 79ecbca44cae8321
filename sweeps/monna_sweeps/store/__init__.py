"""The record of a sweep in MLflow. No other package imports MLflow.

Nothing is imported here, as `monna --help` and Ray's driver need `location` and must not load MLflow.
"""
