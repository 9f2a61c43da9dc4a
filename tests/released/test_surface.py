"""Every released name, argument, fitted attribute and command is still there."""

import inspect
from pathlib import Path

import pytest

import ssmtl_jax as sj
from tests.released import fits, surface

ROOT = Path(__file__).parents[2]
RELEASED = {
    line
    for file in Path(__file__).parent.glob("*/surface.txt")
    for line in file.read_text(encoding="utf-8").splitlines()
}
FITTED = {line for line in RELEASED if "()." in line}


def missing():
    today = {*surface.describe_package(), *surface.describe_commands(ROOT)}
    return surface.broken(RELEASED - FITTED, today)


def test_names_arguments_and_commands_are_kept():
    assert len(RELEASED) > 1000
    assert missing() == []


def test_fitted_attributes_are_kept():
    assert len(FITTED) > 40
    assert FITTED - set().union(*map(surface.describe_fitted, fits.fit_each())) == set()


def test_a_removed_name_is_noticed(monkeypatch):
    monkeypatch.delattr(sj, "auc")
    monkeypatch.delattr(sj.Tasks, "subset")
    assert {"ssmtl_jax.auc", "ssmtl_jax.Tasks.subset"} <= set(missing())


@pytest.mark.parametrize(
    ("changed", "is_a_break"),
    [
        (lambda scores, labels: 0, True),
        (lambda labels, scores, mask=None: 0, True),
        (lambda scores, labels, *, mask=None: 0, True),
        (lambda scores, labels, mask=True: 0, True),
        (lambda scores, labels, mask=None, *, weights: 0, True),
        (lambda scores, labels=None, mask=None, weights=None: 0, False),
    ],
    ids=lambda value: str(inspect.signature(value)) if callable(value) else None,
)
def test_a_changed_argument_is_noticed_and_an_addition_allowed(changed, is_a_break, monkeypatch):
    monkeypatch.setattr(sj, "auc", changed)
    assert bool(missing()) == is_a_break
