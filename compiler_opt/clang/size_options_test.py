from compiler_opt.clang import channel, size_options
from compiler_opt.clang import toolchain as clang


def test_clang_knows_every_option_and_takes_its_value(manager, toolchain):
    known = clang.llvm_options(manager, toolchain.clang)
    assert set(map(size_options.name_of, size_options.OPTIONS)) <= known
    assert clang.accepts(manager, toolchain.clang, channel.mllvm(list(size_options.OPTIONS)))
