"""What every registered victim must do on the engine."""

import pytest
import torch
from graphs import edges_of, random_flips, random_graph, touches, untrained
from hypothesis import given, settings
from hypothesis import strategies as st
from safetensors.torch import load, save

from harness import registry
from harness.engine import Model, Probe, edited, metapath, oracle_logits
from harness.graph import Flips

VICTIMS = registry.names("victim")
DEEPER = [("rgcn", 1), ("rgcn", 4), ("rgcn", 5), ("hgt", 4), ("simplehgn", 3), ("gtn", 3), ("mhnf", 3)]
every_victim = pytest.mark.parametrize("name", VICTIMS)
seeds = given(st.integers(0, 10**6))
quick = settings(max_examples=6, derandomize=True, deadline=None, database=None)


def assert_equal(actual, expected, tolerance=1e-9):
    torch.testing.assert_close(actual, expected, atol=tolerance, rtol=tolerance)


def assert_matches_oracle(model, seed):
    nodes, flips = random_flips(model.graph, seed)
    expected = oracle_logits(model, nodes, flips)
    assert not torch.allclose(expected, model.clean[nodes]), "the flips must matter for this test to mean anything"
    assert_equal(model.logits(nodes, flips), expected)


@every_victim
@quick
@seeds
def test_edited_view_equals_the_oracle(name, seed):
    assert_matches_oracle(untrained(name, random_graph(seed), seed), seed)


@pytest.mark.parametrize(("name", "layers"), DEEPER)
@quick
@seeds
def test_exact_at_other_depths_on_graphs_too_thin_to_be_covered(name, layers, seed):
    assert_matches_oracle(untrained(name, random_graph(seed, papers=30, density=0.5), seed, layers=layers), seed)


@every_victim
@pytest.mark.parametrize("sparse_below", [0.0, 1.0])
def test_hub_and_block_layouts_change_nothing(name, sparse_below, monkeypatch):
    monkeypatch.setattr(edited, "_HUB_DEGREE", 1)
    monkeypatch.setattr(edited, "_SHARED_PAIRS", 3)
    monkeypatch.setattr(metapath, "_SPARSE_BELOW", sparse_below)
    assert_matches_oracle(untrained(name, random_graph(1, papers=70)), 1)


@every_victim
def test_the_oracle_without_flips_is_the_whole_graph_pass(name):
    model, nodes = untrained(name, random_graph(2, papers=30, density=0.5)), torch.arange(30)
    assert_equal(oracle_logits(model, nodes, Flips.none(30, nodes.device)), model.clean)


@every_victim
def test_several_outputs_per_world(name):
    model = untrained(name, random_graph(3, papers=30, density=0.5))
    _, flips = random_flips(model.graph, 3, worlds=4)
    nodes = torch.randint(30, (4, 5), generator=torch.Generator().manual_seed(0))
    expected = torch.stack([oracle_logits(model, column, flips) for column in nodes.T], dim=1)
    assert_equal(model.logits(nodes, flips), expected)


@every_victim
def test_weight_zero_is_absence(name):
    model = untrained(name, random_graph(4))
    nodes, flips = random_flips(model.graph, 4)
    made = torch.rand(flips.used.shape, generator=torch.Generator().manual_seed(0)) < 0.5
    logits = model.relaxed(nodes, flips, made.double().requires_grad_(), exact=True)
    assert_equal(logits, oracle_logits(model, nodes, flips.where(made)))


