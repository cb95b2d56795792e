"""The `extract_ir` command, at ml-compiler-opt's script path."""

from compiler_opt.cli.extract_ir import main

if __name__ == "__main__":
    main()
