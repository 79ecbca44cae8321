"""A protocol with two kinds of message."""

import monna


@monna.protocol
class GradientTracking(monna.Protocol):
    """Each node steps along a tracker of the mean gradient, and mixes both with all others. Nedić et al. (2017)."""

    has_server = False
    ignores = ("momentum", "downlink", "privacy")

    def start(self, nodes):
        self.mix_models = nodes.open_exchange("models")
        self.mix_trackers = nodes.open_exchange("gradients", name="trackers")
        self.models = nodes.keep_models()
        self.trackers = nodes.keep("trackers", nodes.zeros(len(self.models)))
        self.gradients = nodes.keep("gradients", nodes.zeros(len(self.models)))
        self.delivery = monna.Delivery.among_peers(nodes.settings, [range(nodes.settings.n)] * nodes.settings.n)

    def step(self, nodes, round, lr):
        gradients, loss = nodes.local_gradients(self.models)
        self.trackers = self.mix_trackers(self.trackers + gradients - self.gradients, self.delivery)
        self.models = self.mix_models(self.models - lr * self.trackers, self.delivery)
        self.gradients = gradients
        return loss
