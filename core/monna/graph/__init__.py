"""Who hears whom: a trial's graph, and the delivery of one exchange."""
