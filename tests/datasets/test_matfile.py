import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import io, sparse

from ssmtl_jax.datasets import load_mat

TABLES = [np.arange(8.0).reshape(4, 2), np.arange(6.0).reshape(3, 2)]
LABELS = [np.array([0, 1, 1, 0]), np.array([1, 0, 1])]


def cells(items, shape=(1, -1)):
    array = np.empty(len(items), object)
    for position, item in enumerate(items):
        array[position] = item
    return array.reshape(shape)


@pytest.mark.parametrize("shape", [(1, -1), (-1, 1)])
@pytest.mark.parametrize("table", [np.asarray, sparse.csc_array, np.uint8])
@pytest.mark.parametrize("code", [np.uint8, lambda y: 2.0 * y[:, None] - 1])
def test_layouts_read_alike(tmp_path, shape, table, code):
    contents = {"A": cells([*map(table, TABLES)], shape), "b": cells([*map(code, LABELS)], shape)}
    io.savemat(tmp_path / "x.mat", contents)
    data = load_mat(tmp_path / "x.mat", "A", "b")
    assert_array_equal(sparse.csr_array(data.X).toarray(), np.vstack(TABLES))
    assert_array_equal(data.y, np.concatenate(LABELS))
    assert data.task.tolist() == [1, 1, 1, 1, 2, 2, 2]


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        ({"data": cells(TABLES)}, r"no variable 'feature'; it has \['data'\]"),
        ({"X": cells(TABLES), "Y": cells(LABELS[:1])}, "2 cells but Y has 1"),
        ({"X": cells(TABLES), "Y": cells(LABELS[::-1])}, "4 rows but 3 labels"),
        ({"X": cells([t.T for t in TABLES]), "Y": cells(LABELS)}, "Transpose"),
        ({"X": TABLES[0], "Y": LABELS[0]}, "row or column of cells"),
        ({"X": cells(TABLES), "Y": cells([LABELS[0], 2 * LABELS[1] - 1])}, "Code all tasks alike"),
    ],
)
def test_a_mismatched_file_names_the_cause(tmp_path, contents, message):
    io.savemat(tmp_path / "x.mat", contents)
    with pytest.raises(ValueError, match=message):
        load_mat(tmp_path / "x.mat")


@pytest.mark.parametrize("compress", [False, True])
def test_a_file_cut_anywhere_is_refused(tmp_path, compress):
    path = tmp_path / "x.mat"
    io.savemat(path, {"X": cells(TABLES), "Y": cells(LABELS)}, do_compression=compress)
    whole = path.read_bytes()
    for size in range(0, len(whole) - 8, 13):
        path.write_bytes(whole[:size])
        with pytest.raises(ValueError, match="truncated|cut short"):
            load_mat(path)


def test_version_7_3_gets_the_remedy(tmp_path):
    (tmp_path / "x.mat").write_bytes(b"MATLAB 7.3 MAT-file".ljust(124) + b"\x00\x02IM" + bytes(400))
    with pytest.raises(ValueError, match=r"v7\.3.*'-v7'"):
        load_mat(tmp_path / "x.mat")
