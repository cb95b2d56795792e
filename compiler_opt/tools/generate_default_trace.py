"""The `generate_default_trace` command, at ml-compiler-opt's script path."""

from compiler_opt.cli.generate_default_trace import main

if __name__ == "__main__":
    main()
