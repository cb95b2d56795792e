#!/usr/bin/env bash
# Installs what this checkout needs, and only what is missing.
#
# Run it as `setup.sh [EXTRAS]` to get the common tools and the Python environment. EXTRAS are
# those of pyproject.toml, such as `train,cluster`. Or source it and ask for more:
#
#   need_basics [EXTRAS]   LLVM, CMake, Ninja, dpkg-dev and the Python environment
#   need_packages SPEC...  Debian packages; PACKAGE:COMMAND is also met by COMMAND on PATH
#   need_llvm              clang, lld and llvm; sets llvm_version and llvm_bin
#   need_python [EXTRAS]   activates an environment with the project and those extras
#   need_light_install     .venv-light: the wheel, without extras, on the newest supported Python
#   say TEXT, fail ERROR [ADVICE...]
#
# Sourcing installs nothing. It sets checkout and cache, and expects `set -euo pipefail`.

checkout=$(cd -- "$(dirname -- "${BASH_SOURCE[0]}")/.." && pwd -P)
cache=$(realpath -m -- "${XDG_CACHE_HOME:-$HOME/.cache}/compiler-opt")
oldest_python=3.10
newest_python=3.14
# The newest that the train extra installs on.
training_python=3.11

say() {
  printf '==> %s\n' "$*" >&2
}

