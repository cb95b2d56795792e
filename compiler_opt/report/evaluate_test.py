import html.parser
import itertools
import json
import shutil
import subprocess

import pytest

from compiler_opt.corpus.corpus import load
from compiler_opt.errors import UserError
from compiler_opt.policy.policy import Policy
from compiler_opt.report import page
from compiler_opt.report.evaluate import SIDES, Background, evaluate
from compiler_opt.testing import commands, policies, projects

MARKUP = "<img src=x onerror=alert(1)>&amp;"


class Page(html.parser.HTMLParser):
    def __init__(self, content):
        super().__init__()
        self.tags, self.attributes, pieces = set(), set(), []
        self.handle_data = pieces.append
        self.feed(content.decode())
        self.text = " ".join("".join(pieces).split())

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.attributes.update(name for name, _ in attributes)


def run(builder, corpus, output, background=None, progress=None):
    progress = progress or commands.Silent()
    report = evaluate(builder, corpus, Policy(policies.eager()), output, progress, background)
    assert report == json.loads((output / "report.json").read_text())
    return report, Page((output / "report.html").read_bytes())


@pytest.fixture(scope="module")
def output(tmp_path_factory):
    return tmp_path_factory.mktemp("report")


@pytest.fixture(scope="module")
def evaluated(builder, corpus, output):
    background = Background(
        output / "saved_policy",
        history=[(5, 0.01), (400, 0.042)],
        free_bytes=[("Link with --icf=safe.", 1234), ("Compile with -Oz.", None)],
        notes=["Tuning was still improving."],
    )
    return run(builder, corpus, output, background)


@pytest.mark.parametrize("side", SIDES)
def test_sizes_equal_an_independent_link(evaluated, output, toolchain, tmp_path, side):
    def size(*files):
        rows = subprocess.check_output([toolchain.llvm_size, *files]).splitlines()[1:]
        return sum(int(field) for row in rows for field in row.split()[:2])

    report, _ = evaluated
    objects = sorted((output / "objects" / side).iterdir())
    flags = "-static --unresolved-symbols=ignore-all --allow-multiple-definition --noinhibit-exec"
    flags += " --eh-frame-hdr --icf=safe -e 0 -o image"
    subprocess.check_call([toolchain.linker, *flags.split(), *objects], cwd=tmp_path)
    linked = size(tmp_path / "image")
    assert report[side] == {"object_bytes": size(*objects), "linked_bytes": linked}
    assert sum(section[f"{side}_bytes"] for section in report["sections"]) == linked


def test_the_page_tells_it_all_in_order(evaluated):
    report, shown = evaluated
    before, after = (report[side]["linked_bytes"] for side in SIDES)
    assert after < before
    expected = [
        f"Linked size: {1 - after / before:.2%} smaller",
        f"{before:,} bytes",
        f"{after:,} bytes",
        "the standard link",
        "Tuning was still improving.",
        ".text",
        "4.20% after 6.67 min",
        "m0.cc.o",
        "once_",
        "1,234 bytes",
        "not measured",
        report["build_steps"][0][1],
    ]
    positions = [shown.text.index(text) for text in expected]
    assert positions == sorted(positions)
    assert "svg" in shown.tags
    assert not shown.tags & {"script", "link"} and "src" not in shown.attributes


def test_inlined_functions_vanish_and_their_callers_grow(evaluated):
    functions = evaluated[0]["functions"]
    assert {row["name"]: row["policy_bytes"] for row in functions["shrank"]}["once_0_0(int)"] == 0
    assert "use_0_0(int)" in [row["name"] for row in functions["grew"]]


def test_every_changed_function_is_listed_with_its_source(evaluated):
    report, shown = evaluated
    sources = {row["name"]: row["source"] for row in report["changed_functions"]}
    for module, number in itertools.product(range(3), range(8)):
        for kind in ("once", "use"):
            assert sources[name := f"{kind}_{module}_{number}(int)"] == f"m{module}.cc"
            assert name in shown.text
    assert "effect(int)" not in sources and "Is it safe to ship?" in shown.text


def test_folded_functions_count_once(builder, tmp_path):
    source = """
        int effect(int);
        inline int left(int x) { return effect(x) + effect(x + 1) + effect(x + 2); }
        inline int right(int x) { return effect(x) + effect(x + 1) + effect(x + 2); }
        int f(int x) { return left(x) - 1; }
        int g(int x) { return right(x) - 1; }
    """
    report, shown = run(builder, load(projects.corpus(tmp_path, {"a.cc": source})), tmp_path)
    [gone] = report["functions"]["shrank"]
    assert (gone["name"], gone["folded_with"], gone["policy_bytes"]) == ("left(int)", 1, 0)
    assert "and 1 folded with it" in shown.text


def test_outcomes_and_names_that_look_like_markup(builder, tmp_path):
    sources = {
        f"{MARKUP}.cc": projects.source(1)
        + f'int odd(int x) asm("{MARKUP}symbol");'
        + "inline int once(int x) { return effect(x) + effect(x + 1) + effect(x + 2); }"
        + "int odd(int x) { return once(x) - 1; }",
        "leaf.cc": "int leaf() { return 1; }",
        f"z{MARKUP}.cc": "int broken() { return 2; }",
    }
    folder = projects.corpus(tmp_path, sources)
    (folder / f"z{MARKUP}.cc.o.bc").write_text("not bitcode")
    progress = commands.Silent()
    background = Background(tmp_path / MARKUP, free_bytes=[(MARKUP, 1)], notes=[MARKUP])
    report, shown = run(builder, load(folder), tmp_path, background, progress)

    assert [row["outcome"] for row in report["modules"]] == ["compiled", "no decisions", "failed"]
    failed = report["modules"][2]
    assert failed["baseline_bytes"] is failed["policy_bytes"] is None
    assert [each.module.name for each in progress.failures] == [failed["name"]]
    assert " ".join(failed["problem"].split()) in shown.text
    assert "1 module of 3 failed" in shown.text
    assert f"{MARKUP}symbol" in shown.text and f" {MARKUP}.cc.o" in shown.text
    assert not shown.tags & {"img", "svg"}


