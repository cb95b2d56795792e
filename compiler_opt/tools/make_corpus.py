"""The `make_corpus` command, at ml-compiler-opt's script path."""

from compiler_opt.cli.make_corpus import main

if __name__ == "__main__":
    main()