fail() {
  printf 'error: %s\n' "$1" >&2
  shift
  (($# == 0)) || printf '  %s\n' "$@" >&2
  exit 1
}

has_command() {
  command -v "$1" >/dev/null
}

# Runs a command in a subshell while holding the lock NAME, so that scripts can run side by side.
with_lock() {
  local name=$1
  shift
  mkdir -p "$cache" || fail "cannot create $cache" "Set XDG_CACHE_HOME to a writable directory."
  (
    flock 9
    "$@"
  ) 9>"$cache/$name.lock"
}

# System packages

_apt_as_root() {
  local sudo=()
  ((EUID == 0)) || sudo=(sudo)
  "${sudo[@]}" env DEBIAN_FRONTEND=noninteractive apt-get -qq -o DPkg::Lock::Timeout=300 "$@" >&2
}

_can_be_root() {
  ((EUID == 0)) || has_command sudo
}

_refresh_apt_once() {
  [[ -z ${_apt_refreshed:-} ]] || return 0
  _apt_refreshed=1
  say "Refreshing apt's package lists"
  # One broken third-party archive fails the update but rarely the installation.
  _apt_as_root update || say "Some lists could not be refreshed; going on with the others"
}

_apt_offers() {
  [[ $(LC_ALL=C apt-cache policy "$1") =~ Candidate:\ [0-9] ]]
}

_is_installed() {
  if [[ $1 == *:* ]]; then
    has_command "${1#*:}"
  else
    [[ $(dpkg-query -W -f '${db:Status-Status}' "$1" 2>/dev/null) == installed* ]]
  fi
}

need_packages() {
  local spec package missing=() unavailable=()
  for spec; do
    _is_installed "$spec" || missing+=("${spec%%:*}")
  done
  ((${#missing[@]})) || return 0
  has_command apt-get || fail "missing packages, by their Debian names: ${missing[*]}" \
    "This system has no apt. Install its equivalents, then run this again."
  _can_be_root || fail "missing packages: ${missing[*]}" \
    "There is no sudo here. As root, run: apt-get update && apt-get install ${missing[*]}"
  _refresh_apt_once
  for package in "${missing[@]}"; do
    _apt_offers "$package" || unavailable+=("$package")
  done
  ((${#unavailable[@]} == 0)) || fail "apt does not offer ${unavailable[*]}" \
    "Debian 12 does. Use it, for example in a debian:12 container, or add an archive that does."
  say "Installing ${missing[*]}"
  _apt_as_root install -y --no-install-recommends "${missing[@]}" ||
    fail "apt could not install ${missing[*]}" "Fix what it reports above, then run this again."
}

# LLVM

_newest_offered_llvm() {
  local version
  for version in 22 21 20 19; do
    if _apt_offers "clang-$version"; then
      echo "$version"
      return
    fi
  done
}

# Succeeds if the command is a clang of version 19 or later with its tools beside it.
_use_clang() {
  local tool
  has_command "$1" || return 1
  llvm_version=$("$1" -dumpversion | cut -d. -f1)
  llvm_bin=$(dirname "$(realpath "$(command -v "$1")")")
  # The command may be a wrapper such as ccache, so prefer the place where Debian keeps the tools.
  [[ ! -x /usr/lib/llvm-$llvm_version/bin/clang ]] || llvm_bin=/usr/lib/llvm-$llvm_version/bin
  for tool in clang++ ld.lld llvm-size llvm-objcopy; do
    [[ -x $llvm_bin/$tool ]] || return 1
  done
  ((llvm_version >= 19))
}

need_llvm() {
  local version=
  _use_clang clang-22 && return
  if has_command apt-get; then
    version=$(_newest_offered_llvm)
    [[ -n $version ]] && _use_clang "clang-$version" && return
    if _can_be_root; then
      _refresh_apt_once
      version=$(_newest_offered_llvm)
    fi
  fi
  if [[ -n $version ]]; then
    need_packages "clang-$version" "lld-$version" "llvm-$version"
  fi
  for version in -22 -21 -20 -19 ""; do
    _use_clang "clang$version" && return
  done
  fail "found no clang of version 19 or later with ld.lld, llvm-size and llvm-objcopy beside it" \
    "Debian 12: apt-get install clang-22 lld-22 llvm-22" \
    "Fedora: dnf install clang lld llvm" \
    "Arch: pacman -S clang lld llvm"
}

# Python

_bootstrap_uv() {
  "$cache/uv/bin/uv" --version &>/dev/null && return
  python3 -c 'import ensurepip' &>/dev/null || need_packages python3 python3-venv ca-certificates
  say "Installing uv in $cache/uv"
  python3 -m venv --clear "$cache/uv"
  "$cache/uv/bin/pip" install --quiet --disable-pip-version-check uv >&2 ||
    fail "pip could not install uv" "Check the network, or put uv on PATH yourself."
}

# Runs the user's uv, or else a private one.
run_uv() {
  if uv --version &>/dev/null; then
    uv "$@"
  else
    with_lock uv _bootstrap_uv || exit
    "$cache/uv/bin/uv" "$@"
  fi
}

# Prints what to give uv as --python for a version from OLDEST to NEWEST: an installed Python, else
# one from micromamba if the user has that, else the version for uv to download.
_python_between() {
  local oldest=$1 newest=$2
  local prefix=$cache/python-$newest request=">=$oldest,<3.$((${newest#3.} + 1))"
  run_uv python find --quiet --system --no-project "$request" 2>/dev/null && return
  if [[ ! -f $prefix/.complete ]] && has_command micromamba; then
    say "Installing Python $newest in $prefix"
    rm -rf "$prefix"
    micromamba create --quiet --yes --prefix "$prefix" --override-channels --channel conda-forge \
      "python=$newest" >&2 && touch "$prefix/.complete"
  fi
  if [[ -f $prefix/.complete ]]; then
    echo "$prefix/bin/python"
  else
    say "Downloading Python $newest with uv"
    echo "$newest"
  fi
}

# Makes an empty environment in VENV, with a Python from OLDEST to NEWEST.
_create_environment() {
  local venv=$1 oldest=$2 newest=$3 python
  # This installs uv first if need be, whose messages the search for a Python would hide.
  run_uv --version >/dev/null
  python=$(_python_between "$oldest" "$newest")
  say "Creating $venv"
  run_uv venv --quiet --clear --no-project --python "$python" "$venv" ||
    fail "could not create $venv with Python $newest" \
      "Install python$newest and put it on PATH, then run this again."
  echo "$checkout" >"$venv/.checkout"
}

# An environment holds absolute paths, so it does not survive a move of the checkout.
_is_usable() {
  local venv=$1
  "$venv/bin/python" -c '' &>/dev/null &&
    [[ ! -f $venv/.checkout || $(<"$venv/.checkout") == "$checkout" ]]
}

_includes_training() {
  [[ ,$1, =~ ,(train|dev), ]]
}

# Succeeds if EXTRAS can be installed on the Python of VENV.
_python_suits() {
  local venv=$1 extras=$2
  ! _includes_training "$extras" ||
    "$venv/bin/python" -c "import sys; sys.exit(sys.version_info[1] > ${training_python#3.})"
}

# Succeeds if the active environment has the project and all that it and EXTRAS require.
_active_environment_has() {
  "$VIRTUAL_ENV/bin/python" -I - "$1" &>/dev/null <<'END'
import re, sys
from importlib import metadata

for requirement in metadata.requires("compiler-opt"):
    extra = re.search(r"extra == .([\w-]+)", requirement)
    if not extra or extra[1] in sys.argv[1].split(","):
        metadata.version(re.match(r"[\w.-]+", requirement)[0])
END
}

_update_own_environment() {
  local extras=$1 venv=$checkout/.venv newest=$newest_python wanted
  local stamp=$venv/.installed${extras:+-$extras}
  ! _includes_training "$extras" || newest=$training_python
  if ! _is_usable "$venv"; then
    _create_environment "$venv" "$oldest_python" "$newest"
  elif ! _python_suits "$venv" "$extras"; then
    say "The Python of $venv is too new for TensorFlow and tf-agents"
    _create_environment "$venv" "$oldest_python" "$newest"
  fi
  wanted=$(sha256sum <"$checkout/pyproject.toml")
  # The dev extra includes all the others.
  grep -qsxF "$wanted" "$stamp" "$venv/.installed-dev" && return
  say "Installing compiler-opt${extras:+[$extras]} and the packages that it needs in $venv"
  run_uv pip install --quiet --compile-bytecode --python "$venv" \
    --editable "$checkout${extras:+[$extras]}" ||
    fail "could not install the Python packages" "Fix what uv reports above, then run this again."
  echo "$checkout" >"$venv/.checkout"
  echo "$wanted" | tee "$venv/.installed" >"$stamp"
}

need_python() {
  local extras=${1:-} names
  [[ $extras =~ ^((train|cluster|dev)(,|$))*$ ]] ||
    fail "unknown extras: $extras" "Give train, cluster or dev, or several with commas between."
  if [[ -z ${VIRTUAL_ENV:-} || $VIRTUAL_ENV -ef $checkout/.venv ]] ||
    ! _active_environment_has "" || ! _python_suits "$VIRTUAL_ENV" "$extras"; then
    with_lock python _update_own_environment "$extras"
    export VIRTUAL_ENV=$checkout/.venv
    # Where Python may not cache bytecode, the launcher would compile itself for every file.
    "$VIRTUAL_ENV/bin/python" -m compileall -qq "$checkout/compiler_opt" || true
  elif ! _active_environment_has "$extras"; then
    say "Installing the packages of compiler-opt[$extras] in $VIRTUAL_ENV"
    IFS=, read -ra names <<<"$extras"
    run_uv pip install --quiet --python "$VIRTUAL_ENV" "${names[@]/#/--extra=}" \
      --requirements "$checkout/pyproject.toml" ||
      fail "could not install those packages" "Fix what uv reports above, then run this again."
  fi
  export PATH=$VIRTUAL_ENV/bin:$PATH
}

_update_light_install() {
  local venv=$checkout/.venv-light wheel wanted
  _is_usable "$venv" && [[ $("$venv/bin/python" --version) == "Python $newest_python."* ]] ||
    _create_environment "$venv" "$newest_python" "$newest_python"
  (cd "$checkout" && python -m hatchling build --clean -t wheel -d "$venv/dist" 2>"$venv/log") ||
    fail "could not build the wheel" "$(<"$venv/log")"
  wheel=$(echo "$venv/dist/"*.whl)
  # The same sources give the same wheel, so tests that run side by side install it only once.
  wanted=$(sha256sum <"$wheel")
  grep -qsxF "$wanted" "$venv/.installed" && return
  say "Installing the wheel in $venv"
  run_uv pip install --quiet --compile-bytecode --exact --reinstall-package compiler-opt \
    --python "$venv" "$wheel" ||
    fail "could not install the wheel" "Fix what uv reports above, then run this again."
  echo "$wanted" >"$venv/.installed"
}

# The `python` on PATH builds the wheel, and needs the dev extra for that.
need_light_install() {
  with_lock python _update_light_install
}

need_basics() {
  [[ $(uname -s) == Linux ]] || fail "compiler-opt runs on Linux, and this is $(uname -s)" \
    "Use a debian:12 container."
  need_llvm
  need_packages cmake:cmake ninja-build:ninja xz-utils:xz
  # Source packages come through apt, so other systems have no use for dpkg-source.
  if has_command apt-get; then
    need_packages dpkg-dev:dpkg-source
  fi
  need_python "${1:-}"
}

if [[ ${BASH_SOURCE[0]} == "$0" ]]; then
  set -euo pipefail
  need_basics "$@"
  say "Ready, with clang $llvm_version. Next: source $VIRTUAL_ENV/bin/activate"
fi
