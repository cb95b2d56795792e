"""The `feature_importance` command, at ml-compiler-opt's script path."""

from compiler_opt.cli.feature_importance import main

if __name__ == "__main__":
    main()
