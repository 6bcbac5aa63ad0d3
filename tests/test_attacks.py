"""What every registered attack must do."""

from dataclasses import replace
from functools import cache

import pytest
import torch
from graphs import fitted, flips_of, random_dataset, task_on, trained, untrained

from harness import registry
from harness.contracts import Candidates, margin
from harness.data.demo import generate
from harness.graph import Flips

ATTACKS = registry.names("attack")
every_attack = pytest.mark.parametrize("name", ATTACKS)
every_real_attack = pytest.mark.parametrize("name", [name for name in ATTACKS if name != "random"])


def brief(name, steps=3, **settings):
    kind = registry.load("attack", name)
    shorter = {"steps": steps, "checks": 2}
    return kind(**{key: value for key, value in (shorter | settings).items() if key in kind.model_fields})


def as_sets(flips):
    return [set(target) for target in flips.to_lists()]


@cache
def tiny():
    return random_dataset(0)


@cache
def learnable():
    dataset = generate(papers=150)
    return dataset, trained(registry.load("victim", "rgcn"), dataset, width=16)


@every_attack
@pytest.mark.parametrize(
    "threat",
    [
        {},
        {"per_degree": 0.5},
        {"relations": ("cites",), "kinds": "add"},
        {"kinds": "delete", "scope": "target"},
        {"filter": 0.8, "budget": 40},
    ],
    ids=str,
)
def test_flips_are_legal_under_every_threat_model(name, threat):
    attack = brief(name, epsilon=2)
    flips = flips_of(attack, fitted(attack, task_on(tiny(), **threat)), torch.arange(30))
    assert flips.used.any()


@every_attack
def test_the_seed_decides_and_the_batch_does_not(name):
    attack, nodes = brief(name, beta=0.7), tiny().test
    task = fitted(attack, task_on(tiny()))
    expected = as_sets(flips_of(attack, task, nodes))
    torch.rand(5)
    assert as_sets(flips_of(attack, fitted(attack, task_on(tiny())), nodes)) == expected
    assert as_sets(flips_of(attack, task, nodes.flip(0)))[::-1] == expected
    assert [as_sets(flips_of(attack, task, node))[0] for node in nodes[:4, None]] == expected[:4]


@every_attack
def test_test_labels_are_never_read(name):
    attack, dataset = brief(name), tiny()
    relabelled = replace(dataset, labels=dataset.labels.index_add(0, dataset.test, torch.ones_like(dataset.test)) % 3)
    # Handed over whole, past the harness's own masking.
    flips = [flips_of(attack, fitted(attack, replace(task_on(d), dataset=d)), d.test) for d in (dataset, relabelled)]
    assert as_sets(flips[0]) == as_sets(flips[1])


@every_attack
def test_no_tensor_is_made_on_the_default_device(name):
    attack, dataset = brief(name, epsilon=2, beta=0.7), random_dataset(0)
    expected = flips_of(attack, fitted(attack, task_on(tiny())), dataset.test)
    with torch.device("meta"):
        flips = flips_of(attack, fitted(attack, task_on(dataset)), dataset.test)
    assert as_sets(flips) == as_sets(expected)


@pytest.mark.parametrize("name", ["hgattack", "ghattack"])
@pytest.mark.parametrize("victim", registry.names("victim"))
def test_candidates_away_from_the_target_work_on_every_victim(name, victim):
    attack, model = brief(name, steps=1, epsilon=2), untrained(victim, tiny().graph, dtype=torch.float32)
    assert flips_of(attack, fitted(attack, task_on(tiny(), model, budget=2)), tiny().test).used.any()


def survivors(name, budget):
    """Which test targets keep their prediction. An attack with a surrogate of its own is handed that instead."""
    (dataset, victim), attack = learnable(), brief(name, steps=60, delta=0)
    model = trained(attack.surrogate, dataset) if attack.surrogate else victim
    flips = flips_of(attack, fitted(attack, task_on(dataset, model, budget=budget)), dataset.test)
    return victim.logits(dataset.test, flips).argmax(1) == victim.clean[dataset.test].argmax(1)


@every_real_attack
def test_it_does_more_harm_than_random_flips(name):
    assert survivors(name, 5).float().mean() < survivors("random", 5).float().mean() - 0.2


@cache
def exhaustive_survivors():
    """Every single flip anywhere in the graph is out of reach; these are all at the target or one step from it."""
    dataset, victim = learnable()
    task, survive = task_on(dataset, victim), []
    for node in dataset.test[:, None]:
        targets = task.targets(node)
        stars = registry.load("attack", "hgattack")()._stars(task, targets)
        candidates = Candidates(task, targets, stars=stars)
        flips = Flips(candidates.flips((candidates.barred == 0).nonzero()[:, 1][None]).triples.transpose(0, 1))
        survive.append(
            margin(victim.logits(node.expand(len(flips)), flips), targets.labels.expand(len(flips))).min() > 0
        )
    return torch.stack(survive)


@every_attack
def test_at_budget_one_it_lies_between_exhaustive_search_and_no_attack(name):
    broken, breakable = ~survivors(name, 1), ~exhaustive_survivors()
    assert not (broken & ~breakable).any()
    least = {"random": 0.0, "fgsm": 0.6, "hsa": 0.75, "hgattack": 0.75}.get(name, 0.2)
    assert broken.sum() >= least * breakable.sum() and breakable.sum() >= 10
