import numpy as np
import pytest

from compiler_opt.errors import UserError
from compiler_opt.policy import vocabulary


def test_quantiles_are_interpolated_and_read_back(tmp_path):
    vocabulary.write(tmp_path, vocabulary.from_features(["x"], np.array([[0], [10]]), 3))
    assert (tmp_path / "x.buckets").read_text() == "0.0\n5.0\n10.0\n"
    (tmp_path / "y.buckets").write_bytes(b"\xef\xbb\xbf1\r\n2e1\r\n\r\n")
    assert {k: v.tolist() for k, v in vocabulary.read(tmp_path).items()} == {
        "x": [0, 5, 10],
        "y": [1, 20],
    }


@pytest.mark.parametrize("text", ["", "one", "nan"])
def test_a_bad_file_is_named(tmp_path, text):
    (tmp_path / "x.buckets").write_text(text)
    with pytest.raises(UserError, match=r"x\.buckets"):
        vocabulary.read(tmp_path)
