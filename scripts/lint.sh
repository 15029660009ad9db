#!/usr/bin/env bash
# Checks the shell and Python scripts. The first run installs pinned linters beside the peers.
set -euo pipefail

cd "$(dirname "$0")/.."
linters=${AECAST_PEERS:-$HOME/.cache/aecast/peers}/linters
pins="ruff==0.17.8 mypy==2.5.0"

if ! grep -qsxF "$pins" "$linters/installed"; then
    python3 -m venv --clear "$linters"
    xargs "$linters/bin/pip" install --quiet --disable-pip-version-check <<<"$pins"
    echo "$pins" >"$linters/installed"
fi
PATH=$PATH:$linters/shellcheck/bin
if ! command -v shellcheck >/dev/null; then
    echo "lint: shellcheck is not on PATH, so micromamba will install it" >&2
    micromamba create --yes --quiet --prefix "$linters/shellcheck" --override-channels --channel conda-forge shellcheck
fi

shellcheck .ci/run scripts/*.sh scripts/packaging/{*.sh,postinst,prerm,postrm,container/*}
"$linters/bin/ruff" check --config scripts/ruff.toml scripts tests
"$linters/bin/ruff" format --check --config scripts/ruff.toml scripts tests
"$linters/bin/mypy" --strict scripts
