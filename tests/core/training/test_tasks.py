import pytest
import torch
from torch.nn.functional import cross_entropy

import monna
from tests.core.plain import Plain, assert_close


@pytest.fixture(autouse=True)
def _smoothed():
    @monna.task
    class Smoothed(monna.Task):
        share: monna.Share = 0.3

        def loss(self, outputs, y):
            return cross_entropy(outputs, y, reduction="none", label_smoothing=self.share)

        def scores(self, outputs, y):
            return {"top_3": (outputs.topk(3).indices == y[:, None]).any(1)}

        def test_sets(self, x, y):
            return {"mirrored": (x.flip(3), y)}


@pytest.mark.parametrize("model", ["mlp", "cnn_bn"])
def test_training_follows_the_task_s_loss(model, either_path):
    simulation = monna.Simulation(monna.Trial(task="smoothed", model=model, n=2))
    plain = Plain(simulation)
    module, rows = plain.node(plain.start, plain.start_statistics), plain.nodes.batches.draw(1, 0)
    loss = cross_entropy(module(plain.data.train_x[rows].double()), plain.data.train_y[rows], label_smoothing=0.3)
    snapshot = simulation.step()
    assert_close(snapshot.losses[1], loss.detach())
    assert_close(
        snapshot.gradients[1], torch.cat([g.flatten() for g in torch.autograd.grad(loss, [*module.parameters()])])
    )


def test_the_task_s_scores_and_sets_are_logged():
    simulation = monna.Simulation(monna.Trial(protocol="dsgd", task="smoothed", momentum=0, rounds=5))
    metrics = [simulation.advance() for _ in range(5)][-1] | simulation.evaluate()
    plain = Plain(simulation)
    module, x, y = (
        plain.node(simulation.state_dict()["models"][0].double(), plain.start_statistics),
        *simulation._evaluation.sets["test"],
    )
    outputs = module(x.double()).detach()
    expected = {
        "test_loss": cross_entropy(outputs, y, label_smoothing=0.3),
        "test_top_3": ((outputs > outputs[range(360), y, None]).sum(1) < 3).double().mean(),
        "test_mirrored": (module(x.double().flip(3)).argmax(1) == y).double().mean(),
    }
    for name, value in expected.items():
        assert metrics[name] == metrics[f"final_{name}"] == pytest.approx(float(value))
    assert {"val_top_3", "final_val_top_3"} <= metrics.keys()


def test_a_loss_that_is_already_a_mean_is_refused():
    monna.task("reduced")(type("Reduced", (monna.Task,), {"loss": lambda self, outputs, y: cross_entropy(outputs, y)}))
    with pytest.raises(ValueError, match="one for each of 21 examples"):
        monna.Simulation(monna.Trial(task="reduced")).step()
