#!/usr/bin/env bash
# Runs Python with the packages of requirements.txt, which it installs under target/ on first use.
set -euo pipefail

here=$(CDPATH='' cd -- "$(dirname -- "${BASH_SOURCE[0]}")" && pwd)
venv=${here%/*/*}/target/python
mkdir -p "$venv"
(
  flock 9
  if ! cmp -s "$here/requirements.txt" "$venv/requirements.txt"; then
    python3 -m venv "$venv"
    "$venv/bin/pip" install --quiet --disable-pip-version-check -r "$here/requirements.txt" >&2
    cp "$here/requirements.txt" "$venv/"
  fi
) 9>"$venv/lock"
exec "$venv/bin/python" "$@"
