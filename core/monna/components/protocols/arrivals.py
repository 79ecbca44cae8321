"""Whether attackers have to hide how often they arrive."""

from monna import Rule, Settings


def defence_can_count(settings: Settings) -> bool:
    """Only a rule or pre-aggregator that keeps a state can tell who arrives more often than the others."""
    steps = (step.entry.target for step in (*settings.pre_aggregators, settings.aggregator))
    return any(getattr(step, "init", Rule.init) is not Rule.init for step in steps)
