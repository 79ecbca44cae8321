"""The clocked protocols against plain simulations that take one event at a time."""

import heapq
import math

import numpy as np
import pytest
import torch

import monna
from monna.keys import Key
from tests.core.definitions import RULES
from tests.core.plain import Plain, assert_close

COUNTERS = ["simulated_time", "server_steps", "local_steps", "weighted_local_steps", "uplink_bits", "downlink_bits"]
DEFENDED = {"f": 1, "attack": "sign_flip", "aggregator": "median"}


def start(name, settings, rounds, **options):
    protocol = {"name": name, "slow_share": 0.5, "interaction_time": 3} | options
    trial = monna.Trial(protocol=protocol, **{"n": 6, "lr": 0.05, "rounds": rounds} | settings)
    simulation = monna.Simulation(trial)
    return simulation, Plain(simulation), simulation._protocol


def finish(simulation):
    while not simulation.finished:
        metrics = simulation.advance()
    return simulation.state_dict(), [metrics[name] for name in COUNTERS]


def aggregated(trial, senders, messages, scales=1):
    """Forgers send minus the mean of the honest messages."""
    messages, honest = torch.stack(messages), torch.tensor([sender < trial.honest for sender in senders])
    messages[~honest] = -messages[honest if honest.any() else ~honest].mean(0)
    return torch.tensor(RULES[trial.aggregator.name]((messages * scales).numpy(), 1, None))


@pytest.mark.parametrize("settings", [{}, {"model": "cnn_bn"}, DEFENDED], ids=str)
def test_quafl(settings):
    simulation, plain, protocol = start("quafl", settings, 10, clients_per_round=3, local_steps=4, waiting_time=2)
    state, counters = finish(simulation)
    server, clients = (plain.start, plain.start_statistics), [(plain.start, plain.start_statistics)] * 6
    p, now, last_contact, taken, counts = 1 / 4, 0, [0] * 6, [0] * 6, []
    for t, contacted in enumerate(simulation.artifacts()["selected_clients"]):
        now += 2
        trained = []
        for i in contacted:
            busy_until, batches = last_contact[i], []
            for duration in protocol.step_times(i, 4, Key("0")(t)):
                busy_until += duration
                if busy_until <= now:
                    batches.append(plain.nodes.batches.draw(i, taken[i]))
                    taken[i] += 1
            counts.append(len(batches))
            trained.append(plain.train(*clients[i], batches, 0.05 / (1 - p)))
            clients[i] = [p * theirs + (1 - p) * own for theirs, own in zip(server, trained[-1], strict=True)]
            last_contact[i] = now + 3
        means = aggregated(simulation.trial, contacted, [m for m, _ in trained]), sum(s for _, s in trained) / 3
        server = [p * own + (1 - p) * mean for own, mean in zip(server, means, strict=True)]
        now += 3
    assert {0, 4} <= set(counts)
    assert_close(state["models"][0], server[0])
    assert_close(state["statistics"][0, :32], server[1][:32])
    assert_close(state["client_models"][:5], torch.stack([model for model, _ in clients[:5]]))
    bits = 30 * 32 * (len(plain.start) + len(plain.start_statistics))
    assert counters == pytest.approx([50, 10, sum(counts), sum(counts) / 4, bits, bits])


