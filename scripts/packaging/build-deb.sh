#!/usr/bin/env bash
# Builds a Debian package of what `make install` installs:  build-deb.sh OUTPUT_FOLDER
# DEB_MAINTAINER sets the package's maintainer. PGO=no takes the plain build even where `make pgo` would work.
set -euo pipefail
umask 022

missing=()
command -v dpkg-shlibdeps >/dev/null || missing+=(dpkg-dev)
# Without these two the server would hold its own copy of OpenSSL, which security updates do not reach.
command -v pkg-config >/dev/null || missing+=(pkg-config)
pkg-config --atleast-version 3.0 openssl 2>/dev/null || missing+=(libssl-dev)
if ((${#missing[@]} > 0)); then
    echo "build-deb: first run 'apt install ${missing[*]}'" >&2
    exit 1
fi

maintainer=${DEB_MAINTAINER:-The aecast project <root@localhost>}
here=$(cd "$(dirname "$0")" && pwd)
mkdir -p "$1"
output=$(cd "$1" && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
stage=$work/debian/aecast

make --no-print-directory --silent -C "$here/../.." install PGO="${PGO:-auto}" PREFIX=/usr DESTDIR="$stage"
strip --remove-section .comment --remove-section .note "$stage"/usr/bin/*
gzip -9n "$stage"/usr/share/man/man1/*
version=$("$stage/usr/bin/aecast-server" --version | sed 's/.* v=\([^ ]*\).*/\1/')
docs=$stage/usr/share/doc/aecast
gzip -9n >"$docs/changelog.gz" <<CHANGELOG
aecast ($version) unstable; urgency=medium

  * CHANGELOG.md lists what to do when you upgrade.

 -- $maintainer  $(date --rfc-email --date "@${SOURCE_DATE_EPOCH:-$(date +%s)}")
CHANGELOG
# dpkg-shlibdeps insists on running in a source package.
echo "Source: aecast" >"$work/debian/control"
mkdir "$stage/DEBIAN"
libraries=$(cd "$work" && dpkg-shlibdeps -O "$stage"/usr/bin/*)
if [[ $libraries != *libssl* ]]; then
    echo "build-deb: the server holds its own copy of OpenSSL, which security updates would not reach." >&2
    echo "It was built before libssl-dev was installed. Run 'cargo clean', and try again." >&2
    exit 1
fi

install -m 755 "$here"/{postinst,prerm,postrm} "$stage/DEBIAN"
(cd "$stage" && find usr -type f -print0 | sort -z | xargs -0 md5sum) >"$stage/DEBIAN/md5sums"
echo /etc/aecast/aecast.conf >"$stage/DEBIAN/conffiles"
cat >"$stage/DEBIAN/control" <<CONTROL
Package: aecast
Version: $version
Architecture: $(dpkg --print-architecture)
Maintainer: $maintainer
Installed-Size: $(du -sk "$stage" | cut -f1)
Depends: adduser, init-system-helpers (>= 1.52), ${libraries#shlibs:Depends=}
Suggests: redis-tools
Section: net
Priority: optional
Description: Redis-compatible pub/sub server
 Serves Redis's publish and subscribe commands to unchanged Redis clients, from
 a single-threaded event loop. It has no keyspace. Includes aecast-benchmark.
CONTROL
dpkg-deb --root-owner-group --build "$stage" "$output"
