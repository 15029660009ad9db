#!/usr/bin/env bash
# Installs aecast in each documented way, into a temporary folder, and has each server carry a message:
#   check-install.sh [git] [crates] [make] [deb]
# `git` and `crates` see only what is committed. `make` needs systemd-analyze, and `deb` needs dpkg-dev.
set -euo pipefail

root=$(cd "$(dirname "$0")/../.." && pwd)
work=$(mktemp -d)
server=
trap '[[ -z $server ]] || kill "$server"; rm -rf "$work"' EXIT

# carries_a_message BIN_FOLDER [CONFIG]: the benchmark fails unless every message arrives.
carries_a_message() {
    local port
    port=$(python3 -B -c "import sys; sys.path[0] = sys.argv[1]; from common import servers; print(servers.free_port())" "$root/scripts")
    (cd "$work" && exec "$1/aecast-server" "${@:2}" --bind 127.0.0.1 --port "$port" >"$work/log") &
    server=$!
    for _ in {1..100}; do
        grep -qs "Ready to accept" "$work/log" && break
        sleep 0.1
    done
    (cd "$work" && "$1/aecast-benchmark" -p "$port" -c 1 -n 100 >/dev/null)
    kill "$server"
    wait "$server"
    server=
    rm "$work/log"
}

# Unoptimized and in a shared folder, because this checks what is in the sources and not how fast they are.
cargo_install() {
    (cd "$work" && cargo install --quiet --debug --target-dir "$work/target" "$@")
}

check_git() {
    cargo_install --locked --git "file://$root" aecast --root "$work/git"
    carries_a_message "$work/git/bin"
}

check_crates() {
    git clone --quiet "$root" "$work/clone"
    (cd "$work/clone" && cargo package --quiet --workspace --locked --no-verify --target-dir "$work/target")
    mkdir "$work/crates"
    for crate in "$work"/target/package/*.crate; do
        tar -xzf "$crate" -C "$work/crates"
    done
    local ae=("$work"/crates/aecast-ae-*) aecast=("$work"/crates/aecast-[0-9]*)
    # The patch stands in for the registry. Only that one entry of the packaged lock file changes.
    local patch=(--config "patch.crates-io.aecast-ae.path='${ae[0]}'")
    (cd "${aecast[0]}" && cargo build --quiet --bins --target-dir "$work/target" "${patch[@]}")
    carries_a_message "$work/target/debug"
}

check_make() {
    local prefix=$work/prefix
    make --silent -C "$root" install PREFIX="$prefix"
    # Some findings are only warnings, so anything printed is a failure.
    systemd-analyze verify "$prefix/lib/systemd/system/aecast.service" 2>&1 | tee "$work/findings"
    [[ ! -s $work/findings ]]
    carries_a_message "$prefix/bin" "$prefix/etc/aecast/aecast.conf"

    make --silent -C "$root" install PREFIX="$prefix" DESTDIR="$work/staged"
    diff -r "$prefix" "$work/staged$prefix"
    echo "# edited" >>"$prefix/etc/aecast/aecast.conf"
    make --silent -C "$root" install uninstall PREFIX="$prefix"
    [[ $(find "$prefix" -type f) == "$prefix/etc/aecast/aecast.conf" ]]
    grep -qx "# edited" "$prefix/etc/aecast/aecast.conf"
}

check_deb() {
    "$root/scripts/packaging/build-deb.sh" "$work/deb" >/dev/null
    dpkg-deb -x "$work"/deb/aecast_*.deb "$work/deb/root"
    grep -q "^ExecStart=/usr/bin/aecast-server /etc/aecast/aecast.conf" "$work/deb/root/usr/lib/systemd/system/aecast.service"
    zgrep -q 'maxclients' "$work/deb/root/usr/share/man/man1/aecast-server.1.gz"
    zgrep -q 'subscribers' "$work/deb/root/usr/share/man/man1/aecast-benchmark.1.gz"
    carries_a_message "$work/deb/root/usr/bin" "$work/deb/root/etc/aecast/aecast.conf"
}

(($# > 0)) || set -- git crates make deb
for way; do
    "check_$way"
    echo "check-install: $way works"
done
