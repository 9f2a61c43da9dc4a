"""Public multitask data sets, downloaded on demand; simulated ones; and MAT files of your own."""

from ssmtl_jax.datasets.dataset import Dataset
from ssmtl_jax.datasets.download import DataUnavailableError, data_dir
from ssmtl_jax.datasets.matfile import load_mat
from ssmtl_jax.datasets.public import (
    load_banking,
    load_landmine,
    load_mfeat,
    load_mhc,
    load_school,
    load_spam,
    load_survey,
    load_tox21,
    load_webkb,
)
from ssmtl_jax.datasets.simulated import make_planted_views, make_six_tasks

__all__ = [
    "DataUnavailableError",
    "Dataset",
    "data_dir",
    "load_banking",
    "load_landmine",
    "load_mat",
    "load_mfeat",
    "load_mhc",
    "load_school",
    "load_spam",
    "load_survey",
    "load_tox21",
    "load_webkb",
    "make_planted_views",
    "make_six_tasks",
]
