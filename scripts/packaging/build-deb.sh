#!/usr/bin/env bash
# Builds a Debian package of what `make install` installs:  build-deb.sh OUTPUT_FOLDER
# Needs Debian's dpkg-dev. DEB_MAINTAINER sets the package's maintainer.
set -euo pipefail
umask 022

here=$(cd "$(dirname "$0")" && pwd)
mkdir -p "$1"
output=$(cd "$1" && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
stage=$work/debian/aecast

make --no-print-directory --silent -C "$here/../.." install PREFIX=/usr DESTDIR="$stage"
strip "$stage"/usr/bin/*
gzip -9n "$stage"/usr/share/man/man1/*
version=$("$stage/usr/bin/aecast-server" --version | sed 's/.* v=\([^ ]*\).*/\1/')
# dpkg-shlibdeps insists on running in a source package.
echo "Source: aecast" >"$work/debian/control"
mkdir "$stage/DEBIAN"
libraries=$(cd "$work" && dpkg-shlibdeps -O "$stage"/usr/bin/*)
if [[ $libraries != *libssl* ]]; then
    echo "build-deb: the server holds its own copy of OpenSSL, which security updates would not reach." >&2
    echo "Install libssl-dev and pkg-config, run 'cargo clean', and try again." >&2
    exit 1
fi

install -m 755 "$here/postinst" "$here/prerm" "$stage/DEBIAN"
echo /etc/aecast/aecast.conf >"$stage/DEBIAN/conffiles"
cat >"$stage/DEBIAN/control" <<CONTROL
Package: aecast
Version: $version
Architecture: $(dpkg --print-architecture)
Maintainer: ${DEB_MAINTAINER:-The aecast project <root@localhost>}
Installed-Size: $(du -sk "$stage" | cut -f1)
Depends: adduser, ${libraries#shlibs:Depends=}
Suggests: redis-tools
Section: net
Priority: optional
Description: Redis-compatible pub/sub server
 Serves Redis's publish and subscribe commands to unchanged Redis clients, from
 a single-threaded event loop. It has no keyspace. Includes aecast-benchmark.
CONTROL
dpkg-deb --root-owner-group --build "$stage" "$output"
