import pytest

HASHED = "CCACHE_EXTRAFILES=$(ls saved_policy/*.{json,npz} | paste -sd:)"


@pytest.fixture(autouse=True)
def prefix(project):
    """Ccache takes each word of CCACHE_PREFIX for a program, so the flag needs a script."""
    project.script("prefix", 'exec $L "$@"')


def hits(project):
    rows = (line.split() for line in project.succeed("ccache --print-stats").stdout.splitlines())
    return sum(int(n) for name, n in rows if name in ("direct_cache_hit", "preprocessed_cache_hit"))


@pytest.mark.parametrize(
    ("compiler", "expected_hits"),
    [
        ("$L ccache clang++", 2),
        ("PATH=$PWD/masquerade:$PATH $L clang++", 2),
        ("CCACHE_DEPEND=1 $L ccache clang++", 2),
        ("ccache $L clang++", 0),
        (f"{HASHED} ccache $L clang++", 2),
        (f"{HASHED} CCACHE_PREFIX=$PWD/prefix ccache clang++", 2),
    ],
)
def test_serves_only_objects_of_the_same_policy(project, compiler, expected_hits):
    # Ccache's direct mode distrusts a source that has only just been written.
    project.succeed("touch -d yesterday m1.cc; mkdir masquerade")
    project.succeed("ln -s $(which ccache) masquerade/clang++")
    plain, ours = project.compile("ccache clang++", "-MD"), project.compile("$L clang++")
    assert [project.compile(compiler, "-MD") for _ in range(2)] == [ours, ours]
    project.tune(use_model=False)
    assert [project.compile(compiler, "-MD") for _ in range(2)] == [plain, plain]
    assert project.compile("ccache clang++", "-MD") == plain != ours
    assert hits(project) == expected_hits + 1


@pytest.mark.parametrize(
    "cache",
    ["$L ccache", f"{HASHED} ccache $L", f"{HASHED} CCACHE_PREFIX=$PWD/prefix ccache"],
)
def test_never_serves_the_object_of_the_previous_compiler(project, cache):
    project.succeed("touch -d yesterday m1.cc")
    for version in ("19", "22"):
        project.succeed(f"mkdir {version}; ln -s $(which clang-{version}) {version}/clang")
        made = project.compile(f"PATH=$PWD/{version}:$PATH {cache} clang")
        assert f"clang version {version}".encode() in made


@pytest.mark.parametrize(
    "cache",
    [
        "CCACHE_PREFIX=$PWD/prefix ccache",
        "CCACHE_DEPEND=1 ccache $L",
        f"{HASHED} CCACHE_DEPEND=1 ccache $L",
    ],
)
def test_refuses_a_cache_that_would_store_the_object_blindly(project, cache):
    assert "Put the launcher first" in project.fail(f"{cache} clang++ -Oz -MD -c m1.cc")
