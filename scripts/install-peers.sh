#!/usr/bin/env bash
# Installs the servers that aecast is compared with, without root and without starting a service:
# Redis and Valkey from conda-forge, and Debian's nats-server. What is already there is kept.
set -euo pipefail

peers=${AECAST_PEERS:-$HOME/.cache/aecast/peers}

# need PROGRAM ADVICE
need() {
    command -v "$1" >/dev/null && return
    echo "install-peers: $1 is not on PATH. $2" >&2
    exit 1
}

# from_conda_forge PEER VERSION
from_conda_forge() {
    local server=$peers/$1/bin/$1-server
    [[ -x $server && $("$server" --version) == *"v=$2 "* ]] && return
    need micromamba "Install it (see mamba.readthedocs.io), or put $1-server on PATH yourself."
    micromamba create --yes --quiet --prefix "$peers/$1" --override-channels --channel conda-forge "$1-server=$2"
}

nats_from_debian() {
    [[ -x $peers/nats/bin/nats-server ]] && return
    need apt-get "Put nats-server on PATH yourself (see nats.io)."
    download=$(mktemp -d)
    trap 'rm -rf "$download"' EXIT
    (cd "$download" && apt-get download -qq -o APT::Sandbox::User="$(id -un)" nats-server) || {
        echo "install-peers: cannot download nats-server. Run 'apt-get update' first." >&2
        exit 1
    }
    dpkg-deb -x "$download"/nats-server_*.deb "$download"
    install -D "$download/usr/sbin/nats-server" "$peers/nats/bin/nats-server"
}

mkdir -p "$peers"
from_conda_forge redis 8.8.0
from_conda_forge valkey 9.1.0
nats_from_debian
for peer in redis valkey nats; do
    echo "$peers/$peer/bin/$peer-server"
done