@pytest.mark.parametrize("scaling", [False, True])
@pytest.mark.parametrize("settings", [{}, {"model": "cnn_bn"}, DEFENDED], ids=str)
def test_fedbuff(settings, scaling):
    options = {"buffer_size": 3, "local_steps": 2, "server_lr": 0.7, "staleness_scaling": scaling}
    simulation, plain, protocol = start("fedbuff", settings, 8, **options, attacker_seats="in_turn")
    state, counters = finish(simulation)
    server, statistics, version, now, weighted = plain.start, plain.start_statistics, 0, 0, 0
    events = [(protocol.duration(plain.nodes, i, 0), i, 0, server, statistics, 0) for i in range(6)]
    heapq.heapify(events)
    buffer, stalest = [], 0
    while version < 8:
        arrival, i, sent, fetched, fetched_statistics, fetched_version = heapq.heappop(events)
        now = max(now, arrival)
        batches = [plain.nodes.batches.draw(i, 2 * sent + step) for step in range(2)]
        model, new_statistics = plain.train(fetched, fetched_statistics, batches, 0.05)
        stalest = max(stalest, version - fetched_version)
        buffer.append(
            (i, model - fetched, new_statistics, 1 / math.sqrt(1 + version - fetched_version) if scaling else 1)
        )
        if len(buffer) == 3:
            senders, changes, sent_statistics, scales = zip(*buffer, strict=True)
            server = server + 0.7 * aggregated(simulation.trial, senders, changes, torch.tensor(scales)[:, None])
            statistics = (statistics + sum(sent_statistics)) / 4
            buffer, version, now, weighted = [], version + 1, now + 3, weighted + 2 * sum(scales) / 3
        heapq.heappush(
            events, (now + protocol.duration(plain.nodes, i, sent + 1), i, sent + 1, server, statistics, version)
        )
    assert stalest >= 2
    assert_close(state["models"][0], server)
    assert_close(state["statistics"][0, :32], statistics[:32])
    bits = 24 * 32 * (len(plain.start) + len(plain.start_statistics))
    assert counters == pytest.approx([now, 8, 48, weighted, bits, bits])


def test_fedbuff_s_attackers_take_their_seats_at_once_and_honest_clients_the_rest():
    simulation, plain, protocol = start("fedbuff", DEFENDED, 8, buffer_size=3, local_steps=2)
    state, counters = finish(simulation)
    server, now = plain.start, 0
    events = sorted((protocol.duration(plain.nodes, i, 0), i, 0, server) for i in range(5))
    for _ in range(8):
        senders, changes = [5], [torch.zeros_like(server)]
        while len(senders) < 3:
            arrival, i, sent, fetched = heapq.heappop(events)
            batches = [plain.nodes.batches.draw(i, 2 * sent + step) for step in range(2)]
            now = max(now, arrival)
            senders.append(i)
            changes.append(plain.train(fetched, plain.start_statistics, batches, 0.05)[0] - fetched)
            if len(senders) == 3:
                server, now = server + aggregated(simulation.trial, senders, changes), now + 3
            heapq.heappush(events, (now + protocol.duration(plain.nodes, i, sent + 1), i, sent + 1, server))
    assert_close(state["models"][0], server)
    assert counters[0] == pytest.approx(now)


@pytest.mark.parametrize("attack", ["sign_flip", "label_flip"])
@pytest.mark.parametrize(("f", "seats", "share"), [(2, 1, 0.2), (2, 3, 0.6), (2, 10, 1), (12, 1, 1)])
def test_attacker_seats_bound_the_attackers_share_of_a_buffer(f, seats, share, attack):
    settings = {"n": 40, "f": f, "attack": attack, "eval_every": 1, "model": "linear"}
    simulation, _, _ = start("fedbuff", settings, 4, attacker_seats=seats, local_steps=1)
    assert [simulation.advance()["byzantine_weight"] for _ in range(4)] == pytest.approx([share] * 4)


@pytest.mark.parametrize("rule", ["median", "multi_krum"])
def test_attackers_that_outnumber_half_a_buffer_own_it(rule):
    settings = {"n": 30, "f": 6, "attack": "sign_flip", "aggregator": rule, "model": "linear", "rounds": 30}
    simulation = monna.Simulation(monna.Trial(protocol="fedbuff", **settings))
    simulation.run()
    assert simulation.evaluate()["final_test_accuracy"] < 0.15


@pytest.mark.parametrize(
    ("rule", "options", "assumed"),
    [("trimmed_mean", {}, 4), ("multi_krum", {}, 3), ("nna", {"attacker_seats": 2}, 8), ("nna", {"assumed_bad": 1}, 1)],
)
def test_fedbuff_tells_the_rule_of_the_attackers_seats_as_far_as_its_bound_allows(rule, options, assumed):
    trial = monna.Trial(protocol={"name": "fedbuff", **options}, n=20, f=4, attack="sign_flip", aggregator=rule)
    assert trial.protocol().inbox(trial) == (10, assumed)


