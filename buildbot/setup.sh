#!/usr/bin/env bash
# Installs what this checkout needs, and only what is missing.
#
# Run it to get the common tools and the Python environment, or source it and ask for more:
#
#   need_basics [EXTRA]    LLVM, CMake, Ninja, dpkg-dev and the Python environment
#   need_packages SPEC...  Debian packages; PACKAGE:COMMAND is also met by COMMAND on PATH
#   need_llvm              clang, lld and llvm; sets llvm_version and llvm_bin
#   need_python [EXTRA]    activates an environment with the project and a pyproject.toml extra
#   say TEXT, fail ERROR [ADVICE...]
#
# Sourcing installs nothing. It sets checkout and cache, and expects `set -euo pipefail`.

checkout=$(cd -- "$(dirname -- "${BASH_SOURCE[0]}")/.." && pwd -P)
cache=$(realpath -m -- "${XDG_CACHE_HOME:-$HOME/.cache}/compiler-opt")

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

# Succeeds if the active environment has the project and all that it and EXTRA require.
_active_environment_has() {
  "$VIRTUAL_ENV/bin/python" -I - "$1" &>/dev/null <<'END'
import re, sys
from importlib import metadata

for requirement in metadata.requires("compiler-opt"):
    extra = re.search(r"extra == .([\w-]+)", requirement)
    if not extra or extra[1] == sys.argv[1]:
        metadata.version(re.match(r"[\w.-]+", requirement)[0])
END
}

_update_own_environment() {
  local extra=$1 venv=$checkout/.venv wanted
  local stamp=$venv/.installed${extra:+-$extra}
  # An environment holds absolute paths, so it does not survive a move of the checkout.
  if ! "$venv/bin/python" -c '' &>/dev/null ||
    [[ -f $venv/.checkout && $(<"$venv/.checkout") != "$checkout" ]]; then
    say "Creating $venv"
    run_uv venv --quiet --clear --no-project --python '>=3.10,<3.12' "$venv" ||
      fail "could not create $venv with Python 3.10 or 3.11" \
        "TensorFlow 2.15 and tf-agents need one of those. Install it and put it on PATH."
  fi
  wanted=$(sha256sum <"$checkout/pyproject.toml")
  [[ -f $stamp && $(<"$stamp") == "$wanted" ]] && return
  say "Installing the Python packages of pyproject.toml${extra:+ and its $extra extra} in $venv"
  run_uv pip install --quiet --compile-bytecode --python "$venv" \
    --editable "$checkout${extra:+[$extra]}" ||
    fail "could not install the Python packages" "Fix what uv reports above, then run this again."
  echo "$checkout" >"$venv/.checkout"
  echo "$wanted" | tee "$venv/.installed" >"$stamp"
}

need_python() {
  local extra=${1:-}
  if [[ -z ${VIRTUAL_ENV:-} || $VIRTUAL_ENV -ef $checkout/.venv ]] ||
    ! _active_environment_has ""; then
    with_lock python _update_own_environment "$extra"
    export VIRTUAL_ENV=$checkout/.venv
    # Where Python may not cache bytecode, the launcher would compile itself for every file.
    "$VIRTUAL_ENV/bin/python" -m compileall -qq "$checkout/compiler_opt" || true
  elif [[ -n $extra ]] && ! _active_environment_has "$extra"; then
    say "Installing the $extra extra in $VIRTUAL_ENV"
    run_uv pip install --quiet --python "$VIRTUAL_ENV" --extra "$extra" \
      --requirements "$checkout/pyproject.toml" ||
      fail "could not install the $extra extra" "Fix what uv reports above, then run this again."
  fi
  export PATH=$VIRTUAL_ENV/bin:$PATH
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
