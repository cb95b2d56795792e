import pytest

from compiler_opt.link.discovery import ninja_steps


@pytest.mark.parametrize(
    ("use", "arguments"),
    [
        ("@$rspfile", ["a.o", "b c.o"]),
        ('@"$out.rsp"', ["a.o", "b c.o"]),
        ("`cat ${rspfile}`", ["a.o", "b c.o"]),
        ("-Wl,-x,@app.rsp", ["-Wl,-x", "-Xlinker", "a.o", "-Xlinker", "b c.o"]),
    ],
)
def test_response_files_are_filled_in(manager, tmp_path, use, arguments):
    (tmp_path / "rules.ninja").write_text(
        f"rule link\n  command = python3 wrap.py -- cc {use}\n"
        "  rspfile = $out.rsp\n  rspfile_content = $in_newline\n"
    )
    (tmp_path / "build.ninja").write_text("include rules.ninja\nbuild app: link a.o b$ c.o\n")

    [step] = ninja_steps.read(tmp_path / "build.ninja", manager)

    assert (step.output, [each.arguments for each in step.commands]) == ("app", [arguments])
