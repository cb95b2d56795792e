"""Reads a compiler's command line the way clang's driver does.

The launcher does this on every compile, so only cheap modules may be imported here.
"""

from compiler_opt.clang import response_file

_WRAPPERS = frozenset(
    {"env", "ccache", "sccache", "distcc", "icecc", "buildcache", "gomacc", "compiler-opt-cc"}
)
_WRAPPER_FLAGS_WITH_VALUE = frozenset({"-u", "--unset", "--policy_path"})

_DEPENDENCY_SWITCHES = frozenset(
    {"-MD", "-MMD", "-MP", "-MG", "-MV", "--write-dependencies", "--write-user-dependencies"}
)
_DEPENDENCY_OPTIONS = ("-MF", "-MT", "-MQ", "-MJ")

# The argument after one of these is its value, whatever it looks like.
_FLAGS_WITH_VALUE = frozenset(
    {
        *("-o", "--output", "-x", "--language", *_DEPENDENCY_OPTIONS),
        *("-A", "-B", "-D", "-F", "-G", "-I", "-L", "-T", "-U", "-e", "-l", "-u", "-z"),
        *("-include", "--include", "-include-pch", "-imacros", "--imacros", "-idirafter"),
        *("-iquote", "-isystem", "-isystem-after", "-cxx-isystem", "-stdlib++-isystem"),
        *("-iprefix", "-iwithprefix", "-iwithprefixbefore", "-iwithsysroot", "-iframework"),
        *("-isysroot", "--sysroot", "-ivfsoverlay", "--include-directory", "--define-macro"),
        *("-target", "-arch", "-framework", "-resource-dir", "--config", "--param", "--std"),
        *("-mllvm", "-Xclang", "-Xassembler", "-Xlinker", "-Xpreprocessor", "-Xanalyzer"),
        *("--serialize-diagnostics", "-serialize-diagnostics", "-gen-cdb-fragment-path"),
        *("-dependency-file", "-dependency-dot", "-fdebug-compilation-dir", "-dumpdir"),
        *("-working-directory", "-index-store-path", "-meabi", "-mthread-model"),
    }
)

# With one of these the driver stops before it has optimized anything.
_STOPS_BEFORE_CODE = frozenset(
    {
        *("-E", "-M", "-MM", "--preprocess", "--precompile", "--analyze", "-fsyntax-only"),
        *("-emit-ast", "-###", "-cc1as", "--version", "--help", "-dumpversion", "-dumpmachine"),
    }
)
# With one of these it stops before it has made an object.
_EARLY_STOPS = _STOPS_BEFORE_CODE | {"-S", "--assemble", "-emit-llvm", "-cc1"}

_LANGUAGES = {
    suffix: language
    for language, suffixes in {
        "c": ".c",
        "cpp-output": ".i",
        "c++": ".cc .cp .cpp .cxx .c++ .C .CC .CPP .CXX .C++",
        "c++-cpp-output": ".ii",
        "c++-module": ".cppm .ccm .cxxm .c++m",
        "objective-c": ".m",
        "objective-c++": ".mm .M",
        "pcm": ".pcm",
        "ast": ".ast .pch .gch",
        "cuda": ".cu",
        "hip": ".hip",
        "ir": ".ll .bc",
        "assembler": ".s .asm",
        "assembler-with-cpp": ".S .sx",
        "c-header": ".h",
        "c++-header": ".hh .hpp .hxx .H",
    }.items()
    for suffix in suffixes.split()
}


