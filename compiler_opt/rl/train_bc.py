"""The `train_bc` command, at ml-compiler-opt's script path."""

from compiler_opt.cli.train_bc import main

if __name__ == "__main__":
    main()
