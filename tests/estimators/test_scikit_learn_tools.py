import numpy as np
import pandas as pd
import pytest
import sklearn
from numpy.testing import assert_allclose
from sklearn import metrics
from sklearn.calibration import CalibratedClassifierCV
from sklearn.ensemble import BaggingClassifier, VotingClassifier
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import cross_val_predict, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.svm import LinearSVC

from ssmtl_jax import model_selection
from ssmtl_jax.estimators import AdaptiveMTLClassifier, SSMTLClassifier
from ssmtl_jax.model_selection import TaskKFold, task_scorer
from tests import problems

X, Y, TASK, TRUTH = problems.table(sizes=(30, 25, 28), labels=16)
TABLE = pd.DataFrame(X, columns=["a", "b"]).assign(site=TASK)
MARKED = np.nan_to_num(Y, nan=-1).astype(int)


def light(**options):
    return SSMTLClassifier(basis="linear", semi_supervised=False, **options)


@pytest.fixture
def routing():
    with sklearn.config_context(enable_metadata_routing=True):
        yield


@pytest.mark.parametrize(
    "fit",
    [
        CalibratedClassifierCV(light(unlabeled=-1), cv=TaskKFold(2, unlabeled=-1)).fit,
        CalibratedClassifierCV(light(unlabeled=-1), cv=2).fit,
        VotingClassifier([("ours", light(unlabeled=-1))]).fit,
        BaggingClassifier(light(unlabeled=-1), 2).fit,
        lambda x, y: cross_val_predict(light(unlabeled=-1), x, y, cv=2, method="predict_proba"),
    ],
)
def test_a_wrapper_that_takes_the_marker_for_a_class_is_stopped(fit):
    with pytest.raises(ValueError, match="takes the marker.*FrozenEstimator"):
        fit(X, MARKED)


def test_cross_val_predict_cannot_make_a_class_of_nan():
    mostly_blank = np.where(np.arange(len(Y)) % 4, np.nan, TRUTH)
    options = {"cv": sklearn.model_selection.KFold(2), "method": "predict_proba"}
    with pytest.raises(ValueError, match="takes the marker"):
        cross_val_predict(light(), X, mostly_blank, **options)
    assert cross_val_predict(light(), X, np.arange(len(Y)) % 3, **options).shape == (len(Y), 3)
    assert len(cross_val_predict(light(unlabeled=-1), X, MARKED, cv=2)) == len(Y)


def test_folds_take_the_models_marker():
    model, predict = light(task_column="site", unlabeled=0), model_selection.task_cross_val_predict
    wanted = predict(light(task_column="site"), TABLE, Y, cv=3, method="predict_proba")
    assert_allclose(
        predict(model, TABLE, MARKED + 1, cv=TaskKFold(3), method="predict_proba"), wanted
    )
    with pytest.raises(ValueError, match="folds have unlabeled=9"):
        predict(model, TABLE, MARKED + 1, cv=TaskKFold(3, unlabeled=9))


def test_the_same_wrappers_work_on_labeled_rows():
    model = CalibratedClassifierCV(light(unlabeled=-1), cv=TaskKFold(2, unlabeled=-1))
    assert model.fit(X, TRUTH).score(X, TRUTH) > 0.8


@pytest.mark.parametrize("estimator", [light, AdaptiveMTLClassifier])
def test_a_pipeline_scores_with_routing_on(estimator, routing):
    named = make_pipeline(FunctionTransformer(), estimator(task_column="site")).fit(TABLE, Y)
    assert named.score(TABLE, TRUTH) == named[-1].score(TABLE, TRUTH)
    routed = make_pipeline(FunctionTransformer(), estimator()).fit(X, Y, task=TASK)
    assert routed.score(X, TRUTH, task=TASK) == named.score(TABLE, TRUTH)


def test_scores_weigh_rows():
    model, weights = light().fit(X, Y), np.arange(len(X)) % 3
    wanted = metrics.accuracy_score(TRUTH, model.predict(X), sample_weight=weights)
    assert_allclose(model.score(X, TRUTH, sample_weight=weights), wanted)


def test_a_routed_task_reaches_the_scorer(routing):
    options = {"y": Y, "scoring": task_scorer("neg_log_loss"), "error_score": "raise"}
    params = {"task": TASK, "groups": TASK}
    routed = cross_val_score(light(), X, cv=TaskKFold(2), params=params, **options)
    folds = TaskKFold(2, task_column="site")
    assert_allclose(routed, cross_val_score(light(task_column="site"), TABLE, cv=folds, **options))


@pytest.mark.parametrize("peer", [LogisticRegression(), LinearSVC()], ids=str)
def test_another_librarys_model_is_scored_by_task(peer):
    scores = peer.fit(TABLE, TRUTH).decision_function(TABLE)
    rows = [(task == TASK) & ~np.isnan(Y) for task in range(3)]
    wanted = np.mean([metrics.roc_auc_score(Y[own], scores[own]) for own in rows])
    assert_allclose(task_scorer()(peer, TABLE, Y, TASK), wanted)
    assert_allclose(task_scorer(task_column="site", unlabeled=-1)(peer, TABLE, MARKED), wanted)
    with pytest.warns(UserWarning, match="scored as one task"):
        assert_allclose(task_scorer("accuracy")(peer, TABLE, TRUTH), peer.score(TABLE, TRUTH))


def test_another_librarys_regressor_is_scored():
    peer = Ridge(30).fit(X, X[:, 0])
    assert_allclose(task_scorer("r2")(peer, X, X[:, 0], 0), peer.score(X, X[:, 0]))
    with pytest.raises(ValueError, match="does not suit a Ridge"):
        task_scorer()(peer, X, TRUTH, 0)


@pytest.mark.parametrize("model", [light(task_column="site"), LogisticRegression()], ids=str)
def test_out_of_fold_predictions_never_saw_their_label(model):
    folds, predict = TaskKFold(3, task_column="site"), model_selection.task_cross_val_predict
    found = predict(model, TABLE, Y, cv=folds, method="predict_proba")
    assert np.array_equal(found.argmax(axis=1), predict(model, TABLE, Y, cv=folds))
    assert np.mean(found.argmax(axis=1) == TRUTH) > 0.8
    for train, test in folds.split(TABLE, Y):
        hidden = np.where(np.isin(np.arange(len(Y)), train), Y, np.nan)
        rows = ~np.isnan(hidden) | isinstance(model, SSMTLClassifier)
        wanted = model.fit(TABLE[rows], hidden[rows]).predict_proba(TABLE)[test]
        assert_allclose(found[test], wanted, atol=1e-5)
