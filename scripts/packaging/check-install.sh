#!/usr/bin/env bash
# Installs aecast in each documented way, into a temporary folder, and has each server carry a message:
#   check-install.sh [git] [crates] [make] [deb] [image]
# `git` and `crates` see only what is committed, and `crates` needs what compat.sh needs. `make` needs
# systemd-analyze, `deb` needs dpkg-dev and lintian, and `image` needs busybox and user namespaces, but no engine.
set -euo pipefail

root=$(cd "$(dirname "$0")/../.." && pwd)
work=$(mktemp -d)
server=
trap '[[ -z $server ]] || kill "$server"; rm -rf "$work"' EXIT

free_port() {
    (cd "$root" && python3 -B -c "from scripts.common import servers; print(servers.free_port())")
}

# Waits for the server that was just put in the background.
await_server() {
    server=$!
    for _ in {1..100}; do
        grep -qs "Ready to accept" "$work/log" && break
        sleep 0.1
    done
}

stop_server() {
    kill "$server"
    wait "$server"
    server=
    rm "$work/log"
}

# carries_a_message BIN_FOLDER [CONFIG]: the benchmark fails unless every message arrives.
carries_a_message() {
    local port
    port=$(free_port)
    (cd "$work" && exec "$1/aecast-server" "${@:2}" --bind 127.0.0.1 --port "$port" >"$work/log") &
    await_server
    (cd "$work" && "$1/aecast-benchmark" -p "$port" -c 1 -n 100 >/dev/null)
    stop_server
}

# Unoptimized and in a shared folder, because this checks what is in the sources and not how fast they are.
cargo_install() {
    (cd "$work" && cargo install --quiet --debug --target-dir "$work/target" "$@")
}

check_git() {
    cargo_install --locked --git "file://$root" --root "$work/git"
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
    # A packaged crate has no [patch], and so gets the newest OpenSSL. That must admit the same peers.
    (cd "${aecast[0]}" && cargo test --quiet --lib --target-dir "$work/target" "${patch[@]}" tls::)
    AECAST_SERVER=$work/target/debug/aecast-server "$root/scripts/compat.sh" --quiet "$root"/tests/compat/test_tls_{verdicts,upstream}.py
}

check_make() {
    local prefix=$work/prefix
    make --silent -C "$root" install PREFIX="$prefix"
    # Some findings are only warnings, so anything printed is a failure.
    systemd-analyze verify "$prefix"/lib/systemd/system/aecast{,-relay@9121}.service 2>&1 | tee "$work/findings"
    [[ ! -s $work/findings ]]
    grep -q "relay.conf --reuse-port yes --metrics-port %i" "$prefix/lib/systemd/system/aecast-relay@.service"
    carries_a_message "$prefix/bin" "$prefix/etc/aecast/aecast.conf"

    make --silent -C "$root" install PREFIX="$prefix" DESTDIR="$work/staged"
    diff -r "$prefix" "$work/staged$prefix"
    echo "# edited" >>"$prefix/etc/aecast/aecast.conf"
    make --silent -C "$root" install uninstall PREFIX="$prefix"
    [[ $(find "$prefix" -type f) == "$prefix/etc/aecast/aecast.conf" ]]
    grep -qx "# edited" "$prefix/etc/aecast/aecast.conf"
}

check_deb() {
    PGO=no "$root/scripts/packaging/build-deb.sh" "$work/deb" >/dev/null
    # The licence and the maintainer are for the project's owner to choose.
    local for_the_owner=no-copyright-file,bogus-mail-host,bogus-mail-host-in-debian-changelog,root-in-contact
    lintian --allow-root --fail-on error,warning --suppress-tags "$for_the_owner" "$work"/deb/aecast_*.deb
    dpkg-deb -x "$work"/deb/aecast_*.deb "$work/deb/root"
    grep -q "^ExecStart=/usr/bin/aecast-server /etc/aecast/aecast.conf" "$work/deb/root/usr/lib/systemd/system/aecast.service"
    zgrep -q 'maxclients' "$work/deb/root/usr/share/man/man1/aecast-server.1.gz"
    zgrep -q 'subscribers' "$work/deb/root/usr/share/man/man1/aecast-benchmark.1.gz"
    carries_a_message "$work/deb/root/usr/bin" "$work/deb/root/etc/aecast/aecast.conf"
}

# launched_as PROTECTED_MODE COMMAND...: runs COMMAND in the image's files, with no environment. It adds an address.
launched_as() {
    local port reply
    port=$(free_port)
    unshare --map-root-user --root "$work/image" /bin/env -i PATH=/usr/local/bin:/bin "${@:2}" \
        --bind 127.0.0.1 --port "$port" >"$work/log" &
    await_server
    exec 3<>"/dev/tcp/127.0.0.1/$port"
    printf 'CONFIG GET protected-mode\r\nQUIT\r\n' >&3
    reply=$(cat <&3)
    stop_server
    [[ $reply == *$'\n'"$1"$'\r\n+OK'* ]]
}

check_image() {
    local setting
    setting=$(grep -o 'AECAST_DEFAULT_[A-Z_]*=[a-z]*' "$root/Containerfile")
    (export "${setting?}" && cargo_install --locked --path "$root" --bin aecast-server --root "$work/for-image")
    "$root/scripts/packaging/container/fill-image.sh" "$work/for-image/bin/aecast-server" "$work/image"
    echo "include /plain.conf" >"$work/image/including.conf"
    echo "maxclients 100" >"$work/image/plain.conf"
    echo "protected-mode yes" >"$work/image/protected.conf"
    launched_as no entrypoint
    launched_as no entrypoint /including.conf
    launched_as no aecast-server
    # shellcheck disable=SC2016 # The inner shell expands this.
    launched_as no sh -c 'exec redis-server "$@"' sh
    launched_as yes entrypoint redis-server /protected.conf
    launched_as yes aecast-server --protected-mode yes
}

(($# > 0)) || set -- git crates make deb image
for way; do
    "check_$way"
    echo "check-install: $way works"
done
