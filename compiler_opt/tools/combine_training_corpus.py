"""The `combine_training_corpus` command, at ml-compiler-opt's script path."""

from compiler_opt.cli.combine_training_corpus import main

if __name__ == "__main__":
    main()
