"""Every call in the release's docs/simulator.md. What they gave is left in `results`."""

import tempfile
from pathlib import Path

import safetensors.torch

import monna

FIELDS = ("gradients", "momentum", "local", "updates", "byzantine", "mixed", "losses")
results = {}

settings = {"dataset": "digits", "n": 8, "f": 2, "attack": {"name": "alie", "z": 1}, "lr": 0.3}
settings |= {"model": {"name": "mlp", "hidden": 4}, "rounds": 6, "eval_every": 2}
trial = monna.Trial(**settings, momentum=0.5)
results["id"] = trial.id
results["rounds stay out of the id"] = monna.Trial(**settings | {"rounds": 60}, momentum=0.5).id == trial.id

for name, bad in {"setting": {"lr": -1}, "bound": {"n": 4, "f": 2, "attack": "alie"}}.items():
    try:
        monna.Trial(**bad)
    except monna.SettingError as error:
        results[f"bad {name} is a BoundError"] = isinstance(error, monna.BoundError)

sim = monna.Simulation(trial, device="cpu")
snapshot = sim.step()
sim.run(1)
results["advance"] = [sim.advance(), sim.advance()]
results["midway"] = [sim.round, sim.finished, sim.diverged]
midway = sim.state_dict()
sim.load_state_dict(sim.state_dict())
sim.run()
results["end"] = [sim.round, sim.finished, sim.diverged]
results["final"], results["artifacts"], results["state"] = sim.evaluate(), sim.artifacts(), sim.state_dict()
sim.run(rounds=2)
results["past the end"] = [sim.round, sim.state_dict()["models"]]
# Read late, since a snapshot and a state are copies.
results["snapshot of monna"] = {field: getattr(snapshot, field) for field in FIELDS}

with tempfile.TemporaryDirectory() as folder:
    safetensors.torch.save_file(midway, Path(folder, "state.safetensors"))
    again = monna.Simulation(trial, "cpu", data_dir=folder)
    again.load_state_dict(safetensors.torch.load_file(Path(folder, "state.safetensors")))
    again.run()
    results["resumed"] = again.state_dict()

for protocol in ("dsgd", "fedavg", "scaffold", "adaptive_fedavg", "quafl", "fedbuff"):
    options = {} if protocol == "dsgd" else {"local_steps": 2}
    other = monna.Simulation(monna.Trial(**settings, protocol={"name": protocol, **options})).step()
    results[f"snapshot of {protocol}"] = {field: getattr(other, field) for field in FIELDS}

broken = monna.Simulation(monna.Trial(**settings | {"attack": "inf", "aggregator": "mean"}))
broken.run()
results["diverged"] = [broken.round, broken.finished, broken.diverged, broken.evaluate()]

results["aggregate"] = [
    monna.aggregate({"name": "krum"}, snapshot.local, f=1),
    monna.aggregate("mean", snapshot.gradients),
    monna.aggregate("nna", snapshot.gradients, 2),
    monna.aggregate("nna", snapshot.gradients, 2, snapshot.gradients[3]),
    monna.aggregate({"name": "centered_clipping", "radius": 0.1}, snapshot.local, pivot=snapshot.mixed[0]),
    monna.aggregate("median", snapshot.gradients, f=1, pre_aggregators=["bucketing"], seed=3),
    monna.aggregate("trimmed_mean", snapshot.gradients.double(), f=1, pre_aggregators=("arc", "nnm")),
]
