"""Large corpora made of links to a small one, and a clang that is slow or hangs."""

from compiler_opt.corpus.description import Description


def corpus(source, folder, count):
    """Its modules are named 0.o, 1.o and so on."""
    names = Description.read(source).modules
    folder.mkdir()
    for number in range(count):
        for suffix in (".bc", ".cmd"):
            original = source / (names[number % len(names)] + suffix)
            (folder / f"{number}.o{suffix}").hardlink_to(original)
    Description([f"{number}.o" for number in range(count)]).write(folder)
    return folder


def launcher(path, script):
    """A program for `launcher_path`, which runs `script` before each compile."""
    path.write_text(f'#!/bin/sh\n{script}\nexec "$@"\n')
    path.chmod(0o755)
    return path


def hanging(path, module):
    """Never compiles `module`, and adds a line to `path`.log at each attempt."""
    return launcher(path, f'case "$*" in */{module}.bc*) echo >> "$0.log"; exec sleep 999;; esac')
