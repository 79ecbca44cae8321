"""MLflow's own UI for an embedded store. Nothing is imported here, since MLflow loads `plugin` as it starts."""
