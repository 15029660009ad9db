#!/usr/bin/env bash
# Makes the files of the image:  fill-image.sh SERVER FOLDER
# They are the server, a shell, the libraries, the public authorities for rediss:// upstreams, and a user.
set -euo pipefail

here=$(cd "$(dirname "$0")" && pwd)
install -D --strip "$1" "$2/usr/local/bin/aecast-server"
cd "$2"
mkdir -p bin etc tmp usr/lib/ssl
chmod 1777 tmp

install -m 755 "$here/entrypoint" "$here/health-check" usr/local/bin
# For commands that were written for Redis's image.
ln -s aecast-server usr/local/bin/redis-server

cp "$(command -v busybox)" bin
for tool in $(busybox --list | grep -vx busybox); do
    ln -s busybox "bin/$tool"
done

ldd usr/local/bin/aecast-server bin/busybox | grep -oP '\s\K/\S+' | sort -u | xargs cp --parents --target-directory .

cp --parents /etc/ssl/certs/ca-certificates.crt .
ln -s /etc/ssl/certs/ca-certificates.crt usr/lib/ssl/cert.pem

echo "aecast:x:999:999::/data:/bin/false" >etc/passwd
echo "aecast:x:999:" >etc/group
