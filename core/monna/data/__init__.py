"""A trial's examples: loading them, dealing them among the nodes, and drawing batches."""
