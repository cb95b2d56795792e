"""The `train_locally` command, at ml-compiler-opt's script path."""

from compiler_opt.cli.train_locally import main

if __name__ == "__main__":
    main()
