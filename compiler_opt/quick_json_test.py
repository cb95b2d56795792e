import json
import subprocess
import sys

import pytest

from compiler_opt import quick_json


@pytest.mark.parametrize("text", [b' {"a": [1, 2.5, null, "\\u00e9"]}\n', b'\xef\xbb\xbf{"a": 1}'])
def test_reads_as_json_does(text):
    assert quick_json.loads(text) == json.loads(text)


@pytest.mark.parametrize("text", [b"", b'{"a" 1}', b"[1] 2", b'["a'])
def test_complains_as_json_does_even_before_json_is_imported(text):
    script = f"from compiler_opt import quick_json; quick_json.loads({text!r})"
    finished = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert finished.stderr.splitlines()[-1].startswith("json.decoder.JSONDecodeError")
