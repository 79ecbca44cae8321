"""Running trials on Ray Tune. No other package imports Ray.

Three kinds of process take part: the launcher, which is the caller's own, Ray's driver, and the workers. The driver
imports this package too, and must stay free of torch and MLflow, so nothing is imported here. The workers of a local
Ray are forks of a fourth, which `forking` starts.
"""
