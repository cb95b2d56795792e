"""The seven benchmark projects, the outside ones and the cross-built ones, from Debian 12."""

import dataclasses
from pathlib import Path

from compiler_opt.corpus.sample_project import COMPILE_FLAGS, LINK_FLAGS, NINJA, SampleProject

_LUA_CMAKE = """\
cmake_minimum_required(VERSION 3.16)
project(lua C)
file(GLOB sources src/*.c)
list(FILTER sources EXCLUDE REGEX "luac[.]c$")
add_executable(lua ${sources})
target_compile_definitions(lua PRIVATE LUA_USE_LINUX)
target_link_libraries(lua m dl)
"""
# The amalgamation is generated, with tclsh.
_SQLITE_CMAKE = """\
cmake_minimum_required(VERSION 3.19)
project(sqlite C)
if(NOT EXISTS ${CMAKE_SOURCE_DIR}/sqlite3.c)
  execute_process(COMMAND sh -c "./configure --disable-tcl && make sqlite3.c"
    WORKING_DIRECTORY ${CMAKE_SOURCE_DIR} COMMAND_ERROR_IS_FATAL ANY)
endif()
add_library(sqlite SHARED sqlite3.c)
"""
# Exercises an interpreter, and prints a line of results.
LUA_SCRIPT = """
local function fib(n) if n < 2 then return n end return fib(n - 1) + fib(n - 2) end
local words, seed = {}, 1
for i = 1, 100000 do
  seed = seed * 48271 % 2147483647
  words[i] = string.format("%x", seed):gsub("a+", "-")
end
table.sort(words)
local next_word = coroutine.wrap(function() for _, w in ipairs(words) do coroutine.yield(w) end end)
local sum = 0
for _ = 1, #words do sum = (sum * 31 + #next_word()) % 1000003 end
print(fib(30), sum, select(2, pcall(error, "caught")), #table.concat(words))
"""

CXX = (
    SampleProject(
        "leveldb",
        "leveldb=1.23-4",
        ("leveldb", "leveldbutil", "memenv"),
        ("-DLEVELDB_BUILD_TESTS=OFF", "-DLEVELDB_BUILD_BENCHMARKS=OFF"),
    ),
    NINJA,
    SampleProject(
        "yaml-cpp",
        "yaml-cpp=0.7.0+dfsg-8",
        ("yaml-cpp",),
        ("-DYAML_CPP_BUILD_TESTS=OFF", "-DYAML_CPP_BUILD_TOOLS=OFF"),
    ),
    SampleProject(
        "protobuf",
        "protobuf=3.21.12-3+deb12u1",
        ("libprotobuf",),
        ("-Dprotobuf_BUILD_TESTS=OFF", "-Dprotobuf_BUILD_PROTOC_BINARIES=OFF"),
    ),
)
C = (
    SampleProject(
        "lua",
        "lua5.4=5.4.4-3+deb12u1",
        ("lua",),
        additions=(
            ("CMakeLists.txt", _LUA_CMAKE),
            ("src/lua5.4-deb-multiarch.h", '#define DEB_HOST_MULTIARCH "x86_64-linux-gnu"\n'),
        ),
    ),
    SampleProject("libuv", "libuv1=1.44.2-1+deb12u1", ("uv",), ("-DBUILD_TESTING=OFF",)),
    SampleProject(
        "zstd",
        "libzstd=1.5.4+dfsg2-5+deb12u1",
        ("libzstd_shared",),
        ("-DZSTD_BUILD_PROGRAMS=OFF", "-DZSTD_BUILD_STATIC=OFF"),
        folder="build/cmake",
    ),
)
SQLITE = SampleProject(
    "sqlite",
    "sqlite3=3.40.1-2+deb12u2",
    ("sqlite",),
    additions=(("CMakeLists.txt", _SQLITE_CMAKE),),
)
# These only check the others' results, so no setting may be chosen on them.
OUTSIDE = (
    SampleProject(
        "google-benchmark",
        "benchmark=1.7.1-1",
        ("benchmark",),
        ("-DBENCHMARK_ENABLE_TESTING=OFF", "-DGENERIC_LIB_VERSION=1", "-DGENERIC_LIB_SOVERSION=1"),
        compile_flags=f"{COMPILE_FLAGS} -Wno-c2y-extensions",
    ),
    SampleProject(
        "jsoncpp",
        "libjsoncpp=1.9.5-4",
        ("jsoncpp_lib",),
        ("-DJSONCPP_WITH_TESTS=OFF", "-DCCACHE_EXECUTABLE=OFF"),
    ),
    SampleProject("libyaml", "libyaml=0.2.5-1", ("yaml",), ("-DBUILD_TESTING=OFF",)),
    SampleProject(
        "jansson",
        "jansson=2.14-2",
        ("jansson",),
        ("-DJANSSON_BUILD_DOCS=OFF", "-DJANSSON_WITHOUT_TESTS=ON", "-DJANSSON_EXAMPLES=OFF"),
    ),
)
# Likewise. They check the lists of passes, options and allocation orders.
OUTSIDE_C = (
    SampleProject(
        "expat",
        "expat=2.5.0-1+deb12u6",
        ("expat",),
        (
            *(f"-DEXPAT_BUILD_{each}=OFF" for each in ("TESTS", "TOOLS", "EXAMPLES", "DOCS")),
            "-DEXPAT_DTD=OFF",
        ),
        folder="expat",
        # Debian's patches need this value, which CMake's own option leaves empty.
        compile_flags=f"{COMPILE_FLAGS} -DXML_DTD=1",
    ),
    SampleProject("c-ares", "c-ares=1.18.1-3+deb12u1", ("c-ares",), ("-DCARES_BUILD_TOOLS=OFF",)),
)
# Likewise. It is here for its size.
CMAKE = SampleProject(
    "cmake",
    "cmake=3.25.1-1",
    (
        *("cmake", "CMakeLib", "cmstd", "cmsys", "cmcurl", "cmexpat", "cmjsoncpp", "cmlibarchive"),
        *("cmliblzma", "cmlibrhash", "cmlibuv", "cmnghttp2", "cmbzip2", "cmzlib", "cmzstd"),
    ),
    ("-DBUILD_TESTING=OFF", "-DCMAKE_USE_OPENSSL=OFF", "-DBUILD_CursesDialog=OFF"),
)
PROJECTS = {each.name: each for each in (*CXX, *C, SQLITE, *OUTSIDE, *OUTSIDE_C, CMAKE)}
CXX_NAMES, SEVEN, OUTSIDE_NAMES = (
    tuple(project.name for project in group) for group in (CXX, CXX + C, OUTSIDE)
)


