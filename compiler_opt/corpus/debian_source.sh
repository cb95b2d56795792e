#!/usr/bin/env bash
# Downloads Debian source packages into DIR, without unpacking them.
#
# apt serves sources only from deb-src entries, which few machines have. So this gives apt a
# private copy of the machine's own entries, turned into deb-src, and a private state directory.
# Mirrors, proxies and signing keys stay the machine's, and nothing needs root.
set -euo pipefail

fail() {
  printf 'error: %s\n' "$1" >&2
  shift
  (($# == 0)) || printf '  %s\n' "$@" >&2
  exit 1
}

# Prints the files that hold the machine's apt entries.
source_files() {
  # shellcheck disable=SC2016  # $(SOURCESENTRY) is apt's placeholder.
  apt-get indextargets --no-release-info --format '$(SOURCESENTRY)' | sed 's/:[0-9]*$//' | sort -u
}

write_private_configuration() {
  local file count=0
  mkdir -p "$state/sources" "$state/lists/partial" "$state/cache"
  while read -r file; do
    count=$((count + 1))
    sed -E -e 's/^[[:space:]]*deb([[:space:]])/deb-src\1/' -e 's/^Types:.*/Types: deb-src/I' \
      "$file" >"$state/sources/$count.${file##*.}"
  done < <(source_files)
  ((count > 0)) || fail "apt has no package sources on this machine" \
    "Add your distribution's archive under /etc/apt/sources.list.d."
  # The machine's update hooks act on its own caches, so they must not run for ours.
  cat >"$state/apt.conf" <<END
Dir::Etc::SourceList "/dev/null";
Dir::Etc::SourceParts "$state/sources";
Dir::State::Lists "$state/lists";
Dir::Cache "$state/cache";
Acquire::Languages "none";
#clear APT::Update::Pre-Invoke;
#clear APT::Update::Post-Invoke;
#clear APT::Update::Post-Invoke-Success;
END
}

private_apt() {
  apt-get -c "$state/apt.conf" -q "$@"
}

if (($# < 2)); then
  echo "usage: ${0##*/} DIR PACKAGE[=VERSION]..." >&2
  exit 2
fi
directory=$1
shift
command -v apt-get >/dev/null || fail "cannot download the source of $*: apt-get is not installed" \
  "Run this on Debian or a derivative, for example in a debian:12 container."
mkdir -p -- "$directory"
[[ -w $directory ]] || fail "cannot write to $directory" "Choose a directory of your own."

state=$(mktemp -d)
trap 'rm -rf "$state"' EXIT
# Under root, apt downloads as an unprivileged user who must be able to reach the lists.
chmod 755 "$state"
write_private_configuration

# Third-party archives often publish no sources. That matters only if a package is then missing.
private_apt update >"$state/update.log" 2>&1 || true
cd -- "$directory"
if ! private_apt source --download-only --only-source -- "$@" >"$state/source.log" 2>&1; then
  mapfile -t causes < <(grep -hE '^(E|Err):' "$state/source.log" "$state/update.log")
  fail "apt could not download the source of $*" "${causes[@]}" \
    "Check the source package's name and version (apt-cache show PACKAGE), and the network."
fi