class DriverCommand:
    """One run of a compiler. Paths stay as the command spells them, relative to `directory`.

    Attributes:
        environment: the variables that `env` or leading assignments set.
        wrappers: the words in front of the compiler.
        compiler: the program, without the wrappers in front of it.
        is_linker: whether that program is a linker, not a compiler's driver.
        arguments: all that follows the compiler, with response files expanded.
        sources: each source file, mapped to its language as `-x` spells it.
        named_output: the value of the last `-o`.
        optimization: what follows the last `-O`: "0" without one, "1" for a bare `-O`.
        lto: "thin", "full" or None.
        dependency_flags: the arguments that ask for a dependency file.
        flags: `arguments` without `-c`, `-x`, the sources, the output and `dependency_flags`.
        stops_early: whether a flag such as `-E` or `-S` ends the run before there is an object.

    Raises ValueError if there is no compiler, or a response file includes itself.
    """

    def __init__(self, command: list[str], directory: str = ".") -> None:
        self.directory = directory
        self.environment, position = _unwrap(command)
        self.wrappers = command[:position]
        self.compiler = command[position]
        self.arguments = response_file.expand(command[position + 1 :], directory)
        self.is_linker = is_linker(self.compiler)
        self.sources: dict[str, str] = {}
        self.named_output: str | None = None
        self.optimization = "0"
        self.lto: str | None = None
        self.dependency_flags: list[str] = []
        self.flags: list[str] = []
        self.stops_early = False
        self._stops_before_code = False
        self._compile_only = False
        # A configuration file may hold the -O flag, and -Xclang may give another.
        self._level_is_elsewhere = True
        self._language = "none"
        rest = iter(self.arguments)
        for argument in rest:
            if self.is_linker and argument not in ("-o", "--output"):
                # A linker's -x, -E, -S and -M are not the driver's.
                self._read_linker_word(argument)
            elif argument == "--":
                for path in rest:
                    self._read_input(path)
            elif argument in _FLAGS_WITH_VALUE or argument.startswith("-Xarch_"):
                self._read_option(argument, next(rest, ""))
            elif argument.startswith("-") and argument != "-":
                self._read_flag(argument)
            else:
                self._read_input(argument)
        pairs = zip(self.flags, self.flags[1:], strict=False)
        self._level_is_elsewhere |= any(a == "-Xclang" and b.startswith("-O") for a, b in pairs)

    @property
    def source(self) -> str | None:
        """The source file, if there is exactly one."""
        return next(iter(self.sources)) if len(self.sources) == 1 else None

    @property
    def language(self) -> str | None:
        return self.sources.get(self.source or "")

    @property
    def compiles_to_object(self) -> bool:
        """Whether the command turns one source into one object, and does not link."""
        if self.language is None or self.language.endswith("-header"):
            return False
        return self._compile_only and not self.stops_early

    @property
    def code_sources(self) -> list[str]:
        """The sources that go through LLVM's optimizer, in order."""
        return [
            source
            for source, language in self.sources.items()
            if not (language.startswith("assembler") or language.endswith("-header"))
            and not self._stops_before_code
        ]

    @property
    def level(self) -> str | None:
        """The -O flag that counts, as cc1 gets it. None if the command does not say."""
        if self._level_is_elsewhere:
            return None
        above_highest = self.optimization.isdigit() and int(self.optimization) > 3
        return "-O3" if above_highest else f"-O{self.optimization}"

    @property
    def links(self) -> bool:
        return not self._compile_only and not self.stops_early

    @property
    def output(self) -> str | None:
        """The file that the command names as its output, else the object that it implies."""
        if self.named_output is None and self.source and self.compiles_to_object:
            return implied_object(self.source)
        return self.named_output

    def with_flags(self, words: list[str], flags: list[str]) -> list[str]:
        """`words`, which spell this command, with `flags` added. They go last if they can."""
        # Whatever follows "--" is a file, and the "--" may be inside a response file.
        position = len(self.wrappers) + 1 if "--" in self.arguments else len(words)
        return [*words[:position], *flags, *words[position:]]

    def _read_linker_word(self, word: str) -> None:
        if word.startswith("--output="):
            self.named_output = word.partition("=")[2]
        else:
            self.flags.append(word)

    def _read_input(self, path: str) -> None:
        language = language_of(path) if self._language == "none" else self._language
        if language and path and not path.startswith("@"):
            self.sources[path] = language
        else:
            self.flags.append(path)

    def _read_option(self, flag: str, value: str) -> None:
        if flag in ("-o", "--output"):
            self.named_output = value
        elif flag in ("-x", "--language"):
            self._language = value
        elif flag in _DEPENDENCY_OPTIONS:
            self.dependency_flags += [flag, value]
        else:
            self.flags += [flag, value]

    def _read_flag(self, flag: str) -> None:
        if flag in ("-c", "--compile"):
            self._compile_only = True
        elif flag.startswith(("--output=", "--language=")):
            self._read_option(*flag.split("=", 1))
        elif flag.startswith(("-o", "-x")) and not flag.startswith(("-objc", "-object-file")):
            self._read_option(flag[:2], flag[2:])
        elif flag in _DEPENDENCY_SWITCHES or flag.startswith(
            (*_DEPENDENCY_OPTIONS, "-Wp,-MD,", "-Wp,-MMD,")
        ):
            self.dependency_flags.append(flag)
        else:
            self.flags.append(flag)
            if flag in _EARLY_STOPS:
                self.stops_early = True
                self._stops_before_code |= flag in _STOPS_BEFORE_CODE
            elif flag.startswith(("-O", "--optimize")) and not flag.startswith("-ObjC"):
                self.optimization = flag.removeprefix("-O").removeprefix("--optimize").lstrip("=")
                self.optimization = self.optimization or "1"
                self._level_is_elsewhere = False
            elif flag == "-fno-lto":
                self.lto = None
            elif flag == "-flto" or flag.startswith("-flto="):
                self.lto = "thin" if flag == "-flto=thin" else "full"


def language_of(source: str) -> str:
    """As its suffix tells, and as `-x` spells it. Empty if it tells none."""
    return _LANGUAGES.get("." + source.rpartition(".")[2], "") if "." in source else ""


def is_linker(program: str) -> bool:
    """Such as ld, ld.lld-22, wasm-ld and arm-none-eabi-ld.bfd."""
    name = program.rpartition("/")[2].rstrip("0123456789").removesuffix("-")
    return name.rpartition("-")[2].partition(".")[0] == "ld" or name == "lld"


def implied_object(source: str) -> str:
    """The object that `-c` writes when there is no `-o`."""
    name = source.rpartition("/")[2]
    return (name.rpartition(".")[0] or name) + ".o"


def _unwrap(command: list[str]) -> tuple[dict[str, str], int]:
    """The variables that are set in front of the compiler, and the compiler's position."""
    environment = {}
    position = 0
    while position < len(command):
        word = command[position]
        name, assigns, value = word.partition("=")
        if assigns and name.isidentifier():
            environment[name] = value
        elif word in _WRAPPER_FLAGS_WITH_VALUE:
            position += 1
        elif not word.startswith("-") and word.rpartition("/")[2] not in _WRAPPERS:
            return environment, position
        position += 1
    raise ValueError("the command names no compiler")
