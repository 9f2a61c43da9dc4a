"""Loaders for the public data sets. The files belong to their authors, credited below."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from scipy import io, sparse

from ssmtl_jax._core.shapes import (
    Matrix,
)
from ssmtl_jax.datasets.dataset import Dataset
from ssmtl_jax.datasets.download import fetch, registry
from ssmtl_jax.datasets.matfile import load_mat

_AMINO_ACIDS = "ACDEFGHIKLMNPQRSTVWY"


def load_landmine(all_tasks: bool = False) -> Dataset:
    """Radar features of minefields (Xue, Liao, Carin and Krishnapuram 2007, Duke University).

    By default, the paper's 19 of the 29 fields, numbered as there: 1-10 are foliated and
    11-19 bare earth. With `all_tasks`, 1-15 are foliated and 16-29 bare.
    """
    data = load_mat(fetch("landmine/LandmineData.mat"))
    if all_tasks:
        return data
    fields = np.r_[1:11, 16:25]
    data = data.subset(np.isin(data.task, fields))
    return Dataset(data.X, data.y, np.searchsorted(fields, data.task) + 1)


def load_spam() -> Dataset:
    """Word counts of 400 mails in each of 15 inboxes (ECML/PKDD 2006 Discovery Challenge)."""
    from sklearn.datasets import load_svmlight_files

    parts = load_svmlight_files([str(path) for path in _fetch_folder("spam")])
    X = sparse.csr_array(sparse.vstack(parts[::2]))
    task = np.repeat(np.arange(len(parts) // 2), [len(y) for y in parts[1::2]])
    return Dataset(X[:, np.unique(X.indices)], (np.concatenate(parts[1::2]) > 0).astype(int), task)


def load_survey() -> Dataset:
    """190 people's ratings of the same 20 computers (Lenk, DeSarbo, Green and Young 1996).

    The label is a rating of 6 or more out of 10.
    """
    contents = io.loadmat(fetch("survey/conjointAnalysisComputerBuyers.mat"), spmatrix=False)
    products, ratings = contents["designMarix"][:, 1:].astype(float), contents["likeBuy"]
    task = np.repeat(np.arange(len(ratings)), len(products))
    return Dataset(np.tile(products, (len(ratings), 1)), (ratings.ravel() >= 6).astype(int), task)


def load_mhc() -> Dataset:
    """Whether peptides bind to MHC alleles (Zhao and Sher, doi 10.1371/journal.pcbi.1006457).

    Nine letters are one-hot encoded, and an affinity below 500 binds. Only the 18 alleles with
    at least 10 peptides of each class are kept.
    """
    rows, labels, alleles = [], [], []
    for path in _fetch_folder("mhc"):
        peptides, affinities = np.loadtxt(path, dtype=str, unpack=True)
        binds = affinities.astype(float) < 500
        if min(binds.sum(), (~binds).sum()) >= 10:
            letters = np.array([list(peptide) for peptide in peptides])
            rows.append((letters[:, :, None] == list(_AMINO_ACIDS)).reshape(len(letters), -1))
            labels.append(binds)
            alleles += [path.stem] * len(binds)
    X, y = np.vstack(rows).astype(float), np.concatenate(labels).astype(int)
    return Dataset(X, y, np.array(alleles))


def load_school() -> Dataset:
    """Exam scores in 139 schools (Inner London Education Authority; the copy in MALSAR)."""
    data = load_mat(fetch("school/school.mat"), regression=True)
    views = {"pupil": list(range(21)), "school": list(range(21, 27))}
    return Dataset(data.X[:, :27], data.y, data.task, views)


def load_webkb(all_classes: bool = False) -> Dataset:
    """Web pages of four universities (Craven et al. 1998, as prepared by LINQS).

    The label is whether a page is a student's, or with `all_classes` which of five kinds it is.
    The views are its own words, the words of the pages that it links to or from, and the tokens of
    its address.
    """
    from sklearn.feature_extraction.text import CountVectorizer

    own, linked, addresses, labels, task = [], [], [], [], []
    for university in ("cornell", "texas", "washington", "wisconsin"):
        table = np.loadtxt(fetch(f"webkb/{university}.content"), dtype=object, comments=None)
        position = {address: row for row, address in enumerate(table[:, 0])}
        links = np.zeros((len(table), len(table)))
        for a, b in np.loadtxt(fetch(f"webkb/{university}.cites"), dtype=object, comments=None):
            links[position[a], position[b]] = links[position[b], position[a]] = a != b
        words = sparse.csr_array(table[:, 1:-1].astype(float))
        own.append(words)
        linked.append((sparse.csr_array(links) @ words > 0).astype(float))
        addresses += table[:, 0].tolist()
        labels.append(table[:, -1].astype(str))
        task += [university] * len(table)
    tokens = CountVectorizer(analyzer=re.compile("[a-z]+|~").findall, min_df=2, binary=True)
    parts = {
        "words": sparse.vstack(own),
        "linked": sparse.vstack(linked),
        "address": tokens.fit_transform(addresses),
    }
    X = sparse.csr_array(sparse.hstack(list(parts.values())), dtype=float)
    kinds = np.concatenate(labels)
    y = kinds if all_classes else (kinds == "student").astype(int)
    return Dataset(X, y, np.array(task), _view_columns(parts))


def load_banking() -> Dataset:
    """10,003 questions to a bank, in 77 intents (Banking77; Casanueva et al. 2020; CC BY 4.0).

    `X` is one column of text, `y` names the intents, and there is one task.
    """
    import pandas as pd

    table = pd.read_csv(fetch("banking/train.csv"))
    X, y = table[["text"]].to_numpy(object), table.category.to_numpy(str)
    return Dataset(X, y, np.zeros(len(y), int))


def load_mfeat(
    pairs: Sequence[tuple[int, int]] = ((1, 7), (2, 3), (4, 0), (5, 8), (6, 9)),
) -> Dataset:
    """Handwritten digits in six views (van Breukelen et al. 1998; UCI).

    Each of `pairs` is a task, in which the second digit has the label 1.
    """
    tables = {
        path.stem.removeprefix("mfeat-"): np.loadtxt(path, delimiter=",", skiprows=1)
        for path in _fetch_folder("mfeat")
    }
    digits = tables["fac"][:, -1]
    parts = {name: table[:, :-1] for name, table in tables.items()}
    rows = [np.flatnonzero(np.isin(digits, pair)) for pair in pairs]
    y = np.concatenate([digits[own] == pair[1] for own, pair in zip(rows, pairs, strict=True)])
    task = np.repeat([f"{a}v{b}" for a, b in pairs], [len(own) for own in rows])
    X = np.hstack(list(parts.values()))[np.concatenate(rows)]
    return Dataset(X, y.astype(int), task, _view_columns(parts))


def load_tox21() -> Dataset:
    """12 toxicity assays of 7,831 molecules (Tox21 Data Challenge 2014; MoleculeNet's version).

    `y` is (molecules, assays), with NaN where an assay was not run, and `X` holds sparse Morgan
    counts of radius 2 in 2,048 columns. It needs RDKit, which the `chemistry` extra installs.
    """
    try:
        from rdkit import Chem, rdBase
        from rdkit.Chem.rdFingerprintGenerator import GetMorganGenerator
    except ImportError as error:
        raise ImportError("Tox21's fingerprints need RDKit: pip install rdkit") from error

    def read(smiles: str) -> Chem.Mol:
        # Newer RDKits object to the valence of aluminium in a few, which is no reason to drop them.
        molecule = Chem.MolFromSmiles(smiles, sanitize=False)
        molecule.UpdatePropertyCache(strict=False)
        Chem.SanitizeMol(molecule, Chem.SANITIZE_ALL ^ Chem.SANITIZE_PROPERTIES)
        return molecule

    table = np.loadtxt(fetch("tox21/tox21.csv"), dtype=object, delimiter=",", comments=None)
    morgan = GetMorganGenerator(radius=2, fpSize=2048)
    with rdBase.BlockLogs():
        counts = [morgan.GetCountFingerprintAsNumPy(read(smiles)) for smiles in table[1:, 0]]
    y = np.where(table[1:, 1:] == "", np.nan, table[1:, 1:]).astype(float)
    X = sparse.csr_array(np.array(counts), dtype=float)
    return Dataset(X, y, np.zeros(len(y), int), outputs=table[0, 1:].tolist())


def _fetch_folder(folder: str) -> list[Path]:
    return [fetch(name) for name in sorted(registry().registry) if name.startswith(f"{folder}/")]


def _view_columns(parts: dict[str, Matrix]) -> dict[str, list[int]]:
    ends = np.cumsum([part.shape[1] for part in parts.values()]).tolist()
    return {name: list(range(a, b)) for name, a, b in zip(parts, [0, *ends], ends, strict=False)}
