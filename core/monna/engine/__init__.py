"""All nodes as one matrix: batches, gradients, the inbox, keyed randomness and evaluation."""
