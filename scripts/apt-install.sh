#!/usr/bin/env bash
# Installs those of the named Debian packages that are missing.
set -euo pipefail

if ! command -v apt-get >/dev/null; then
  echo "There is no apt here, so the equivalents of these Debian packages must be installed already: $*"
  exit 0
fi

# Targets run side by side, and a second apt would fail on the lock of the first.
exec 9<"$0"
flock 9

missing=()
for package in "$@"; do
  [[ $(dpkg-query --show --showformat='${Status}' "$package" 2>/dev/null) == *'ok installed'* ]] ||
    missing+=("$package")
done
((${#missing[@]})) || exit 0

as_root=()
if ((EUID != 0)); then
  if ! command -v sudo >/dev/null; then
    echo "There is no sudo here. As root, run: apt-get install ${missing[*]}" >&2
    exit 1
  fi
  as_root=(sudo)
fi

echo "Installing ${missing[*]}"
# One broken third-party source fails the update, although the lists that matter did arrive.
"${as_root[@]}" apt-get update -qq || echo "apt-get update failed; trying with the lists that there are" >&2
"${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends "${missing[@]}"
