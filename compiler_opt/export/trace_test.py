import numpy as np
import pytest

from compiler_opt.errors import UserError
from compiler_opt.export import trace
from compiler_opt.export.tf_import import tf


def test_the_format_is_upstreams(trace_file, toolchain):
    records = [r.numpy() for r in tf.data.TFRecordDataset(str(trace_file))]
    lists = tf.train.SequenceExample.FromString(records[0]).feature_lists.feature_list
    assert len(records) == 3
    assert set(lists) == {*toolchain.features, "inlining_default", "inlining_decision", "reward"}
    assert lists["inlining_default"] == lists["inlining_decision"]
    assert {tuple(each.float_list.value) for each in lists["reward"].feature} == {(0,)}


def test_a_trace_that_tensorflow_wrote_is_read(tmp_path):
    example = tf.train.SequenceExample()
    lists = example.feature_lists.feature_list
    for cost, decision in ((-15000, 1), (30, 0)):
        lists["cost_estimate"].feature.add().int64_list.value.append(cost)
        lists["inlining_decision"].feature.add().int64_list.value.append(decision)
        lists["logits"].feature.add().float_list.value.extend([0.5, 1])
    for name in ("part-1", "part-2"):
        with tf.io.TFRecordWriter(str(tmp_path / name)) as writer:
            writer.write(example.SerializeToString())
    read = trace.read([str(tmp_path / "part-*")])
    assert read.names == ("cost_estimate",) and read.features[:, 0].tolist() == [-15000, 30] * 2
    assert read.decisions.tolist() == [True, False] * 2


def test_a_long_trace_is_sampled_evenly(tmp_path, monkeypatch):
    monkeypatch.setattr(trace, "MAX_DECISIONS", 1000)
    with trace.writer(tmp_path / "trace") as append:
        for module in range(20):
            append({"module": np.full(300, module), "inlining_decision": np.ones(300, bool)})
    modules = trace.read([str(tmp_path / "trace")]).features
    assert 400 < len(modules) <= 1000 and modules.mean() == pytest.approx(9.5, abs=1)


def test_records_of_different_lengths_keep_their_order(tmp_path, monkeypatch):
    monkeypatch.setattr(trace, "_BATCH_BYTES", 1000)
    parts = np.split(np.arange(200), [1, 4, 4, 150, 160, 161])
    with trace.writer(tmp_path / "trace") as append:
        for part in parts:
            append({"number": part, "inlining_decision": part % 3 == 0})
    read = trace.read([str(tmp_path / "trace")])
    assert read.features[:, 0].tolist() == list(range(200)) and not read.hurried
    assert (read.decisions == (np.arange(200) % 3 == 0)).all()


def test_without_time_only_the_first_record_is_read(trace_file):
    whole, part = (trace.read([str(trace_file)], seconds) for seconds in (np.inf, 0))
    assert part.hurried and 0 < len(part.decisions) < len(whole.decisions)


@pytest.mark.parametrize(
    ("keep", "message"), [(0, "no decisions"), (5, "cut short"), (-3, "cut short")]
)
def test_an_empty_or_cut_trace_is_an_error(trace_file, tmp_path, keep, message):
    (tmp_path / "trace").write_bytes(trace_file.read_bytes()[:keep])
    with pytest.raises(UserError, match=message):
        trace.read([str(tmp_path / "trace")])
