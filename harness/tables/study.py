"""The results that may share a table: one data set, threat model, budget and split."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from pandas import DataFrame

from harness.records import Records
from harness.tables.statistics import Estimate, Remark, Sample, mean, over_seeds

METRICS = {"micro_f1": "Micro-F1", "robust_accuracy": "robust accuracy"}

Row = Any  # One row of the results, as a named tuple.
Measure = Callable[[Row], Estimate]


class Plugin(NamedTuple):
    """An attack, model or defense, with the settings that set it apart."""

    name: str = ""
    variant: str = ""

    def __str__(self) -> str:
        return f"{self.name} ({self.variant})" if self.variant else self.name


ABSENT, CLEAN, OWN = Plugin(), Plugin("none"), Plugin("own")


class Key(NamedTuple):
    """What a result is of, whatever its seed."""

    attack: Plugin
    victim: Plugin
    surrogate: Plugin = ABSENT
    defense: Plugin = ABSENT

    @classmethod
    def of(cls, row: Row) -> Key:
        return cls(
            Plugin(row.attack, row.attack_variant),
            Plugin(row.victim, row.victim_variant),
            OWN if row.surrogate == OWN.name else Plugin(row.surrogate, row.surrogate_variant),
            Plugin(row.defense, row.defense_variant),
        )

    def remark(self, text: str) -> Remark:
        source = f"{self.surrogate} → " if self.surrogate not in (ABSENT, OWN) else ""
        shield = f" with {self.defense}" if self.defense != ABSENT else ""
        return Remark(text, str(self.attack), f"{source}{self.victim}{shield}")


class Outcomes:
    """Which targets each cell got right."""

    def __init__(self, outcomes: DataFrame) -> None:
        self._rows = outcomes.groupby("cell", sort=False).indices
        self._targets, nodes = pd.factorize(outcomes.node)
        self._size = len(nodes)
        before = (outcomes.clean == outcomes.label).to_numpy()
        after = np.where(outcomes.flagged, before, outcomes.attacked == outcomes.label)
        self._right = {"micro_f1": after, "robust_accuracy": before & after}

    def score(self, row: Row, metric: str) -> Estimate:
        if (rows := self._rows.get(row.cell)) is None:
            return Estimate(getattr(row, metric))
        sample = Sample.of(self._targets[rows], self._right[metric][rows], self._size)
        return Estimate(getattr(row, metric), sample)


class Study:
    """Looks results up, and says what is missing or measured on less than the rest."""

    def __init__(self, results: DataFrame, outcomes: Outcomes, manifest: dict[str, Any]) -> None:
        self.results, self.outcomes, self.manifest = results, outcomes, manifest
        attacked = results[results.attack != CLEAN.name]
        lead = attacked if len(attacked) else results
        first = lead.iloc[0]
        self.dataset, self.split = first.dataset, first.split
        self.threat, self.budget = first.threat, first.budget
        self.targets = int(max(lead.targets.dropna(), default=0))
        self.split_size = int(max(results.split_size.dropna(), default=0))
        self.seeds = sorted(set(lead.seed))
        self.rows: dict[Key, list[Row]] = defaultdict(list)
        for row in results.itertuples(index=False):
            self.rows[Key.of(row)].append(row)
        self.victims = distinct(key.victim for key in self.rows)

    def score(self, key: Key, metric: str) -> Estimate:
        return self.measure(key, lambda row: self.outcomes.score(row, metric))

    def measure(self, key: Key, measure: Measure) -> Estimate:
        """One figure of a result, averaged over its seeds."""
        runs, reasons = [], []
        for row in self.rows.get(key, []):
            if row.status != "ok":
                reasons.append(row.status.removeprefix("n/a:").strip())
            elif (run := measure(row)).known:
                few = (key.remark(f"{row.targets} targets"),) if row.targets < self.targets else ()
                runs.append(replace(run, by_seed={row.seed: run.value}, smaller=few))
            else:
                reasons.append("not recorded")
        if not runs:
            return Estimate(missing=tuple(map(key.remark, reasons or ["not run"])))
        estimate = over_seeds(runs)
        if len(estimate.by_seed) >= len(self.seeds):
            return estimate
        why = "; ".join(distinct(reasons)) or "not run"
        few = (key.remark(f"{len(estimate.by_seed)} of {len(self.seeds)} seeds ({why})"),)
        return replace(estimate, smaller=estimate.smaller + few)

    def average(self, keys: Iterable[Key], figure: Callable[[Row], float]) -> Estimate:
        """The mean over several results of a figure that has no per-target outcomes."""

        def measure(row: Row) -> Estimate:
            value = figure(row)
            return Estimate(math.nan if pd.isna(value) else float(value))

        return mean([self.measure(key, measure) for key in keys])


def distinct(items: Iterable[Any]) -> list[Any]:
    return list(dict.fromkeys(items))


def attacks_of(keys: Iterable[Key]) -> list[Plugin]:
    """In the order of the records, with the clean row first."""
    return sorted(distinct(key.attack for key in keys), key=lambda attack: attack.name != CLEAN.name)


def studies(records: Records) -> Iterator[Study]:
    outcomes = Outcomes(records.outcomes)
    for _, results in records.results.groupby(["dataset", "split"], sort=False):
        clean = results.attack == CLEAN.name
        # Clean scores hold under any threat model, so each table borrows those that it lacks.
        lead = results if clean.all() else results[~clean]
        for (threat, budget), _ in lead.groupby(["threat", "budget"], sort=False):
            own = (results.threat == threat) & (results.budget == budget)
            scored = ["attack", "victim", "victim_variant", "defense", "defense_variant", "seed"]
            both = pd.concat([results[own], results[clean & ~own]])
            repeated = both.duplicated(scored) & ~own[both.index]
            yield Study(both[~repeated], outcomes, records.manifest)
