"""The table of classes and the confusion matrix."""

from collections import Counter
from dataclasses import dataclass

import numpy as np

from .charts import sparkline
from .mistakes import NOTHING, Outcome

_MAX_MATRIX = 20  # classes; the rest share a row and a column
_MAX_MIX_UPS = 10
_OTHERS = -2  # both their label and their position in the matrix


@dataclass(frozen=True)
class ClassRow:
    """In percent. A class with no objects has no AP."""

    name: str
    hits: int
    misses: int
    false_alarms: int
    ap: float | None = None
    ap50: float | None = None
    curve: str = ""


def class_rows(outcome: Outcome) -> list[ClassRow]:
    """The classes that have objects or false alarms, lowest AP first."""
    matches, rows = outcome.matches, []
    counts = outcome.counts("label", len(matches.class_names))
    for label in np.flatnonzero(counts.any(0)):
        name, precision = matches.class_names[label], matches.precision[..., label]
        hits, misses, alarms = counts[:, label].tolist()
        scores = 100 * precision.mean(), 100 * precision[0].mean(), sparkline(precision[0])
        rows.append(ClassRow(name, hits, misses, alarms, *(scores if hits + misses else ())))
    return sorted(rows, key=lambda r: (r.ap is None, r.ap, -r.misses - r.false_alarms))


class Matrix:
    """Rows are true classes and columns detected ones. The last of each stands for nothing."""

    def __init__(self, outcome: Outcome) -> None:
        names, pairs = outcome.matches.class_names, outcome.confusion()
        counts = outcome.counts("label", len(names))
        present = np.flatnonzero(counts.any(0))
        by_mistakes = present[np.argsort(-counts[1:, present].sum(0), kind="stable")]
        shown = sorted(by_mistakes[:_MAX_MATRIX].tolist())
        self.names = [names[label] for label in shown]
        self.others = len(present) - len(shown)

        order = [*shown, *([_OTHERS] if self.others else []), NOTHING]
        place = {label: index for index, label in enumerate(order)}
        cells = np.zeros((len(order), len(order)), int)
        for pair, count in pairs.items():
            cells[tuple(place.get(label, _OTHERS) for label in pair)] += count
        self.cells: list[list[int]] = cells.tolist()

        mixed = Counter({p: n for p, n in pairs.items() if p[0] != p[1] and NOTHING not in p})
        self.mix_ups = [(names[a], names[b], n) for (a, b), n in mixed.most_common(_MAX_MIX_UPS)]
