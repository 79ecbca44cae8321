"""Nodes as one matrix: their data, gradients and local steps, and the scoring of their models."""
