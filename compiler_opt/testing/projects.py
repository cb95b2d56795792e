"""A small C++ program with a gain that the heuristic misses."""

import json

from compiler_opt.clang import tools
from compiler_opt.corpus.extract import extract
from compiler_opt.corpus.user_build import read_build
from compiler_opt.process.cancellation import CancellationManager

FLAGS = ["-Oz", "-fPIC", "-ffunction-sections", "-fdata-sections"]

# The eager policy inlines `big`, which is exported and so stays.
HARMED = """int effect(int);
int big(int x) { return effect(x) * effect(x + 1) * effect(x + 2) * effect(x + 3) / effect(4); }
int user(int x) { return big(x) + 1; }"""


def source(module):
    """Each `once` is an inline function with one call: inlining it removes it, which the heuristic
    does only for static functions. Inlining `often` copies it, and makes the program larger."""
    lines = [
        "int effect(int);",
        "inline int tiny(int x) { return x + 1; }",
        "inline int often(int x) { return effect(x) * effect(x + 7) + effect(x - 9) / effect(3); }",
    ]
    for number in range(8):
        name = f"{module}_{number}"
        calls = " + ".join(
            f"effect(x + {module * 100 + number * 10 + n})" for n in range(2 + number % 3)
        )
        lines += [
            f"inline int once_{name}(int x) {{ return {calls}; }}",
            f"int use_{name}(int x) {{ return once_{name}(tiny(x)) - {number}; }}",
            f"int share_{name}(int x) {{ return often(x) ^ {module * 100 + number}; }}",
        ]
    if module == 0:
        lines += [
            "volatile int one = 1;",
            "__attribute__((noinline)) int effect(int x) { return x * x + one; }",
            "int main() { return use_0_0(1) == 5 + 10 ? 0 : 1; }",
        ]
    return "\n".join(lines) + "\n"


def mostly_inline(module):
    """Code like that of most C++ programs, which the bundled network makes smaller."""
    return f"""#include <vector>
        struct Item{module} {{ int fields[{module + 2}]; }};
        void add(std::vector<Item{module}>& all, Item{module} one) {{ all.push_back(one); }}
    """


def write_build(folder, sources, flags=FLAGS, clang=None):
    """Writes `sources`, a text per file name, and their compile_commands.json."""
    clang = str(clang or tools.find("clang"))
    folder.mkdir(parents=True, exist_ok=True)
    entries = []
    for name, text in sources.items():
        (folder / name).write_text(text)
        arguments = [clang, *flags, "-c", name, "-o", f"{name}.o"]
        entries.append({"directory": str(folder), "file": name, "arguments": arguments})
    (folder / "compile_commands.json").write_text(json.dumps(entries))
    return folder


def sources(modules=3):
    return {f"m{module}.cc": source(module) for module in range(modules)}


def corpus(folder, texts=None, **build_options):
    build = write_build(folder / "build", texts or sources(), **build_options)
    with CancellationManager() as manager:
        extract(read_build(build), folder / "corpus", manager, 2)
    return folder / "corpus"
