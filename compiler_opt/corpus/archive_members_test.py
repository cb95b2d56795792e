from pathlib import Path

import pytest

from compiler_opt.clang import tools
from compiler_opt.corpus import archive_members
from compiler_opt.corpus.extract import extract
from compiler_opt.corpus.outcome import ExtractOutcome
from compiler_opt.corpus.user_build import read_build


@pytest.mark.parametrize("target", ["thumbv7em-none-eabi", "wasm32", "x86_64-w64-windows-gnu"])
def test_each_member_has_its_outcome(manager, toolchain, tmp_path, monkeypatch, target):
    monkeypatch.chdir(tmp_path)
    for number, name in enumerate(["one/a", "two/a", "thin", "plain"]):
        Path(name).parent.mkdir(exist_ok=True)
        Path(f"{name}.c").write_text(f"int f{number}(void) {{ return 1; }}")
        embed = ["-Xclang", "-fembed-bitcode=all"] * (name != "plain")
        command = [toolchain.clang, f"--target={target}", *embed, "-c", f"{name}.c", f"-o{name}.o"]
        manager.run(command, cwd=tmp_path)
    archiver = tools.find("llvm-ar", beside=toolchain.clang)
    manager.run([archiver, "qc", "libx.a", "one/a.o", "two/a.o", "plain.o"], cwd=tmp_path)
    manager.run([archiver, "qcT", "one/thin.a", "thin.o"], cwd=tmp_path)
    Path("cut.a").write_bytes(Path("libx.a").read_bytes()[:-100])
    Path("params").write_text("-o app libx.a one/thin.a thin.o cut.a absent.a libx.a")

    build = archive_members.unpack(read_build(Path("params"), "params"), manager)
    results = extract(build, tmp_path / "corpus", manager)

    assert {r.module for r in results if r.module} == {"libx.a/a.o", "libx.a/2/a.o", "thin.o"}
    failures = {r.subject: r.outcome for r in results if r.outcome is not ExtractOutcome.REPEATED}
    assert failures["libx.a(plain.o)"] is ExtractOutcome.NOT_EMBEDDED
    assert (failures["cut.a"], failures["absent.a"]) == (
        ExtractOutcome.UNREADABLE,
        ExtractOutcome.MISSING,
    )
