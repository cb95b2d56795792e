"""The `generate_vocab` command, at ml-compiler-opt's script path."""

from compiler_opt.cli.generate_vocab import main

if __name__ == "__main__":
    main()
