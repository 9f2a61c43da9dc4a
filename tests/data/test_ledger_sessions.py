"""Random sessions against a plain reference: after a call they agree, or the call has raised."""

import collections
import dataclasses

import numpy as np
import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    rule,
    run_state_machine_as_test,
)
from numpy.testing import assert_array_equal

import ssmtl_jax as sj
from ssmtl_jax.data.ledger import Ledger

PEOPLE = 400
SEEDS = st.integers(0, 2**16)
OUTCOMES = collections.Counter()


class Session(RuleBasedStateMachine):
    """The reference knows which person each row is. The ledger sees six kinds of row, or ids."""

    @initialize(
        seed=SEEDS,
        has_ids=st.booleans(),
        outputs=st.sampled_from([1, 3]),
        distinct=st.integers(0, 3),
    )
    def start(self, seed, has_ids, outputs, distinct):
        rng, self.has_ids, self.outputs = np.random.default_rng(seed), has_ids, outputs
        self.x = rng.integers(3, size=(PEOPLE, 1)) / 3
        if distinct == 3:
            self.x = rng.normal(size=(PEOPLE, 3))
        self.task, self.size = rng.integers(2, size=PEOPLE), 40
        self.task[:2] = 0, 1
        self.labels, self.weights = np.full((PEOPLE, outputs), np.nan), np.ones(PEOPLE)
        self.labels[:40], self.weights[:40] = self.draw(rng, 40, 0.4), rng.integers(1, 3, 40)
        self.labels[0] = 1
        self.ledger = Ledger.of_table(
            self.table(np.arange(40), self.labels[:40], self.weights[:40]), self.x.shape[1]
        )

    def draw(self, rng, count, share):
        shape = count, self.outputs
        return np.where(rng.random(shape) < share, rng.integers(2, size=shape), np.nan)

    def table(self, people, labels, weights=None, via_csv=False):
        x = np.char.mod("%.15g", self.x[people]).astype(float) if via_csv else self.x[people]
        ids = people.astype(str) if self.has_ids else None
        outputs = None if self.outputs == 1 else (0, 1, 2)
        labels = labels[:, 0] if self.outputs == 1 else labels
        return sj.Tasks(
            x, self.task[people], np.arange(2), labels, None, None, ids, weights, None, outputs
        )

    def send(self, what, people, labels, mode, weights=None, via_csv=False):
        """Whether the ledger took the call."""
        try:
            self.ledger = self.ledger.after(self.table(people, labels, weights, via_csv), mode)
        except ValueError as error:
            if "No row would have a label" not in str(error):
                assert "mode=" in str(error), error  # noqa: PT017
                OUTCOMES[what, self.has_ids, "raised"] += 1
            return False
        OUTCOMES[what, self.has_ids, "took"] += 1
        return True

    def write(self, people, labels, weights):
        is_touched = ~np.isnan(labels).all(axis=1)
        was_unlabeled = np.isnan(self.labels[people]).all(axis=1)
        kept = np.where(was_unlabeled, 1, self.weights[people])
        self.weights[people] = np.where(is_touched, kept if weights is None else weights, kept)
        self.labels[people] = np.where(np.isnan(labels), self.labels[people], labels)

    def some(self, rng, labeled, count):
        is_labeled = ~np.isnan(self.labels[: self.size]).all(axis=1)
        return rng.permutation(np.flatnonzero(is_labeled == labeled))[:count]

    @rule(
        seed=SEEDS,
        count=st.sampled_from([1, 3, 60]),
        is_new=st.booleans(),
        mode=st.sampled_from(["auto", "add"]),
    )
    def batch(self, seed, count, is_new, mode):
        rng = np.random.default_rng(seed)
        people = np.arange(self.size, PEOPLE)[:count] if is_new else self.some(rng, False, count)
        labels, weights = self.draw(rng, len(people), 0.9), rng.integers(1, 3, len(people)) * 1.0
        if len(people) and self.send("batch", people, labels, mode, weights):
            self.write(people, labels, weights)
            self.size += is_new * len(people)

    @rule(
        seed=SEEDS,
        more=st.sampled_from([0, 7]),
        only_new=st.booleans(),
        via_csv=st.booleans(),
        shuffles=st.integers(0, 3),
    )
    def whole_table(self, seed, more, only_new, via_csv, shuffles):
        rng, size = np.random.default_rng(seed), min(self.size + more, PEOPLE)
        people = rng.permutation(size) if shuffles == 3 else np.arange(size)
        known = self.labels[people]
        labels = np.where(np.isnan(known), self.draw(rng, size, 0.1), np.nan if only_new else known)
        corrected = rng.integers(size)
        labels[corrected] = 1 - known[corrected]
        if self.send("table", people, labels, "auto", via_csv=via_csv):
            self.write(people, labels, None)
            self.size = size

    @rule(seed=SEEDS, count=st.integers(1, 3), mode=st.sampled_from(["auto", "correct"]))
    def correct(self, seed, count, mode):
        people = self.some(np.random.default_rng(seed), True, count)
        if self.send("correct", people, labels := 1 - self.labels[people], mode):
            self.write(people, labels, None)

    @rule(seed=SEEDS, count=st.integers(1, 3), names_labels=st.booleans())
    def withdraw(self, seed, count, names_labels):
        people = self.some(np.random.default_rng(seed), True, count)
        labels = self.labels[people] * (1 if names_labels else np.nan)
        if self.send("withdraw", people, labels, "withdraw"):
            self.labels[people] = np.nan

    @rule(seed=SEEDS, has_weights=st.booleans())
    def replace(self, seed, has_weights):
        people = np.arange(self.size)
        labels = self.draw(np.random.default_rng(seed), self.size, 0.4)
        weights = people % 2 + 1.0 if has_weights else None
        if self.send("replace", people, labels, "replace", weights):
            self.write(people, labels, weights)
            self.labels[people] = labels

    @invariant()
    def agrees(self):
        rows, people = self.ledger.rows, np.flatnonzero(~np.isnan(self.labels).all(axis=1))
        held = np.c_[rows.features.round(9), rows.index, rows.label_matrix, rows.weights]
        wanted = np.c_[self.x.round(9), self.task, self.labels, self.weights][people]
        assert sorted(np.nan_to_num(held, nan=-1).tolist()) == sorted(
            np.nan_to_num(wanted, nan=-1).tolist()
        )
        if self.has_ids:
            assert_array_equal(self.labels[rows.row_ids.astype(int)], rows.label_matrix)


