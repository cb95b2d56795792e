"""What a module holds before any inlining, read from the IR that clang or lld prints on request.

The channel names neither the module nor its functions. The dump is complete by the time that the
channel opens, so it can decide whether a policy may answer.

The launcher imports this on every compile, so it stays clear of slow imports, `re` among them.
"""

import os
from _collections_abc import Container

# The merged module of a full-LTO link.
MERGED = "ld-temp.o"
# Bitcode records whether a function is built for size, but not which other -O level it had.
FOR_SPEED = "-O2"

# Every optimizing pipeline runs this pass on the whole module, before it deletes any function.
_PASS = "ipsccp"
# Clang gives these functions a section, which only groups the code that runs at start-up.
_STATIC_INITIALIZERS = (b"__cxx_global_", b"_GLOBAL__", b"__dtor_", b"__tls_", b"__finalize_")
_INLINE_LINKAGES = (b"linkonce", b"available_externally ")
_STATIC_LINKAGES = (b"internal ", b"private ")
# Devirtualization, CFI and the removal of virtual functions need passes that only lld's own
# pipeline runs. Modules that need them name one of these.
TYPE_TESTS = (b"llvm.type.test", b"llvm.public.type.test", b"llvm.type.checked", b"__cfi_check")


def options(folder: str) -> list[str]:
    """LLVM options that write each module into `folder`."""
    return [f"-print-before={_PASS}", f"-ir-dump-directory={folder}"]


def take(folder: str, other_level: Container[str] = ()) -> "list[ModuleInfo]":
    """The modules that were dumped since the last call, whose files it removes.

    The functions in `other_level` have their level from the policy, so they do not tell the user's.
    """
    try:
        names = os.listdir(folder)
    except FileNotFoundError:
        return []
    found: dict[str, ModuleInfo] = {}
    # A name is the pass's number, the module's hash and more. A pipeline may dump a module twice.
    for _, module, name in sorted((int(n.split("-")[0]), n.split("-")[1], n) for n in names):
        if module not in found:
            with open(f"{folder}/{name}", "rb") as file:
                found[module] = ModuleInfo(file.read(), other_level)
        os.unlink(f"{folder}/{name}")
    return list(found.values())


class ModuleInfo:
    """Attributes:
    name: the file that LLVM read the module from.
    source: the source file, as its compile command spelled it.
    target: the triple.
    clang: the version of the clang that compiled it, or "" after -fno-ident.
    functions: the symbols that it has bodies for.
    placed: those of them that have a section of their own.
    inline_count, exported_count: how many of them it may drop once they are inlined, because each
        user has its own copy, and how many it must keep for other modules.
    level: of its own functions' -O levels, the one that cares least for size, or "".
    has_profile: whether it carries profile counts.
    is_freestanding: whether it was compiled with -ffreestanding or -fno-builtin.
    has_type_tests: see `TYPE_TESTS`.
    """

    def __init__(self, text: bytes, other_level: Container[str] = ()) -> None:
        self.name = os.fsdecode(_between(text, b"; ModuleID = '", b"'\n"))
        self.source = _unescaped(_between(text, b'\nsource_filename = "', b'"\n'))
        self.target = _between(text, b'\ntarget triple = "', b'"').decode()
        # Function bodies are most of the text. Attributes and metadata follow them.
        tail = text[text.rfind(b"\n}\n") + 1 :]
        version = _between(tail, b"clang version ", b'"').partition(b" ")[0]
        self.clang = _unescaped(version).partition("-")[0].removesuffix("git")
        self.has_profile = b'!"ProfileSummary"' in tail
        self.is_freestanding = b' "no-builtins"' in tail
        self.has_type_tests = any(b"@" + name in text for name in TYPE_TESTS)
        self.functions: list[str] = []
        self.placed: list[str] = []
        groups = dict(line.split(b" = ", 1) for line in _lines(tail, b"attributes "))
        self.inline_count = self.exported_count = 0
        levels = set()
        for line in _lines(text, b"define "):
            self.inline_count += line.startswith(_INLINE_LINKAGES)
            self.exported_count += not line.startswith((*_INLINE_LINKAGES, *_STATIC_LINKAGES))
            name, rest = _name_and_rest(line)
            self.functions.append(_unescaped(name))
            if b' section "' in rest and not name.startswith(_STATIC_INITIALIZERS):
                self.placed.append(self.functions[-1])
            is_own = not line.startswith(b"available_externally ")
            if is_own and self.functions[-1] not in other_level:
                group = b"#" + rest.rpartition(b" #")[2].partition(b" ")[0]
                levels.add(_level(name, groups.get(group, b"")))
        self.level = next((each for each in (FOR_SPEED, "-Os", "-Oz") if each in levels), "")


def _level(name: bytes, attributes: bytes) -> str:
    from_clang = b'"stack-protector-buffer-size"' in attributes
    # LLVM's passes add functions with no level, such as asan.module_ctor and __llvm_gcov_reset.
    if b" optnone " in attributes or (not from_clang and (name.startswith(b"__") or b"." in name)):
        return ""
    if b" minsize " in attributes:
        return "-Oz"
    return "-Os" if b" optsize " in attributes else FOR_SPEED


def _between(text: bytes, before: bytes, after: bytes) -> bytes:
    if (start := text.find(before)) < 0:
        return b""
    start += len(before)
    return text[start : text.find(after, start)]


def _lines(text: bytes, first_word: bytes) -> list[bytes]:
    """The rest of each line that starts with `first_word`."""
    lines, end = [], 0
    while (start := text.find(b"\n" + first_word, end)) >= 0:
        end = text.index(b"\n", start + 1)
        lines.append(text[start + 1 + len(first_word) : end])
    return lines


def _name_and_rest(definition: bytes) -> tuple[bytes, bytes]:
    rest = definition.partition(b" @")[2]
    name, _, rest = rest[1:].partition(b'"') if rest.startswith(b'"') else rest.partition(b"(")
    # \01 marks a name that an asm label gave.
    return name.removeprefix(b"\\01"), rest


def _unescaped(text: bytes) -> str:
    """LLVM writes a backslash as two, and other special bytes as a backslash and two digits."""
    if b"\\" in text:
        first, *others = text.replace(b"\\\\", b"\\5C").split(b"\\")
        text = first + b"".join(bytes([int(each[:2], 16)]) + each[2:] for each in others)
    return os.fsdecode(text)
