"""Table V: white-box attacks against defended victims, and how well each detector detects."""

from collections.abc import Iterator
from operator import attrgetter

import pandas as pd

from harness.tables.layout import Draft, Entry, grouped, mean_column, score_title
from harness.tables.published import figure
from harness.tables.statistics import Remark, mean
from harness.tables.study import ABSENT, METRICS, Key, Plugin, Study, attacks_of, distinct
from harness.tables.table import SILENT
from harness.tables.white_box import white_box_row

DETECTION = ("false_alarms", "detections", "undetected_errors", "auc")


def defense_tables(study: Study) -> Iterator[Draft]:
    keys = [key for key in study.rows if key.defense != ABSENT and key.surrogate == ABSENT]
    victims, defenses = distinct(key.victim for key in keys), distinct(key.defense for key in keys)
    detectors = distinct(key.defense for key in keys if _detects(study, key))
    over = f"Means over {', '.join(map(str, victims))}, attacked white-box."
    silent = grouped(f"{SILENT} Under the false-alarm rule a detector can never fire", _silences(study, keys))

    for metric in METRICS:
        draft = Draft(study, "v", score_title("V", "defended", metric), metric, notes=[over])
        if detectors:
            draft.notes += ["A target that a detector flags counts with its clean prediction.", *silent]
        for attack in attacks_of(keys):
            row = {"none": white_box_row(study, attack, victims, metric)[mean_column(victims)]}
            row |= {str(defense): _defended(study, attack, defense, victims, metric) for defense in defenses}
            draft.add(attack, row)
        yield draft

    title = "Table V, continued: detection (%)"
    draft = Draft(study, "v-detection", title, corner="attack, detector", comparable=False)
    draft.notes += [over, *silent]
    for attack in attacks_of(keys):
        for detector in detectors:
            draft.add(attack, _detection(study, attack, detector, victims), label=f"{attack}, {detector}")
    yield draft


def _defended(study: Study, attack: Plugin, defense: Plugin, victims: list[Plugin], metric: str) -> Entry:
    keys = [Key(attack, victim, defense=defense) for victim in victims]
    scores = [study.score(key, metric) for key in keys]
    ran = [victim for victim, score in zip(victims, scores, strict=True) if score.known]
    published = figure("V", study.dataset, attack, defense.name, ran or victims)
    return Entry(mean(scores), published, marks=SILENT * bool(_silences(study, keys)))


def _detection(study: Study, attack: Plugin, detector: Plugin, victims: list[Plugin]) -> dict[str, Entry]:
    keys = [Key(attack, victim, defense=detector) for victim in victims]
    silent = bool(_silences(study, keys))
    return {
        "AUC" if name == "auc" else name.replace("_", " "): Entry(
            study.average(keys, attrgetter(name)), competes=False, marks=SILENT * (silent and name != "auc")
        )
        for name in DETECTION
    }


def _detects(study: Study, key: Key) -> bool:
    return any(pd.notna(getattr(row, name)) for row in study.rows[key] for name in (*DETECTION, "can_fire"))


def _silences(study: Study, keys: list[Key]) -> list[Remark]:
    return [
        Remark(f"no {key.defense} score can pass its threshold", str(key.attack), str(key.victim))
        for key in keys
        if any(pd.notna(row.can_fire) and not row.can_fire for row in study.rows.get(key, []))
    ]
