"""The Debian 12 packages that a general policy is trained, validated and tested on.

None is a benchmark project. Each is compiled from a few flags, not by its own build system, so
that any of them can be built for any target.
"""

from typing import NamedTuple

from buildbot.benchmark.projects import CORTEX_M4

# What a package is built for. Together they cover the targets and both C++ libraries.
X86 = ""
LIBCXX = "-stdlib=libc++"
AARCH64 = "--target=aarch64-linux-gnu"
RISC_V = "--target=riscv64-linux-gnu"
CORTEX_M = (
    f"{CORTEX_M4} -fno-PIC"
    " -stdlib++-isystem /usr/include/newlib/c++/12.2.1"
    " -stdlib++-isystem /usr/include/newlib/c++/12.2.1/arm-none-eabi"
    " -isystem /usr/include/newlib"
)
_NO_EXCEPTIONS = "-fno-exceptions"
_MODPLUG = "-std=c++14 -Isrc/libmodplug -DHAVE_STDINT_H -DHAVE_SINF"
APT_PACKAGES = (
    "libc++-22-dev libstdc++-12-dev-arm64-cross libstdc++-12-dev-riscv64-cross"
    " libstdc++-arm-none-eabi-dev libtinyxml2-dev"
)


class Package(NamedTuple):
    # As apt names it, with its version.
    source: str
    # Globs, with spaces between. Files whose names tell of tests are left out.
    files: str
    flags: str = ""
    platform: str = X86

    @property
    def name(self) -> str:
        return self.source.partition("=")[0]

    @property
    def language(self) -> str:
        return "c" if self.files.endswith(".c") else "c++"


