"""The user's model as a row of a matrix: its gradients, its task and its scores."""
