"""Defaults and kinds of column for embeddings and other wide tables."""

import sys
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import load_breast_cancer, load_digits

import ssmtl_jax as sj
from ssmtl_jax import columns
from ssmtl_jax.columns import meaning
from ssmtl_jax.estimators import AdaptiveMTLClassifier, SSMTLClassifier
from tests import problems


@pytest.mark.parametrize("load", [load_breast_cancer, load_digits])
def test_the_papers_model_keeps_up_with_its_linear_variant_on_wide_tables(load):
    X, y = load(return_X_y=True)
    is_labeled = pd.Series(y).sample(frac=1, random_state=0).groupby(y).cumcount().sort_index() < 10
    labels = np.where(is_labeled, y, np.nan)
    default, linear = SSMTLClassifier(), SSMTLClassifier(basis="linear", semi_supervised=False)
    assert default.fit(X, labels).score(X, y) > linear.fit(X, labels).score(X, y) - 0.03


def test_on_a_narrow_table_its_defaults_are_the_papers():
    X, y, task, _ = problems.table(width=9)
    papers = SSMTLClassifier(basis="rbf", semi_supervised=True, kernel_width=5.0)
    assert_array_equal(SSMTLClassifier().fit(X, y, task).coef_, papers.fit(X, y, task).coef_)


@pytest.mark.slow
def test_texts_without_a_common_word_go_by_their_meaning(tmp_path, monkeypatch):
    pytest.importorskip("sentence_transformers")
    name = "sentence-transformers/all-MiniLM-L6-v2"
    animals = ["dog", "horse", "kitten", "puppy", "goat", "rabbit"]
    vehicles = ["car", "truck", "bus", "van", "motorcycle", "lorry"]
    table = pd.DataFrame({"word": [*animals, *vehicles, None] * 3})
    y = pd.Series(["animal"] * 6 + ["vehicle"] * 6).where(np.arange(12) % 6 < 3).reindex(range(39))
    encoder, asked = meaning._loaded(name)[0], []
    encode = encoder.encode
    monkeypatch.setattr(
        encoder, "encode", lambda texts, **o: asked.extend(texts) or encode(texts, **o)
    )
    model = AdaptiveMTLClassifier(column_kinds={"word": columns.Embedded(model=name)}).fit(table, y)
    assert model.predict(table[:12]).tolist() == ["animal"] * 6 + ["vehicle"] * 6
    assert len(asked) == len(set(asked)) <= 13
    sj.save(model, tmp_path / "model")
    assert_allclose(sj.load(tmp_path / "model").predict_proba(table), model.predict_proba(table))


def test_a_version_that_would_run_a_models_code_is_refused(monkeypatch):
    monkeypatch.setitem(sys.modules, "sentence_transformers", SimpleNamespace(__version__="5.7.0"))
    with pytest.raises(ImportError, match="sentence-transformers>=6"):
        columns.Embedded(model="a/folder").settled(columns.Cells(np.array(["a"]), "'text'"))