@pytest.mark.parametrize(("n", "f"), [(13, 2), (30, 4), (40, 15)])
def test_against_a_rule_that_counts_attackers_come_together_and_no_oftener_than_honest_clients(n, f):
    @monna.aggregator
    class Counting(monna.Rule):
        def init(self, context):
            return {"arrivals": torch.zeros(context.n)}

        def apply(self, state, inbox):
            state["arrivals"].index_add_(0, inbox.senders, torch.ones(inbox.k))
            return inbox.mix(inbox.weights), state

    settings = {"n": n, "f": f, "attack": "mimic", "aggregator": "counting", "model": "linear", "eval_every": 1}
    simulation, _, _ = start("fedbuff", settings, 30, local_steps=1, slow_share=0)
    shares = {round(simulation.advance()["byzantine_weight"], 6) for _ in range(30)}
    arrivals = simulation.state_dict()["aggregator.arrivals"][0, simulation.sender_ids]
    assert shares == {0, min(f / 10, 1)}
    assert (arrivals[-f:] - arrivals[:-f].mean()).abs().max() <= 1.5


@pytest.mark.parametrize("clients", [2, None])
def test_quafl_trains_with_no_waiting_time(clients):
    simulation, _, _ = start("quafl", {"model": "linear", "lr": 0.3}, 60, waiting_time=0, clients_per_round=clients)
    assert finish(simulation)[1][0] == 60 * 3
    assert simulation.evaluate()["final_test_accuracy"] > 0.8


def test_fedbuff_with_one_client_and_a_buffer_of_one_is_sgd():
    simulation, plain, _ = start("fedbuff", {"n": 1}, 7, buffer_size=1, local_steps=3, staleness_scaling=True)
    expected, _ = plain.train(plain.start, plain.start_statistics, plain.nodes.batches.steps(0, 0, 21), 0.05)
    assert_close(finish(simulation)[0]["models"][0], expected)


def test_fedbuff_resumes_with_updates_waiting_for_the_buffer():
    settings = {"n": 12, "uplink": {"name": "top_k", "error_feedback": True}}
    straight, resumed = (start("fedbuff", settings, 9, buffer_size=8, local_steps=1)[0] for _ in range(2))
    straight.run(4)
    saved = straight.state_dict()
    assert 0 < (saved["ready_at"] <= saved["simulated_time"]).sum() < 8
    resumed.load_state_dict(saved)
    torch.testing.assert_close(finish(resumed), finish(straight), rtol=0, atol=0)


def test_a_fedavg_round_lasts_as_long_as_its_slowest_client():
    simulation, _, protocol = start("fedavg", {}, 5, clients_per_round=3, local_steps=4, weighting="uniform")
    _, counters = finish(simulation)
    rounds = enumerate(simulation.artifacts()["selected_clients"])
    time = sum(3 + max(protocol.step_times(i, 4, Key("0")(t)).sum() for i in clients) for t, clients in rounds)
    assert counters[:4] == pytest.approx([time, 5, 60, 20])


def test_steps_take_exponential_times_of_mean_2_or_8():
    _, _, protocol = start("quafl", {"n": 8}, 1, slow_share=0.25)
    times = np.array([protocol.step_times(i, 20_000, Key("0")) for i in range(8)])
    np.testing.assert_allclose(np.sort(times.mean(1)), [2] * 6 + [8] * 2, rtol=0.03)
    np.testing.assert_allclose(times.std(1), times.mean(1), rtol=0.05)


def test_a_trial_ends_at_its_time_limit():
    simulation, _, _ = start("quafl", {}, 1000, waiting_time=2, time_limit=23)
    assert finish(simulation)[1][0] == 25
    assert simulation.round == 5
    assert not simulation.diverged
