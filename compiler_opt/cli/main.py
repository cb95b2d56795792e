"""`compiler-opt`: picks the subcommand, and imports only that one."""

import importlib
import sys

_COMMANDS = {
    "demo": "Build a real C++ project, shrink it and run it.",
    "doctor": "Show which clang was found and what it can do.",
    "advise": "Measure what the compiler's own size flags would save.",
    "shrink": "Make a build smaller: extract, train, tune and evaluate.",
    "check": "Fail if a build does not get its policy's gain.",
    "tune": "Search one program for exceptions to a policy.",
    "evaluate": "Compare linked size with and without a policy.",
    "export": "Add model.tflite and the SavedModel to a policy.",
}


def main() -> None:
    name = sys.argv[1] if len(sys.argv) > 1 else None
    if name in _COMMANDS:
        importlib.import_module(f"compiler_opt.cli.{name}").main(sys.argv[2:])
    commands = "".join(f"  {command:10}{text}\n" for command, text in _COMMANDS.items())
    usage = f"usage: compiler-opt COMMAND [flags]\n\n{commands}\nEach command takes --help."
    if name in ("-h", "--help", "help"):
        print(usage)
    elif name == "--version":
        print("compiler-opt", importlib.import_module("importlib.metadata").version("compiler-opt"))
    else:
        print(f"error: unknown command {name}\n{usage}" if name else usage, file=sys.stderr)
        sys.exit(2)


if __name__ == "__main__":
    main()
