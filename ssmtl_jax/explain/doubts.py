"""The labels that look wrong, and the tasks and rows that no label resembles."""

from typing import Any

import numpy as np

from ssmtl_jax._display.table import Table
from ssmtl_jax.adaptive import AdaptiveModel
from ssmtl_jax.data.ledger import NONE
from ssmtl_jax.data.tasks import Tasks
from ssmtl_jax.explain.calculations.leaving_out import LeftOut
from ssmtl_jax.explain.calculations.novelty import remoteness
from ssmtl_jax.explain.calculations.skill import Scorer

_SUSPECT_SHARE = 0.05
_REMOTE = 1.5
_REMOTE_SHARE = 0.2


def suspects(scorer: Scorer, found: LeftOut, given: Tasks | None) -> Table:
    surprise, ledger = scorer.surprise(found) * (scorer.weights > 0), scorer.training.ledger
    worst = np.argsort(-surprise, kind="stable")[: int(np.ceil(_SUSPECT_SHARE * len(surprise)))]
    (row, output), labeled = scorer.training.cells[:, worst], ledger.rows
    columns: dict[str, Any] = {"task": labeled.ids[scorer.task[worst]]}
    if given is not None:
        source, places = ledger.find_all(given)[0], np.full(labeled.num_rows, NONE)
        places[source[source != NONE]] = np.flatnonzero(source != NONE)
        columns["row"] = [None if place == NONE else place for place in places[row].tolist()]
    if labeled.row_ids is not None:
        columns["id"] = labeled.row_ids[row]
    if labeled.outputs is not None:
        columns["output"] = [labeled.outputs[number] for number in output]
    labels, expected = scorer.labels[worst], found.expected[worst]
    if labeled.classes is None:
        low, high = found.quantiles[worst][:, [0, -1]].T
        columns |= {"label": labels, "expected": expected[:, 0], "low": low, "high": high}
    else:
        classes = [labeled.output_classes[number] for number in output]
        triples = list(zip(classes, labels, expected, strict=True))
        columns["label"] = [own.item(label) for own, label, _ in triples]
        columns["probability"] = np.exp(-surprise[worst])
        columns["expected"] = [
            own.item(chances[: len(own)].argmax()) for own, _, chances in triples
        ]
    return Table(columns, "The labels that look most wrong", chart="")


def unfamiliar(model: AdaptiveModel, given: Tasks | None) -> tuple[Table, Table]:
    """Tasks, and rows."""
    if given is None:
        given, distances = model.labeled.subset(np.zeros(0, int)), np.zeros(0)
    else:
        distances = remoteness(model, given.features)
    remote = np.flatnonzero(distances > _REMOTE)
    remote = remote[np.argsort(-distances[remote], kind="stable")]
    labels = np.bincount(model.labeled.index, minlength=given.num_tasks)
    shares = np.bincount(given.index[remote], minlength=given.num_tasks) / given.sizes.clip(1)
    odd = np.flatnonzero((labels == 0) | (shares > _REMOTE_SHARE))
    odd = odd[np.argsort(-shares[odd], kind="stable")]
    tasks = {"task": given.ids[odd], "labels": labels[odd]}
    tasks |= {"unfamiliar_share": shares[odd]} if given.num_rows else {}
    rows = {"row": remote, "task": given.ids[given.index[remote]], "remoteness": distances[remote]}
    return (
        Table(tasks, "Tasks without labels, or unlike the labeled ones", chart=""),
        Table(
            rows,
            "Rows unlike the labeled ones",
            "A labeled one's remoteness is seldom over 1",
            chart="",
        ),
    )
