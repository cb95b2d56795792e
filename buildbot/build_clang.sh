#!/usr/bin/env bash
# Builds a development-mode or release-mode clang without building LLVM.
#
# Either mode changes only a few of LLVM's files. This compiles those, unmodified, and links them
# ahead of Debian's static archives, so the linker never takes the archives' own copies.
set -euo pipefail
shopt -s inherit_errexit
# shellcheck source-path=SCRIPTDIR source=setup.sh
source "$(dirname -- "${BASH_SOURCE[0]}")/setup.sh"

readonly major=22
readonly llvm=/usr/lib/llvm-$major
readonly support=$checkout/buildbot/clang
readonly marker=.compiler-opt-clang
# The one binary whose layout clang/tflite_adapter.h describes.
readonly tflite_name=_pywrap_tensorflow_interpreter_wrapper.so
readonly tflite_sha256=caa2341bbe9d7a3b7cd6188819cb937437aeb99e800e9ce4ba64500fcc5e835c

usage() {
  cat <<END
usage: ${0##*/} development DIR     a clang that loads TFLite policies and writes training logs
       ${0##*/} release DIR POLICY  a clang with the SavedModel in POLICY built in
END
}

check_platform() {
  [[ $(uname -sm) == "Linux x86_64" ]] ||
    fail "this build is for Linux x86_64, and this is $(uname -sm)" \
      "docs/toolchains.md has the settings for a full LLVM build."
  has_command apt-get || fail "this build uses Debian's LLVM packages, and there is no apt here" \
    "Use a debian:12 container, or a full LLVM build (docs/toolchains.md)."
}

check_destination() {
  local existing=$destination
  while [[ ! -e $existing ]]; do
    existing=$(dirname "$existing")
  done
  [[ -d $existing && -w $existing ]] ||
    fail "cannot install in $destination: $existing is not a writable directory" \
      "Choose another directory."
  [[ ! -d $destination || -f $destination/$marker || -z $(ls -A "$destination") ]] ||
    fail "$destination holds files that this script did not put there" \
      "Choose a new or empty directory."
}

check_policy() {
  [[ ! -f $policy/saved_model.pb ]] || return 0
  [[ ! -f $policy/network.npz ]] ||
    fail "$policy has no SavedModel yet, and release mode needs one" \
      "Add it with: compiler-opt export --policy_path=$(printf %q "$policy")"
  fail "$policy is not a policy with a SavedModel: it has no saved_model.pb" \
    "Give the saved_policy directory that a trainer wrote."
}

# Runs a command that fills the directory given as its last argument, unless TARGET is there.
# The directory gets its name only when complete, so an interrupted build leaves nothing to trust.
fill_once() {
  local target=$1
  shift
  [[ ! -d $target ]] || return 0
  rm -rf "$target.partial"
  mkdir -p "$target.partial"
  "$@" "$target.partial"
  mv "$target.partial" "$target"
}

fetch_sources() {
  say "Downloading and unpacking the source of LLVM $package_version"
  "$checkout/compiler_opt/corpus/debian_source.sh" "$work/download" \
    "llvm-toolchain-$major=$package_version" ||
    fail "the source that matches the installed llvm-$major-dev is not available" \
      "If the archive has moved on: apt-get update && apt-get install llvm-$major-dev"
  xz --decompress --stdout --threads=0 "$work/download/"*.orig.tar.xz |
    tar -x -C "$1" --no-same-owner --strip-components=1 --wildcards --no-wildcards-match-slash \
      '*/clang/tools/driver' '*/llvm/lib/Analysis' '*/llvm/cmake/modules'
  sed 's/@TOOL_NAME@/clang/g' "$1/llvm/cmake/modules/llvm-driver-template.cpp.in" >"$1/main.cpp"
  # LLVM's private config.h is not packaged. These files need only its public half.
  mkdir -p "$1/include/llvm/Config"
  echo '#include "llvm/Config/llvm-config.h"' >"$1/include/llvm/Config/config.h"
}

# Compiles the array `files` with the array `flags` into the given directory.
compile() {
  say "Compiling ${files[*]##*/}"
  (cd "$1" && printf '%s\0' "${files[@]}" |
    xargs -0 -n 1 -P "$(nproc)" "$llvm/bin/clang++" "${cxxflags[@]}" "${flags[@]}" -c) ||
    fail "the compiler rejected one of these files" "Debian 12's LLVM 22.1.8 is known to work."
}

# As compile, but through the cache, and adds the objects to the link. VERSION identifies the
# headers that are not LLVM's.
add_cached_objects() {
  local version=$1 key
  key=$(echo "$version" "${cxxflags[@]}" "${flags[@]}" "${files[@]}" | sha256sum | cut -c1-16)
  with_lock clang fill_once "$store/objects-$key" compile
  objects+=("$store/objects-$key/"*.o)
}

add_driver() {
  local files=("$sources/clang/tools/driver/"*.cpp "$sources/main.cpp") flags=()
  add_cached_objects ""
}

site_packages() {
  python -I -c 'import sysconfig; print(sysconfig.get_path("platlib"))'
}

fetch_tflite() {
  say "Downloading tflite-runtime 2.14.0 for Python 3.11"
  run_uv pip install --quiet --no-deps --python-version 3.11 --target "$1" tflite-runtime==2.14.0
}

find_tflite() {
  tflite=$(site_packages)/tflite_runtime/$tflite_name
  # Python 3.10's wheel is another binary. Clang never calls Python, so 3.11's serves there too.
  if [[ $(python --version) != "Python 3.11."* ]]; then
    with_lock clang fill_once "$cache/tflite-runtime-2.14.0" fetch_tflite
    tflite=$cache/tflite-runtime-2.14.0/tflite_runtime/$tflite_name
  fi
  [[ -f $tflite && $(sha256sum <"$tflite") == "$tflite_sha256 "* ]] ||
    fail "$tflite is not the library that this build fits" \
      "It must be from tflite-runtime 2.14.0 for Python 3.11 on x86-64 (SHA-256 $tflite_sha256)." \
      "Reinstall it: uv pip install --reinstall-package tflite-runtime tflite-runtime==2.14.0"
}

write_tflite_headers() {
  local header
  mkdir -p "$1/tensorflow/lite/kernels"
  cp "$support/tflite_adapter.h" "$1"
  for header in interpreter kernels/register logger model model_builder op_resolver; do
    echo '#include "tflite_adapter.h"' >"$1/tensorflow/lite/$header.h"
  done
}

add_development_mode() {
  local name version files=() flags
  version=$(sha256sum <"$support/tflite_adapter.h" | cut -c1-16)
  with_lock clang fill_once "$store/tflite-$version" write_tflite_headers
  for name in DevelopmentModeInlineAdvisor InlineAdvisor ModelUnderTrainingRunner TFLiteUtils; do
    files+=("$sources/llvm/lib/Analysis/$name.cpp")
  done
  flags=(-DLLVM_HAVE_TFLITE -I "$sources/include" -I "$store/tflite-$version")
  add_cached_objects "$version"

  # The library is a Python extension. Its references to CPython must resolve, but are never used.
  "$llvm/bin/llvm-nm" --dynamic --undefined-only --just-symbol-name "$tflite" |
    sed -nE 's/^_?Py.*/char &[1024];/p' >"$work/cpython.c"
  "$llvm/bin/clang" -fPIC -c "$work/cpython.c" -o "$work/cpython.o"
  cp "$tflite" "$stage/lib/"
  objects+=("$work/cpython.o" "$stage/lib/$tflite_name")
}

add_release_mode() {
  local tensorflow runtime version symbol files flags
  tensorflow=$(site_packages)/tensorflow
  runtime=$tensorflow/xla_aot_runtime_src
  version=$(python -I -c 'from importlib import metadata; print(metadata.version("tensorflow"))')
  flags=(-isystem "$tensorflow/include")
  files=("$runtime/tensorflow/compiler/tf2xla/xla_compiled_cpu_function.cc"
    "$runtime/xla/"{cpu_function_runtime,executable_run_options,service/custom_call_status}.cc)
  add_cached_objects "$version"

  # XLA emits most operators inline, but calls its runtime for some, such as a product of two
  # matrices. Those kernels are slow to compile, so take only the ones that this model calls.
  mapfile -t files < <(
    "$llvm/bin/llvm-nm" --undefined-only --just-symbol-name "$work/InlinerSizeModel.o" |
      grep '^__xla_cpu_runtime_' |
      while read -r symbol; do grep -rlw --include='*.cc' "$symbol" "$runtime"; done | sort -u
  )
  if ((${#files[@]})); then
    files+=("$runtime/tsl/framework/contraction/eigen_contraction_kernel.cc")
    add_cached_objects "$version"
  fi

  files=("$sources/llvm/lib/Analysis/MLInlineAdvisor.cpp")
  flags+=(-DLLVM_HAVE_TF_AOT_INLINERSIZEMODEL -I "$work")
  compile "$work"
  objects+=("$work/MLInlineAdvisor.o" "$work/InlinerSizeModel.o")
}

link_clang() {
  local archive tool archives=() llvm_libraries
  say "Linking clang"
  for archive in "$llvm/lib/"libclang[[:upper:]]*.a; do
    [[ $archive =~ Tidy|Daemon|IncludeFixer ]] || archives+=("$archive")
  done
  read -ra llvm_libraries <<<"$("$llvm/bin/llvm-config" --link-static --libs all)"
  # shellcheck disable=SC2016  # $ORIGIN is for the dynamic loader.
  "$llvm/bin/clang++" --ld-path="$llvm/bin/ld.lld" -o "$stage/bin/clang" "${objects[@]}" \
    "${archives[@]}" -L "$llvm/lib" "${llvm_libraries[@]}" -lPolly -lPollyISL \
    -lz3 -lz -lzstd -lxml2 -Wl,--gc-sections,--as-needed,-rpath,'$ORIGIN/../lib' ||
    fail "clang did not link" "Debian 12's LLVM 22.1.8 is known to work."
  ln -s clang "$stage/bin/clang++"
  for tool in ld.lld llvm-objcopy llvm-size; do
    ln -s "$llvm/bin/$tool" "$stage/bin/"
  done
  ln -s "$llvm/lib/clang" "$llvm/lib/LLVMgold.so" "$stage/lib/"
}

# Compiles the probe to NAME.o with the new clang, then links and runs it.
build_probe() {
  local name=$1
  shift
  "$stage/bin/clang++" -Oz -c "$support/probe.cpp" -o "$work/$name.o" "$@" &&
    "$stage/bin/clang++" -fuse-ld=lld "$work/$name.o" -o "$work/$name" &&
    "$work/$name" && return
  fail "the new clang could not build a working program with: -Oz $*" "Nothing was installed."
}

expect_same_object() {
  cmp -s "$work/$1.o" "$work/$2.o" || fail "$3" "${@:4}" "Nothing was installed."
}

test_clang() {
  say "Testing the new clang"
  "$llvm/bin/clang++" -Oz -c "$support/probe.cpp" -o "$work/stock.o"
  build_probe heuristic
  expect_same_object stock heuristic "without a policy, the new clang's code is not clang-$major's"
  if [[ $mode == release ]]; then
    build_probe policy -mllvm -enable-ml-inliner=release
    expect_same_object expected policy "the new clang does not decide as $policy does" \
      "A policy that samples its decisions, or reads step_type, reward or discount, does this."
  else
    build_probe policy -mllvm -enable-ml-inliner=development \
      -mllvm -ml-inliner-model-under-training="$work/model" -mllvm -training-log="$work/log"
    expect_same_object expected policy "the new clang does not decide as a test policy does"
    grep -qs '"observation"' "$work/log" || fail "the new clang wrote no training log"
  fi
}

install_clang() {
  mkdir -p "$destination"
  echo "$mode mode, LLVM $package_version" >"$destination/$marker"
  rm -f "$destination/lib/$tflite_name"
  cp -RP --remove-destination "$stage/bin" "$stage/lib" "$destination"
  say "Built $destination/bin/clang and clang++ in $mode mode ($SECONDS s)"
}

case "${1:-} $#" in
  "development 2" | "release 3") ;;
  "-h 1" | "--help 1") usage && exit ;;
  *) usage >&2 && exit 2 ;;
esac
[[ -n $2 && $2 != -* ]] || { usage >&2 && exit 2; }
mode=$1
destination=$(realpath -m -- "$2")
policy=${3:-}

check_platform
check_destination
[[ $mode == development ]] || check_policy
need_packages {clang,lld,llvm}-$major {llvm,libclang,libpolly}-$major-dev \
  libxml2-dev libz3-dev libzstd-dev zlib1g-dev xz-utils:xz
need_python train

package_version=$(dpkg-query -W -f '${source:Version}' "llvm-$major-dev")
store=$cache/llvm-${package_version#*:}
sources=$store/sources
# Debian builds with NDEBUG, which changes class layouts, but llvm-config does not say so.
read -ra cxxflags <<<"-O2 -fPIC -DNDEBUG $("$llvm/bin/llvm-config" --cxxflags)"
objects=()
# libc++abi installs a cxxabi.h beside LLVM's headers, which would hide that of libstdc++.
mkdir -p "$store/headers"
ln -sft "$store/headers" "$llvm"/include/{llvm,llvm-c,clang,clang-c}
cxxflags=("${cxxflags[@]/#"-I$llvm/include"/"-I$store/headers"}")
# Not under /tmp, which may forbid running the programs that are tested here.
work=$(mktemp -d "$cache/build.XXXXXX")
trap 'rm -rf "$work"' EXIT
stage=$work/stage
mkdir -p "$stage/bin" "$stage/lib"

# The steps that can refuse their input come before the slow ones.
if [[ $mode == release ]]; then
  say "Checking and compiling $policy"
  python "$support/model.py" release "$llvm/bin/clang++" "$work" "$policy"
else
  find_tflite
  say "Making a test policy"
  # The TFLite converter prints statistics that no setting turns off.
  python "$support/model.py" development "$llvm/bin/clang++" "$work" &>"$work/model.log" ||
    fail "could not make the test policy" "$(<"$work/model.log")"
fi
with_lock clang fill_once "$sources" fetch_sources
add_driver
"add_${mode}_mode"
link_clang
test_clang
install_clang
