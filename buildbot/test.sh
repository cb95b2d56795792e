#!/usr/bin/env bash
# Installs what the tests need, then runs them. Arguments go to pytest, which runs in the checkout.
set -euo pipefail
# shellcheck source-path=SCRIPTDIR source=setup.sh
source "$(dirname -- "${BASH_SOURCE[0]}")/setup.sh"

need_basics dev
# The oldest and the newest supported LLVM, and the build tools whose output the tests read.
need_packages clang-19:clang-19 lld-19:ld.lld-19 llvm-19:llvm-size-19 clang-22:clang-22 \
  bear:bear ccache:ccache meson:meson make:make gcc:gcc binutils:ar \
  autoconf:autoconf automake:automake libtool:libtoolize generate-ninja:gn
need_light_install
cd "$checkout"
exec python -m pytest -n 2 --dist=worksteal "$@"
