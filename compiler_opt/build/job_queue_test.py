import pytest

from compiler_opt.build import job_batch
from compiler_opt.build.job_queue import JobQueue, QueuedJob
from compiler_opt.build.runner import Job
from compiler_opt.errors import UserError


@pytest.fixture
def queued(corpus):
    module = corpus.modules[0]
    [packed] = job_batch.pack([Job(module, None)])
    return [QueuedJob(module, packed, expected_seconds=0.5) for _ in range(40)]


def test_batches_shrink_as_the_work_runs_out_and_skip_what_was_cancelled(queued):
    queue = JobQueue()
    queue.add(queued)
    queued[0].future.cancel()
    sizes = []
    while queue:
        sizes.append(len(queue.take(threads=1)))
    assert sizes == [3, 4, 4, 4, 4, 4, 4, 3, 2, 1, 1, 1, 1, 1, 1, 1]


def test_a_lost_job_runs_first_and_alone_until_it_was_lost_five_times(queued):
    queue = JobQueue()
    queue.add(queued)
    queue.put_back(queue.take(threads=1), "worker A")
    for _ in range(4):
        assert queue.take(threads=1) == [queued[0]]
        queue.put_back([queued[0]], "worker B")
    with pytest.raises(UserError, match=r"5 workers failed .* the last being worker B"):
        queued[0].future.result(0)
    assert queue.take(threads=1) == [queued[1]]
