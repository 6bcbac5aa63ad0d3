"""Table III: each victim's score under an attack that sees it."""

from collections.abc import Iterator

from harness.tables.layout import Draft, Entry, mean_column, score_title
from harness.tables.published import figure, mean_figure
from harness.tables.statistics import mean
from harness.tables.study import ABSENT, METRICS, Key, Plugin, Study, attacks_of


def white_box_tables(study: Study) -> Iterator[Draft]:
    attacks = attacks_of(key for key in study.rows if key.surrogate == key.defense == ABSENT)
    for metric in METRICS:
        draft = Draft(study, "iii", score_title("III", "white-box", metric), metric)
        for attack in attacks:
            draft.add(attack, white_box_row(study, attack, study.victims, metric))
        yield draft


def white_box_row(study: Study, attack: Plugin, victims: list[Plugin], metric: str) -> dict[str, Entry]:
    scores = {victim: study.score(Key(attack, victim), metric) for victim in victims}
    ran = [victim for victim in victims if scores[victim].known]
    row = {str(v): Entry(scores[v], figure("III", study.dataset, attack, v.name)) for v in victims}
    overall = Entry(mean(list(scores.values())), mean_figure("III", study.dataset, attack, ran or victims))
    return {**row, mean_column(victims): overall}