def test_no_label_or_weight_is_dropped_or_counted_twice():
    run_state_machine_as_test(Session, settings=settings(max_examples=120, stateful_step_count=12))
    # Raising always would pass the invariant, so each sort of call must also get through.
    for what in ("batch", "table", "correct", "withdraw", "replace"):
        assert OUTCOMES[what, False, "took"] > 10, OUTCOMES
        assert OUTCOMES[what, True, "took"] > 20 * OUTCOMES[what, True, "raised"], OUTCOMES


def matrix(x, y):
    rows = sj.make_tasks(np.c_[x].astype(float))
    return dataclasses.replace(rows, labels=np.asarray(y, float), classes=None, outputs=(0, 1, 2))


def known_outputs(ledger, tasks):
    return np.r_[ledger.rows.labels, [[np.nan] * 3]][ledger.find(tasks)]


def test_equal_rows_of_a_matrix_are_never_matched_by_a_guess():
    rng = np.random.default_rng(0)
    x, y, order = rng.integers(3, size=40), rng.normal(size=(40, 3)), rng.permutation(40)
    ledger = Ledger.of_table(matrix(x, y), 1)
    assert_array_equal(known_outputs(ledger, matrix(x, y)), y)
    assert np.isnan(known_outputs(ledger, matrix(x[5:9], y[5:9]))).all()
    with pytest.warns(UserWarning, match="another order"):
        assert np.isnan(known_outputs(ledger, matrix(x[order], y))).all()
    for rows, change, mode in [
        (order, 0, "auto"),
        (range(40), 1, "auto"),
        (range(5, 9), 0, "correct"),
    ]:
        with pytest.raises(ValueError, match="mode="):
            ledger.after(matrix(x[rows], y[rows] + change), mode)
    assert ledger.after(matrix(x[5:9], y[5:9] + 1), "add").rows.num_rows == 44
    corrected = ledger.after(matrix(x, y + 1), "correct")
    assert_array_equal(known_outputs(corrected, matrix(x, y)), y + 1)


def test_a_few_equal_rows_leave_the_others_known_in_any_order():
    x, y = np.r_[0, :39], np.random.default_rng(0).normal(size=(40, 3))
    found = known_outputs(Ledger.of_table(matrix(x, y), 1), matrix(x[::-1], y))[::-1]
    assert np.isnan(found[:2]).all()
    assert_array_equal(found[2:], y[2:])
