import subprocess
import sys

SCRIPT = """
import sys
from compiler_opt.cli.terminal import Terminal
from compiler_opt.export.tf_import import quietly

with Terminal("test") as terminal, quietly():
    print("a library's noise", file=sys.stderr)
    terminal.warn("worker [a] is gone")
"""


def test_a_warning_gets_through_while_tensorflow_is_silenced():
    finished = subprocess.run([sys.executable, "-c", SCRIPT], capture_output=True, text=True)
    assert finished.stderr == "warning: worker [a] is gone\n"
