import io

from hypothesis import given
from hypothesis import strategies as st

from compiler_opt.clang import channel


@given(st.lists(st.binary(min_size=16, max_size=16) | st.just(b"\n" * 16)), st.integers(0, 17))
def test_observations_are_read_by_length_and_a_cut_one_is_dropped(observations, cut):
    framed = [b'{"observation":%d}\n%s\n' % pair for pair in enumerate(observations)]
    stream = b'{"context":""}\n' + b"".join(framed)
    read = list(channel.read_observations(io.BytesIO(stream[: len(stream) - cut]), 16))
    assert read == (observations[:-1] if cut else observations)
