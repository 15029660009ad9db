#!/usr/bin/env bash
# Tries an image that the Containerfile made:  check-image.sh [IMAGE]
# ENGINE is podman or docker. The containers share this machine's network, and bind loopback.
set -euo pipefail

root=$(cd "$(dirname "$0")/../.." && pwd)
engine=${ENGINE:-podman}
image=${1:-aecast}
work=$(mktemp -d)
container=
trap '[[ -z $container ]] || "$engine" rm --force "$container" >/dev/null; rm -rf "$work"' EXIT
chmod 755 "$work"

ask() {
    local reply
    exec 3<>"/dev/tcp/127.0.0.1/$port"
    printf '%s\r\nQUIT\r\n' "$1" >&3
    reply=$(cat <&3)
    echo "${reply//$'\r\n'/ }"
}

# serves PROTECTED_MODE [ARGUMENT...]: starts with these, is healthy, is not root, and stops cleanly.
serves() {
    port=$(python3 -B -c "import sys; sys.path[0] = sys.argv[1]; from common import servers; print(servers.free_port())" "$root/scripts")
    container=$("$engine" run --detach --network host --read-only --cap-drop ALL --volume "$work:/conf:ro" \
        "$image" "${@:2}" --bind 127.0.0.1 --port "$port")
    for _ in {1..100}; do
        [[ $("$engine" logs "$container") == *"Ready to accept"* ]] && break
        sleep 0.1
    done
    "$engine" exec "$container" health-check >/dev/null
    [[ $("$engine" exec "$container" id -u) == 999 ]]
    [[ $(ask "CONFIG GET protected-mode") == *" $1 +OK"* ]]
    "$engine" stop "$container" >/dev/null
    [[ $("$engine" inspect --format '{{.State.ExitCode}}' "$container") == 0 ]]
    "$engine" rm "$container" >/dev/null
    container=
    echo "check-image: serves with: ${*:2}"
}

echo "maxclients 100" >"$work/plain.conf"
echo "protected-mode yes" >"$work/protected.conf"
chmod 644 "$work"/*.conf
serves no
serves yes --protected-mode yes
serves no redis-server --save ""
serves no /conf/plain.conf
# shellcheck disable=SC2016 # The inner shell expands this.
serves no sh -c 'exec redis-server "$@"' sh
serves yes aecast-server /conf/protected.conf
[[ $("$engine" run --rm --network none "$image" echo hello) == hello ]]
[[ $("$engine" inspect "$image") == *'"health-check"'* ]]
