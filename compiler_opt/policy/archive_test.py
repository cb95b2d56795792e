import numpy as np
import pytest

from compiler_opt.errors import UserError
from compiler_opt.policy import archive


def test_a_cut_at_any_byte_is_noticed(tmp_path):
    path = tmp_path / "arrays.npz"
    path.write_bytes(archive.render(1, {"weights": np.arange(9)}))
    assert archive.read(path, 1, "", dict)["weights"].tolist() == list(range(9))
    content = path.read_bytes()
    for length in range(len(content)):
        path.write_bytes(content[:length])
        with pytest.raises(UserError, match="cut short"):
            archive.read(path, 1, "", dict)
