"""TensorFlow, imported without its start-up noise and kept to one core."""

import contextlib
import gc
import os
import sys
import warnings
from collections.abc import Iterator

from absl import logging


@contextlib.contextmanager
def quietly() -> Iterator[None]:
    """Drops what is written to standard error. TensorFlow's C++ logs cannot all be switched off."""
    sys.stderr.flush()
    saved, sink = os.dup(2), os.open(os.devnull, os.O_WRONLY)
    os.dup2(sink, 2)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            yield
    finally:
        sys.stderr.flush()
        os.dup2(saved, 2)
        os.close(saved)
        os.close(sink)


@contextlib.contextmanager
def importing() -> Iterator[None]:
    """Keeps the garbage collector off all that the imports make, which halves their time."""
    gc.disable()
    try:
        with quietly():
            yield
    finally:
        gc.freeze()
        gc.enable()


os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
os.environ["CUDA_VISIBLE_DEVICES"] = ""

with importing():
    import tensorflow as tf

tf.get_logger().setLevel("ERROR")
logging.set_verbosity(logging.ERROR)
# The cores are for clang, and one thread makes a seeded run repeat.
tf.config.threading.set_intra_op_parallelism_threads(1)
tf.config.threading.set_inter_op_parallelism_threads(1)

__all__ = ["importing", "quietly", "tf"]
