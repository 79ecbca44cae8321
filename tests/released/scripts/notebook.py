"""Components defined in place, with no plug-in file, as in the release's docs/plugins.md."""

import monna


@monna.aggregator(bound="k > 2f")
def inner_mean(vectors, f, *, power: float = 2.0):
    distances = (vectors - vectors.median(0).values).norm(p=power, dim=1)
    return vectors[distances.argsort()[: len(vectors) - f]].mean(0)


@monna.aggregator(bound="k > f", sketchable=True, revision=1)
def nearest_half(inbox):
    return inbox.mean_of_lowest(inbox.pivot_distances(), (inbox.k + 1) // 2)


results = {}
for name, rule in {"plain": {"name": "inner_mean", "power": 1}, "batched": "nearest_half"}.items():
    trial = monna.Trial(f=3, attack={"name": "alie", "z": 1}, aggregator=rule, model="linear", momentum=0.5)
    sim = monna.Simulation(trial)
    sim.run(2)
    aggregate = monna.aggregate(rule, sim.step().gradients, f=3)
    results[name] = {"id": trial.id, "state": sim.state_dict(), "aggregate": aggregate}