TRAINING = (
    Package("abseil=20220623.1-1+deb12u2", "absl/strings/*.cc absl/time/*.cc", _NO_EXCEPTIONS),
    Package("astyle=3.1-3", "src/*.cpp"),
    Package("box2d=2.4.1-3", "src/*/*.cpp", f"-Iinclude -Isrc {_NO_EXCEPTIONS}", CORTEX_M),
    Package("cadical=1.5.3-2", "src/*.cpp", "-DNBUILD -DNDEBUG"),
    Package("capnproto=0.9.2-2", "src/kj/*.c++", "-Isrc", AARCH64),
    Package("double-conversion=3.2.1-1", "double-conversion/*.cc", _NO_EXCEPTIONS, CORTEX_M),
    Package("flatbuffers=2.0.8+dfsg1-2", "src/*.cpp", "-Iinclude -Igrpc", LIBCXX),
    Package("glslang=12.0.0-2", "glslang/MachineIndependent/*.cpp", _NO_EXCEPTIONS),
    Package("guetzli=1.0.1-1", "guetzli/*.cc", "-Ithird_party/butteraugli", RISC_V),
    Package("kakoune=2022.10.31-1", "src/*.cc", "-std=c++20"),
    Package("kyotocabinet=1.2.79-2", "kc*db.cc kcfile.cc kcregex.cc kcutil.cc", "-std=c++14"),
    Package("libcrypto++=8.7.0+git220824-1", "[a-h]*.cpp", "", AARCH64),
    Package("libsass=3.6.5+20220909-1", "src/*.cpp", "-Iinclude"),
    Package("libsfml=2.5.1+dfsg-2", "src/SFML/Network/*.cpp", "-Iinclude -Isrc"),
    Package("marisa=0.2.6-13", "lib/**/*.cc", "-Iinclude -Ilib", RISC_V),
    Package("ocrad=0.28-3", "*.cc", "-DPROGVERSION='\"0\"'", LIBCXX),
    Package("poco=1.11.0-3+deb12u1", "Net/src/*.cpp", "-INet/include -IFoundation/include"),
    Package("primesieve=11.0+ds-2", "src/*.cpp", "-Iinclude", AARCH64),
    Package("rapidcheck=0~1033-08b5058-3", "src/**/*.cpp", "-Iinclude", LIBCXX),
    Package(
        "recastnavigation=1.5.1+git20210215.e75adf8-1",
        "Recast/Source/*.cpp",
        f"-IRecast/Include {_NO_EXCEPTIONS}",
        CORTEX_M,
    ),
    Package("fmtlib=9.1.0+ds1-2", "src/format.cc src/os.cc", "-Iinclude", RISC_V),
    Package("libpolyclipping=6.4.2-7", "cpp/clipper.cpp"),
    Package("bzip2=1.0.8-5", "b*.c *compress.c huffman.c"),
    Package("libdeflate=1.14-1", "lib/*.c", "", AARCH64),
    Package("libgsm=1.0.22-1", "src/[!t]*.c", "-Iinc -DSASR -DNeedFunctionPrototypes=1", CORTEX_M),
    Package("libtomcrypt=1.18.2-6+deb12u1", "src/hashes/*.c", "-Isrc/headers", RISC_V),
    Package("lmdb=0.9.24-1", "libraries/liblmdb/mdb.c libraries/liblmdb/midl.c"),
    Package("mbedtls=2.28.3-1", "library/x509*.c library/pk*.c", "-Iinclude", AARCH64),
    Package("opus=1.3.1-3", "celt/*.c", "-Iinclude -DOPUS_BUILD -DVAR_ARRAYS", CORTEX_M),
    Package("zlib=1:1.2.13.dfsg-1+deb12u1", "*.c", "-DHAVE_UNISTD_H", RISC_V),
    Package("zopfli=1.0.3-1", "src/zopfli/*.c"),
)
# Every choice is made by these.
VALIDATION = (
    Package("muparser=2.3.3-0.1", "src/*.cpp", "-Iinclude"),
    Package("jsonnet=0.18.0+ds-3", "core/[flps]*r.cpp core/pass.cpp", "-Iinclude", LIBCXX),
    Package("tinyxml2=9.0.0+dfsg-3.1", "tinyxml2.cpp", _NO_EXCEPTIONS, AARCH64),
    Package("libmodplug=1:0.8.9.0-3", "src/load_[i-m]*.cpp src/snd*.cpp", _MODPLUG),
    Package("minisat2=1:2.2.1-5", "minisat/*/S*.cc", "-std=c++98 -D__STDC_LIMIT_MACROS", AARCH64),
    Package("soundtouch=2.3.2+ds1-1", "source/SoundTouch/[A-Z]*.cpp", "-Iinclude", RISC_V),
    Package("woff2=1.0.2-2", "src/[fgnt]*.cc src/woff2_common.cc", "-Iinclude", RISC_V),
    Package("cjson=1.7.15-1+deb12u4", "cJSON*.c", "", CORTEX_M),
    Package("libwebp=1.2.4-0.2+deb12u1", "src/dec/*.c src/utils/*.c"),
    Package("lz4=1.9.4-1", "lib/*.c", "", RISC_V),
    Package("brotli=1.0.9-2+deb12u1", "c/common/*.c c/dec/*.c c/enc/*.c", "-Ic/include", AARCH64),
    Package("giflib=5.2.1-2.5+deb12u1", "*gif_*.c gifalloc.c quantize.c"),
    Package(
        "hiredis=0.14.1-3",
        "async.c hiredis.c net.c read.c sds.c",
        "-Wno-incompatible-function-pointer-types",
        RISC_V,
    ),
    Package("mujs=1.3.2-1", "js*.c regexp.c utf.c"),
    Package("argon2=0~20171227-0.3+deb12u1", "src/[acer]*.c src/blake2/*.c", "-Iinclude", RISC_V),
    Package("http-parser=2.9.4-5", "http_parser.c", "", AARCH64),
    Package("libtommath=1.2.0-6+deb12u1", "bn_s_*.c", "", AARCH64),
    Package("lzo2=2.10-2", "src/lzo1x*.c", "-Iinclude"),
)
# No choice may depend on these. They are to be measured once, with the finished policy.
TEST = (
    Package("cctz=2.3+dfsg1-3", "src/*.cc", "-Iinclude"),
    Package("cppcheck=2.10-2", "lib/check*.cpp", "-Iexternals/picojson -Iexternals/simplecpp"),
    Package("fasttext=0.9.2+ds-1", "src/*.cc"),
    Package("hunspell=1.7.1-1", "src/hunspell/*.cxx", "", AARCH64),
    Package("re2=20220601+dfsg-1", "re2/*.cc", _NO_EXCEPTIONS),
    Package("zxing-cpp=1.4.0-3", "core/src/*.cpp core/src/qrcode/*.cpp", "-Icore/src", LIBCXX),
    Package("bearssl=0.6+dfsg.1-3", "src/ssl/*.c", "-Iinc -Isrc", AARCH64),
    Package("jbigkit=2.1-6.1", "libjbig/jbig*.c"),
    Package("tree=2.1.0-1", "*.c", "-DLINUX", RISC_V),
    Package("wavpack=5.6.0-1", "src/*.c", "-Iinclude"),
)