def test_a_module_that_fails_only_with_the_policy_counts_as_unchanged(builder, tmp_path):
    source = """
        int effect(int);
        __attribute__((error("was inlined"))) void trap();
        inline int once(int x) {
            if (__builtin_constant_p(x)) trap();
            return effect(x) + effect(x + 1) + effect(x + 2);
        }
        int f() { return once(1) - 1; }
    """
    report, shown = run(builder, load(projects.corpus(tmp_path, {"a.cc": source})), tmp_path)
    assert report["baseline"] == report["policy"]
    assert "failed with the policy" in shown.text and "was inlined" in shown.text


def test_webassembly_has_functions_but_no_sections(builder, tmp_path):
    flags = ["-Oz", "--target=wasm32"]
    folder = projects.corpus(tmp_path, {"a.cc": projects.source(1)}, flags=flags)
    report, shown = run(builder, load(folder), tmp_path)
    assert report["baseline"]["linked_bytes"] > 0 and not report["sections"]
    assert "once_1_2(int)" in shown.text


def test_no_module_compiling_is_an_error(builder, corpus_dir, tmp_path):
    shutil.copytree(corpus_dir, tmp_path / "corpus", ignore=shutil.ignore_patterns("*.bc"))
    with pytest.raises(UserError, match="none of the 3 modules"):
        run(builder, load(tmp_path / "corpus"), tmp_path / "out")
    assert not any((tmp_path / "out").iterdir())


def test_only_its_own_objects_are_replaced(builder, corpus, evaluated, output, tmp_path):
    again = shutil.copytree(output, tmp_path / "again")
    assert run(builder, corpus, again)[0]["modules"] == evaluated[0]["modules"]
    for folder, name in [(again, "objects/policy/mine.o"), (tmp_path / "new", "objects/mine.o")]:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text("mine")
        with pytest.raises(UserError, match=r"mine\.o, which evaluate did not write"):
            run(builder, corpus, folder)
        assert (folder / name).read_text() == "mine"


def test_the_page_stays_small_with_many_modules(evaluated):
    report, _ = evaluated
    row = report["modules"][0]
    failed = {**row, "name": "caf\udce9.o", "outcome": "failed", "problem": "error: no"}
    content = page.render({**report, "modules": [row] * 29_000 + [failed] * 1000})
    assert len(content) < 50_000
    assert "The other 950 are in report.json" in Page(content).text


def test_the_page_names_the_builds_own_link(evaluated):
    report, _ = evaluated
    own = {**report["programs"][0], "links": ["app", "libapp.so"]}
    assert "own link of app, libapp.so" in Page(page.render({**report, "programs": [own]})).text
    mixed = Page(page.render({**report, "programs": [own, *report["programs"]]}))
    assert "the standard link elsewhere" in mixed.text


@pytest.mark.parametrize("points", [[(0, 0)], [(9, 0)], [(3, -0.02), (20_000, 0.01)]])
def test_any_history_has_a_curve(evaluated, points):
    history = [{"seconds": seconds, "gain": gain} for seconds, gain in points]
    content = page.render({**evaluated[0], "history": history})
    assert b'class="curve"' in content and b"nan" not in content


def test_the_command(corpus_dir, policy_dir, evaluated, tmp_path):
    flags = {"data_path": corpus_dir, "policy_path": policy_dir.name, "output_dir": tmp_path}
    printed = commands.succeed("compiler-opt evaluate", cwd=policy_dir.parent, **flags).stdout
    report = json.loads((tmp_path / "report.json").read_text())
    assert report["policy"] == evaluated[0]["policy"]
    assert f"--policy_path=$PWD/{policy_dir.name}" in report["build_lines"]["CMake"]
    assert "smaller" in printed and str(tmp_path / "report.html") in printed


def test_an_lto_build_that_is_measured_without_lto_says_so(policy_dir, tmp_path):
    corpus = projects.corpus(tmp_path, projects.sources(1), flags=[*projects.FLAGS, "-flto"])
    flags = {"data_path": corpus, "policy_path": policy_dir, "output_dir": tmp_path / "out"}
    assert "the build uses -flto" in commands.succeed("compiler-opt evaluate", **flags).stderr
    assert "the build uses -flto" in (tmp_path / "out/report.html").read_text()


def test_the_page_of_a_large_corpus_is_short(evaluated):
    report, _ = evaluated
    many = {
        key: [{**report[key][0], "name": f"{key}{n}"} for n in range(30_000)]
        for key in ("modules", "programs", "sections")
    }
    for module in many["modules"][::2]:
        module["problem"] = "clang exited with status 1"
    many["sections"][-1]["policy_bytes"] += 10**6
    history = [{"seconds": n, "gain": n / 1e6} for n in range(1, 30_001)]
    content = page.render({**report, **many, "history": history})
    text = Page(content).text
    assert len(content) < 100_000 and "sections29999" in text
    assert text.count("all 30,000 are in report.json") == 2 and "3.00% after" in text
