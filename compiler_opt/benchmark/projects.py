"""The seven benchmark projects, as Debian 12 has them."""

from compiler_opt.corpus.sample_project import NINJA, SampleProject

_LUA_CMAKE = """\
cmake_minimum_required(VERSION 3.16)
project(lua C)
file(GLOB sources src/*.c)
list(FILTER sources EXCLUDE REGEX "luac[.]c$")
add_executable(lua ${sources})
target_compile_definitions(lua PRIVATE LUA_USE_LINUX)
target_link_libraries(lua m dl)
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
PROJECTS = {project.name: project for project in (*CXX, *C)}
CXX_NAMES = tuple(project.name for project in CXX)
