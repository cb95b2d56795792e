import subprocess

from compiler_opt.clang import channel, passes
from compiler_opt.link.lto_options import Options
from compiler_opt.testing import loops


def test_clang_numbers_the_passes_of_a_merged_module_as_lld_does(toolchain, tmp_path):
    """Otherwise each real link would have to run again, to correct the numbers from tuning."""

    def listing(*command):
        words = [*command, "a.o", *channel.mllvm(passes.options((), listed=True)), "-o", "out"]
        said = subprocess.run(words, cwd=tmp_path, check=True, capture_output=True).stderr
        return passes.split_listing(said)[0]

    (tmp_path / "a.c").write_text(loops.sources()["loops0.c"])
    options, triple = Options(["-shared"]), "x86_64-pc-linux-gnu"
    flags = [f"--target={triple}", "-Oz", "-flto", "-fPIC"]
    subprocess.check_call([toolchain.clang, *flags, "-c", "a.c"], cwd=tmp_path)
    in_clang = listing(toolchain.clang, "-cc1", "-triple", triple, *options.cc1(), "-x", "ir")
    in_lld = listing(toolchain.linker, "-shared", f"--lto-newpm-passes={options.pipeline(False)}")
    assert in_clang["scan_0"]["machine-cse"] == in_lld["scan_0"]["machine-cse"]
