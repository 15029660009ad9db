#!/usr/bin/env bash
# Runs real Redis clients and tools against the server:  scripts/compat.sh [pytest arguments]
#
# The first run installs them beside the peers, without root and without starting a service.
# COMPAT_SERVER=redis runs the same tests against Redis, which proves the tests themselves.
# COMPAT_REDIS_6=PATH adds that Redis 6.0 to the upstreams in the tests of logins and rights.
# COMPAT_NO_SKIPS=1 fails a test that would be skipped.
set -euo pipefail

root=$(cd "$(dirname "$0")/.." && pwd)
tests=$root/tests/compat
clients=$(realpath -m "${AECAST_PEERS:-$HOME/.cache/aecast/peers}/clients")

python_clients() {
    python3 -m venv .
    bin/pip install --quiet --disable-pip-version-check --no-deps --requirement "$tests/requirements.txt"
}

# redis-py's own tests come only with its source.
redis_py_suite() {
    "$clients/python/bin/pip" download --quiet --disable-pip-version-check --no-deps --no-binary redis \
        "$(grep '^redis==' "$tests/requirements.txt")"
    tar --extract --file redis-*.tar.gz --strip-components 1 --wildcards '*/tests' '*/pyproject.toml'
}

kubernetes_tools() {
    python3 -m venv .
    bin/pip install --quiet --disable-pip-version-check --no-deps --requirement "$tests/requirements-kubernetes.txt"
}

node_clients() {
    cp "$tests/node/package.json" "$tests/node/package-lock.json" .
    npm ci --ignore-scripts --no-audit --no-fund --loglevel=error
}

# The Debian release fixes their versions. Naming a revision would break at each security update.
debian_packages() {
    unpack prometheus-redis-exporter redis-server
}

operations_packages() {
    unpack prometheus haproxy liblua5.3-0 libopentracing-c-wrapper0 libopentracing1
}

unpack() {
    apt-get download -qq -o APT::Sandbox::User="$(id -un)" "$@" || {
        echo "compat: cannot download Debian's packages. Run 'apt-get update' first." >&2
        exit 1
    }
    for package in ./*.deb; do
        dpkg-deb -x "$package" .
    done
}

# provide FOLDER INSTALLER PINS: runs INSTALLER in an empty FOLDER, unless it has already done so for these PINS.
provide() {
    local folder=$clients/$1
    cmp -s "$3" "$folder/installed" && return
    echo "compat: installing into $folder"
    rm -rf "$folder"
    mkdir -p "$folder"
    (cd "$folder" && "$2")
    cp "$3" "$folder/installed"
}

"$root/scripts/install-peers.sh" >/dev/null
provide python python_clients "$tests/requirements.txt"
provide redis-py-suite redis_py_suite "$tests/requirements.txt"
provide kubernetes kubernetes_tools "$tests/requirements-kubernetes.txt"
provide node node_clients "$tests/node/package-lock.json"
provide debian debian_packages /etc/debian_version
provide operations operations_packages /etc/debian_version

export COMPAT_CLIENTS=$clients PYTHONDONTWRITEBYTECODE=1
exec "$clients/python/bin/pytest" -c "$tests/pytest.ini" --rootdir . -o testpaths="$tests" "$@"