@every_victim
@pytest.mark.parametrize("hub_degree", [1, 24])
def test_gradients_match_finite_differences(name, hub_degree, monkeypatch):
    monkeypatch.setattr(edited, "_HUB_DEGREE", hub_degree)
    monkeypatch.setattr(edited, "_SHARED_PAIRS", 3)
    model = untrained(name, random_graph(5))
    if not model.network.exact_gradient:
        pytest.skip("its backward pass is a stated stand-in")
    nodes, flips = random_flips(model.graph, 5, worlds=6)
    amounts = 0.1 + 0.8 * torch.rand(flips.used.shape, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    assert torch.autograd.gradcheck(
        lambda amounts: model.relaxed(nodes, flips, amounts, exact=True),
        amounts.requires_grad_(),
        fast_mode=True,
    )


def probe_gradients(model, nodes, flips):
    channels = [channel for channel in model.graph.schema.channels if channel.receiver == "paper"]
    zeros = [model.clean.new_zeros(len(nodes), model.graph.counts[c.sender]).requires_grad_() for c in channels]
    probes = [Probe(channel, nodes, weights) for channel, weights in zip(channels, zeros, strict=True)]
    logits = model.relaxed(nodes, flips, model.clean.new_ones(flips.used.shape), probes)
    return logits, dict(
        zip(channels, torch.autograd.grad(logits[:, 0].sum(), zeros, materialize_grads=True), strict=True)
    )


@pytest.mark.parametrize(
    ("name", "depth"), [("rgcn", {}), ("hgt", {}), ("simplehgn", {"layers": 1}), ("gtn", {}), ("han", {})]
)
def test_probes_match_finite_differences_for_new_neighbours(name, depth):
    """A probe leaves out the far end, which nothing hears if it is new to a two-hop model's target."""
    model, node, step = untrained(name, random_graph(6), **depth), torch.tensor([3]), 1e-7
    graph = model.graph
    _, gradients = probe_gradients(model, node, Flips.none(1, node.device))
    known = {h for r, h, t in edges_of(graph) if r in (0, 1) and t == 3}
    new = [author for author in range(graph.counts["author"]) if author not in known]
    flips = Flips.from_lists([[(0, author, 3)] for author in new])
    moved = model.relaxed(node.expand(len(new)), flips, torch.full((len(new), 1), step, dtype=torch.float64))
    slopes = (moved[:, 0] - model.clean[3, 0]) / step
    probed = next(g for channel, g in gradients.items() if channel.name == "~writes")[0, new]
    if name == "han":  # where a paper is already reached, the true slope is one-sided
        reached = {t for r, h, t in edges_of(graph) if r == 0 and (0, h, 3) in edges_of(graph)}
        fresh = [not any((0, author, paper) in edges_of(graph) for paper in reached) for author in new]
        slopes, probed = slopes[fresh], probed[fresh]
    assert slopes.abs().max() > 1e-3
    assert_equal(probed, slopes, 1e-4)


@every_victim
def test_empty_neighbourhoods_give_finite_logits_and_gradients(name):
    model = untrained(name, random_graph(7))
    emptied = [[edge for edge in edges_of(model.graph) if touches(model.graph, edge, node)] for node in range(6)]
    logits, gradients = probe_gradients(model, torch.arange(6), Flips.from_lists(emptied))
    assert model.clean.isfinite().all() and logits.isfinite().all()
    assert all(gradient.isfinite().all() for gradient in gradients.values())


@every_victim
def test_the_gradient_of_absent_edges_points_at_flips_that_work(name):
    model, nodes = untrained(name, random_graph(8, papers=40)), torch.arange(1, 40)
    _, gradients = probe_gradients(model, nodes, Flips.none(39, nodes.device))
    channel = next(channel for channel in gradients if channel.name == "~writes")
    absent = 1 - model.graph.adjacency[channel].to_dense()[nodes]
    moves = []
    for author in ((gradients[channel] * absent).argmax(1), (gradients[channel] * absent).argmin(1)):
        flips = Flips(torch.stack([torch.zeros_like(nodes), author, nodes], dim=1)[:, None])
        moves.append(model.logits(nodes, flips)[:, 0])
    assert (moves[0] > moves[1]).sum() > 3 * (moves[0] < moves[1]).sum()


@every_victim
def test_worlds_do_not_affect_each_other_or_the_clean_graph(name):
    model = untrained(name, random_graph(9))
    nodes, flips = random_flips(model.graph, 9)
    edges, order = edges_of(model.graph), torch.arange(len(nodes)).flip(0)
    together = model.logits(nodes, flips)
    assert_equal(model.logits(nodes[order], flips[order])[order], together)
    assert_equal(torch.cat([model.logits(nodes[i : i + 1], flips[i : i + 1]) for i in range(len(nodes))]), together)
    assert edges_of(model.graph) == edges
    assert_equal(model.logits(nodes, flips.where(torch.zeros_like(flips.used))), model.clean[nodes])


@every_victim
def test_saved_weights_give_the_same_model(name):
    graph = random_graph(10)
    first, second = untrained(name, graph, seed=1), untrained(name, graph, seed=2)
    assert not torch.allclose(first.clean, second.clean)
    second.network.load_state_dict(load(save(first.network.state_dict())))
    assert torch.equal(Model(second.network, second.reach, graph, "paper").clean, first.clean)


@every_victim
def test_no_tensor_is_made_on_the_default_device(name, monkeypatch):
    monkeypatch.setattr(edited, "_HUB_DEGREE", 2)
    monkeypatch.setattr(edited, "_SHARED_PAIRS", 3)
    graph = random_graph(11)
    nodes, flips = random_flips(graph, 11)
    expected = untrained(name, random_graph(11)).logits(nodes, flips)
    with torch.device("meta"):
        model = untrained(name, graph)
        scored, (_, gradients) = model.logits(nodes, flips), probe_gradients(model, nodes, flips)
    assert_equal(scored, expected)
    assert all(gradient.device.type == "cpu" for gradient in gradients.values())


@pytest.mark.parametrize("name", ["hgt", "han", "han-rohe", "hagnn"])
def test_scores_far_apart_neither_overflow_nor_vanish(name):
    model = untrained(name, random_graph(12))
    for parameter in model.network.parameters():
        parameter *= 8
    exact = Model(model.network, model.reach, model.graph, "paper")
    nodes, flips = random_flips(model.graph, 12)
    expected = oracle_logits(exact, nodes, flips)
    single = Model(model.network.float(), model.reach, model.graph, "paper")
    logits, gradients = probe_gradients(single, nodes, flips)
    assert logits.isfinite().all() and all(gradient.isfinite().all() for gradient in gradients.values())
    assert_equal(single.logits(nodes, flips).double() / expected.abs().max(), expected / expected.abs().max(), 1e-2)
