#!/usr/bin/env bash
# Installs what the demo needs, then runs it. Arguments go to `compiler-opt demo`.
set -euo pipefail
# shellcheck source-path=SCRIPTDIR source=setup.sh
source "$(dirname -- "${BASH_SOURCE[0]}")/setup.sh"

need_basics
exec compiler-opt demo "$@"