def _cross(
    project: SampleProject, system: str, machine: str, link_flags: str, headers: str = ""
) -> SampleProject:
    """`machine` are the flags that say what to build for."""
    # Checks that link a program would need the firmware's start-up code.
    checks = ["-DCMAKE_TRY_COMPILE_TARGET_TYPE=STATIC_LIBRARY"] * (system == "Generic")
    return dataclasses.replace(
        project,
        options=(*project.options, f"-DCMAKE_SYSTEM_NAME={system}", *checks),
        compile_flags=f"{machine} {headers} -Oz -ffunction-sections -fdata-sections",
        link_flags=link_flags,
    )


CORTEX_M4 = "--target=thumbv7em-none-eabi -mcpu=cortex-m4 -mfloat-abi=soft"
_FIRMWARE = Path(__file__).with_name("firmware")


def _firmware(name: str, package: str, folder: str, flags: str = "") -> SampleProject:
    """The library `name`, in an image for a Cortex-M4."""
    files = tuple(
        (str(path.relative_to(_FIRMWARE.parent)), path.read_text())
        for path in _FIRMWARE.rglob("*.*")
    )
    return _cross(
        SampleProject(name, package, ("firmware", name), folder=folder, additions=files),
        "Generic",
        f"{CORTEX_M4} {flags}",
        f"{LINK_FLAGS} -nostdlib -L/usr/lib/arm-none-eabi/newlib/thumb/v7e-m/nofp",
        "-isystem /usr/include/newlib/nano -isystem /usr/include/newlib",
    )


LWIP_ON_CORTEX_M = _firmware("lwip", "lwip=2.1.3+dfsg1-2", "firmware")
LWIP_WITH_LTO = _firmware("lwip", "lwip=2.1.3+dfsg1-2", "firmware", "-flto")
PUGIXML_ON_CORTEX_M = _firmware("pugixml", "pugixml=1.13-0.2", "firmware/xml")
NINJA_ON_AARCH64 = _cross(NINJA, "Linux", "--target=aarch64-linux-gnu", LINK_FLAGS)
LUA_ON_RISC_V = _cross(PROJECTS["lua"], "Linux", "--target=riscv64-linux-gnu -mrelax", LINK_FLAGS)
CMARK_ON_WASM = _cross(
    SampleProject(
        "cmark",
        "cmark=0.30.2-6",
        ("cmark_exe", "cmark_static"),
        ("-DCMARK_TESTS=OFF", "-DCMARK_SHARED=OFF"),
    ),
    "Generic",
    "--target=wasm32-wasi",
    "-Wl,--gc-sections",  # wasm-ld cannot fold.
)
