import pytest

from compiler_opt.build.guard import Guard
from compiler_opt.corpus.corpus import load
from compiler_opt.policy.network import Network
from compiler_opt.policy.policy import Policy
from compiler_opt.testing import builds, projects

SOURCE = """
int puts(const char *), CALLED(void);
static int get(int n) { return n == 9 ? CALLED() : n; }
int user(void) { return get(1) + get(77) + FIRST("text"); }
"""


@pytest.mark.parametrize(
    ("called", "first", "flags", "is_allowed"),
    [
        ("getchar", "puts", [], True),
        ("nobody", "puts", [], False),
        ("getchar", "sizeof", [], False),
        ("getchar", "puts", ["-ffreestanding"], False),
    ],
)
def test_the_standard_link_allows_new_calls_into_a_library_that_the_program_needs(
    builder, tmp_path, called, first, flags, is_allowed
):
    text = SOURCE.replace("CALLED", called).replace("FIRST", first)
    corpus = load(projects.corpus(tmp_path, {"a.c": text}, flags=[*projects.FLAGS, *flags]))
    plain = builds.baseline(builder, corpus)
    uninlined = builder.build(plain, Policy(Network.threshold(-100_000)))
    assert called.encode() in uninlined.compiles[0].object
    assert (not Guard(builder.linker, plain, 0.05, {}).violations(uninlined)) == is_allowed
