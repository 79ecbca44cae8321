import math

import numpy as np
import pytest
import torch

import monna
from tests.core.protocols.test_every_protocol import assert_resumes

SQUARES = {"name": "least_squares", "heterogeneity": 2}
WHOLE_SHARDS = {"dataset": SQUARES, "n": 6, "batch_size": 90, "lr": 0.2, "rounds": 80}


def closed_form(simulation, honest, decay=0):
    data, rows = simulation.trial.load_data(), np.concatenate(simulation._nodes.batches.shards[:honest])
    x, y = np.c_[data.train_x[rows], np.ones(len(rows))], data.train_y[rows, 0].double().numpy()
    ridge = np.sqrt(decay * len(rows) / 2) * np.eye(11)
    return np.linalg.lstsq(np.r_[x, ridge], np.r_[y, np.zeros(11)])[0]


@pytest.mark.slow
@pytest.mark.parametrize(
    "settings",
    [
        {"protocol": "dsgd", "momentum": 0},
        {"protocol": "dsgd", "momentum": 0.5, "weight_decay": 0.3, "f": 2, "attack": "none"},
        {"protocol": "monna", "momentum": 0},
        {"protocol": "fedavg"},
    ],
    ids=str,
)
def test_least_squares_ends_at_the_closed_form(settings, either_path):
    simulation = monna.Simulation(monna.Trial(**WHOLE_SHARDS | settings))
    optimum = closed_form(simulation, 6 - settings.get("f", 0), settings.get("weight_decay", 0))
    start = simulation.state_dict()["models"][0].numpy()
    assert simulation.evaluate()["final_distance_to_optimum"] == pytest.approx(np.linalg.norm(start - optimum))
    simulation.run()
    np.testing.assert_allclose(simulation.state_dict()["models"][0], optimum, atol=1e-5)
    finals, data = simulation.evaluate(), simulation.trial.load_data()
    errors = data.test_x.numpy() @ optimum[:-1] + optimum[-1] - data.test_y[:, 0].numpy()
    assert finals["final_distance_to_optimum"] < 1e-5
    assert finals["final_test_rmse"] == pytest.approx(np.sqrt(np.mean(errors**2)), rel=1e-4)


def test_the_error_grows_with_f_and_heterogeneity():
    def distance(f, heterogeneity):
        dataset = {"name": "least_squares", "heterogeneity": heterogeneity}
        settings = {"dataset": dataset, "n": 12, "f": f, "momentum": 0, "rounds": 30, "attack": "ascent"}
        simulation = monna.Simulation(monna.Trial(**WHOLE_SHARDS | settings, protocol="dsgd", aggregator="median"))
        simulation.run()
        return simulation.evaluate()["final_distance_to_optimum"]

    assert distance(1, 0.5) < distance(4, 0.5) < distance(4, 2)


def test_the_curve_is_the_root_of_all_slices_together_and_the_worst_node_the_highest():
    simulation = monna.Simulation(monna.Trial(dataset=SQUARES, n=7, f_declared=3, momentum=0, rounds=2))
    metrics = [simulation.advance(), simulation.advance()][-1] | simulation.evaluate()
    data, models = simulation.trial.load_data(), simulation.state_dict()["models"].double()
    squares = (data.test_x.double() @ models[:, :-1].T + models[:, -1] - data.test_y).square()
    assert metrics["test_rmse"] == pytest.approx(float(squares[range(1000), torch.arange(1000) % 7].mean().sqrt()))
    assert metrics["final_test_rmse"] == pytest.approx(float(squares.mean(0).sqrt().mean()))
    assert metrics["final_test_rmse_worst"] == pytest.approx(float(squares.mean(0).sqrt().max()))
    assert not any("accuracy" in name for name in metrics)


def test_a_diverged_regression_is_infinitely_bad():
    simulation = monna.Simulation(monna.Trial(dataset="least_squares", lr=50, momentum=0))
    simulation.run()
    assert simulation.diverged
    assert set(simulation.evaluate().values()) == {math.inf}


@pytest.mark.parametrize("protocol", ["monna", "dsgd", "fedavg", "scaffold", "quafl", "fedbuff"])
def test_regression_resumes_under_attack(protocol):
    settings = {"model": "mlp", "partition": "dirichlet", "n": 6, "f": 1, "attack": "ascent", "lr": 0.01}
    assert_resumes(
        monna.Trial(
            dataset={"name": "least_squares", "examples": 20}, protocol=protocol, aggregator="median", **settings
        )
    )


def test_several_targets_and_a_loss_and_score_of_ones_own():
    @monna.task
    class Absolute(monna.Regression):
        score, lower_is_better = "r2", False

        def loss(self, outputs, y):
            return (outputs - y).abs().mean(1)

        def scores(self, outputs, y):
            return {"r2": 1 - (outputs - y).square().sum() / (y - y.mean(0)).square().sum()}

    x = torch.randn(300, 3, generator=torch.Generator().manual_seed(0))
    monna.dataset("plane")(lambda: monna.Data(x, x[:, :2] + 1, x, x[:, :2] + 1))
    simulation = monna.Simulation(monna.Trial(dataset="plane", task="absolute", model="linear", momentum=0, n=4))
    simulation.run()
    finals = simulation.evaluate()
    assert finals["final_test_r2"] == pytest.approx(1 - finals["final_test_rmse"] ** 2 / x[:, :2].var(0, False).mean())
    assert finals["final_test_r2_worst"] > 0.99


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"dataset": "least_squares", "f": 1, "attack": "label_flip"}, "the task regression has none"),
        ({"task": "least_squares"}, "There is a `dataset` of that name"),
        ({"task": "undirected"}, "must also set `lower_is_better`"),
        ({"task": "misnamed"}, "its scores are loss, accuracy"),
    ],
)
def test_what_does_not_fit_is_refused_at_plan_time(settings, message):
    monna.task("undirected")(type("Undirected", (monna.Regression,), {"score": "r2"}))
    monna.task("misnamed")(type("Misnamed", (monna.Task,), {"score": "f1", "lower_is_better": False}))
    with pytest.raises(monna.SettingError, match=message):
        monna.Trial(**settings).check()
