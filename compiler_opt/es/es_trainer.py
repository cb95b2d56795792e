"""The `es_trainer` command, at ml-compiler-opt's script path."""

from compiler_opt.cli.es_trainer import main

if __name__ == "__main__":
    main()
