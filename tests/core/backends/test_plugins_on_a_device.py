"""What a plug-in does on the CPU, it may do on a GPU. `device` stands in for one."""

import warnings

import numpy as np
import pytest
import torch
from sklearn.metrics import f1_score

import monna

SMALL = {"protocol": "dsgd", "n": 3, "model": "linear", "rounds": 2}


def finals(device, **settings):
    simulation = monna.Simulation(monna.Trial(**SMALL | settings), device)
    simulation.run()
    return simulation.evaluate()


def assert_as_on_the_cpu(device, **settings):
    assert finals(device, **settings) == pytest.approx(finals("cpu", **settings), rel=1e-4)


@pytest.mark.parametrize(
    "mixing",
    [
        lambda on_device: on_device + torch.ones(2),
        lambda on_device: torch.cat([on_device, torch.ones(2)]),
        lambda on_device: torch.ones(()).add_(on_device.sum()),
        lambda on_device: torch.ones(2)[on_device.long()],
        lambda on_device: on_device.gather(0, torch.tensor([0])),
    ],
    ids=["sum", "join", "in place", "index", "gather"],
)
def test_the_stand_in_refuses_to_mix_with_the_cpu(device, mixing):
    with pytest.raises(RuntimeError, match="same device"):
        mixing(torch.ones(2, device=device))


def test_the_stand_in_refuses_numpy(device):
    with pytest.raises(TypeError, match=r"Use Tensor\.cpu"):
        np.asarray(torch.ones(2, device=device))


def test_a_task_scores_with_scikit_learn(device):
    @monna.task
    class WithF1(monna.Task):
        def scores(self, outputs, y):
            return {"f1": f1_score(y, outputs.argmax(1), average="macro")}

    assert_as_on_the_cpu(device, task="with_f1")


def test_a_task_makes_a_test_set_with_the_cpu_s_tensors(device):
    @monna.task
    class Shaded(monna.Task):
        def test_sets(self, x, y):
            return {"shaded": (x * torch.linspace(0, 1, 8), y.numpy())}

    assert_as_on_the_cpu(device, task="shaded")


@pytest.mark.parametrize("uses_result", [True, False])
def test_a_protocol_keeps_a_tensor_that_it_made_on_the_cpu(device, uses_result):
    @monna.protocol
    class Heavy(monna.Protocol):
        def start(self, nodes):
            self.model, self.velocity = nodes.keep_models(), torch.zeros(nodes.layers.size)
            kept = nodes.keep("velocity", self.velocity)
            if uses_result:
                self.velocity = kept

        def step(self, nodes, round, lr):
            gradients, loss = nodes.local_gradients(self.model)
            self.model -= lr * self.velocity.mul_(0.5).add_(gradients.mean(0))
            return loss

    assert_as_on_the_cpu(device, protocol="heavy")


def test_a_server_s_optimizer_starts_its_state_on_the_cpu(device):
    @monna.server_optimizer
    class Summing(monna.Configurable):
        def start(self, model):
            return {"server.sum": torch.zeros(model.shape)}

        def direction(self, change, state):
            return state["server.sum"].add_(change)

    assert_as_on_the_cpu(device, protocol={"name": "fedavg", "local_steps": 1, "server_optimizer": "summing"})


def test_a_schedule_adds_the_loss_to_its_memory(device):
    @monna.lr_schedule
    class Tiring(monna.Schedule):
        def start(self):
            return {"total": torch.ones(())}

        def rate(self, lr, round, memory):
            return lr / float(memory["total"])

        def observe(self, loss, memory):
            memory["total"] += loss

    assert_as_on_the_cpu(device, lr_schedule="tiring")


def test_a_rule_and_an_attack_return_arrays(device):
    monna.aggregator("in_numpy")(lambda vectors: np.median(vectors.cpu().numpy(), 0))
    monna.attack("ones")(lambda view: np.ones(len(view.mean)))
    assert_as_on_the_cpu(device, aggregator="in_numpy", f=1, attack="ones")


def test_a_median_gets_no_warning_of_nondeterminism(device):
    monna.aggregator("middle")(lambda vectors: vectors.median(0).values)
    with warnings.catch_warnings(action="error"):
        assert_as_on_the_cpu(device, aggregator="middle")


def test_other_warnings_of_nondeterminism_stay(device):
    @monna.aggregator
    def unsteady(vectors):
        warnings.warn("put_ does not have a deterministic implementation", stacklevel=1)
        return vectors.mean(0)

    with pytest.warns(UserWarning, match="put_"):
        finals(device, aggregator="unsteady")
