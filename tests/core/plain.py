"""A node as torch's tutorials would write it, in float64, for the protocols' reference loops.

The references take their random draws (batches, deliveries, durations) from the simulation, and nothing else.
"""

import copy

import torch
from torch import nn
from torch.nn.functional import cross_entropy
from torch.nn.utils import parameters_to_vector, vector_to_parameters


def narrow_cnn(shape, classes):
    """`cnn_bn` in small, on the same kernels.

    A few rounds of `cnn_bn` take millions of maxima and ReLUs, and with any seed float32 decides some by rounding.
    """
    block = nn.Conv2d(1, 2, 3), nn.BatchNorm2d(2), nn.MaxPool2d(2), nn.ReLU()
    return nn.Sequential(*block, nn.Flatten(), nn.Linear(18, classes))


class Plain:
    def __init__(self, simulation):
        self.nodes, self.trial = simulation._nodes, simulation.trial
        self.data = self.trial.load_data()
        self.module = self.trial.model(self.data.facts.shape, 10).double()
        state = simulation.state_dict()
        self.start, self.start_statistics = state["models"][0].double(), state["statistics"][0].double()

    def node(self, model, statistics):
        module = copy.deepcopy(self.module)
        vector_to_parameters(model.clone(), module.parameters())
        buffers = list(module.buffers())
        for buffer, values in zip(buffers, statistics.split([b.numel() for b in buffers]), strict=False):
            buffer.copy_(values.view(buffer.shape).round() if buffer.dtype == torch.int64 else values)
        return module

    def loss(self, module, examples, flipped=False):
        x, y = self.data.train_x[examples].double(), self.data.train_y[examples]
        return cross_entropy(module(x), 9 - y if flipped else y)

    def train(self, model, statistics, batches, lr, momentum=0.0, extra=None, flipped=False):
        """The model and the statistics after SGD. `extra` is a further loss term, of the flat parameters."""
        module = self.node(model, statistics)
        optimizer = torch.optim.SGD(module.parameters(), lr, momentum, weight_decay=self.trial.weight_decay)
        for examples in batches:
            optimizer.zero_grad()
            loss = self.loss(module, examples, flipped)
            (loss + extra(parameters_to_vector(module.parameters())) if extra else loss).backward()
            optimizer.step()
        return parameters_to_vector(module.parameters()).detach(), statistics_of(module)

    def gradient(self, model, statistics, examples, flipped=False):
        """With the trial's penalties and clipping; also the new statistics and the loss."""
        module = self.node(model, statistics)
        loss, flat = self.loss(module, examples, flipped), parameters_to_vector(module.parameters())
        (loss + self.trial.weight_decay / 2 * flat.square().sum() + self.trial.norm_penalty * flat.norm()).backward()
        gradient = torch.cat([parameter.grad.flatten() for parameter in module.parameters()])
        if self.trial.clip_norm:
            gradient *= min(1, self.trial.clip_norm / gradient.norm())
        return gradient, statistics_of(module), loss.detach()


def statistics_of(module):
    return torch.cat([torch.zeros(0).double(), *(buffer.flatten().double() for buffer in module.buffers())])


def assert_close(ours, expected, atol=2e-5):
    torch.testing.assert_close(ours.double(), expected, atol=atol, rtol=1e-5)
