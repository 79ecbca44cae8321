"""The compiled loops for the CPU. Only this package imports Numba."""
