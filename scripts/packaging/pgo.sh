#!/usr/bin/env bash
# Builds aecast-server with profile-guided optimization:
#
#   pgo.sh TARGET_FOLDER   makes TARGET_FOLDER/pgo/aecast-server, given TARGET_FOLDER/release/aecast-benchmark
#   pgo.sh --has-tools     succeeds if this machine can
#
# A first build counts what it runs under the benchmark's workloads. The compiler lays out the second by those counts.
set -euo pipefail

root=$(cd "$(dirname "$0")/../.." && pwd)
platform=$(rustc --print host-tuple)
llvm=$(rustc --version --verbose | sed -n 's/^LLVM version: \([0-9]*\).*/\1/p')

# The counts' format changes from one version of LLVM to the next, so only the compiler's own will do.
find_profdata() {
    local tool
    for tool in "$(rustc --print sysroot)/lib/rustlib/$platform/bin/llvm-profdata" "llvm-profdata-$llvm" llvm-profdata; do
        if [[ $("$tool" merge --version 2>/dev/null) == *"version $llvm."* ]]; then
            echo "$tool"
            return
        fi
    done
    return 1
}

has_tools() {
    { find_profdata && hash taskset openssl && python3 -c 'import sys; sys.exit(sys.version_info < (3, 11))'; } &>/dev/null
}

if [[ $1 == --has-tools ]]; then
    has_tools
    exit
elif ! has_tools; then
    echo "pgo: needs Python 3.11, taskset, openssl, and the llvm-profdata of LLVM $llvm." >&2
    echo "With rustup, 'rustup component add llvm-tools' installs the last." >&2
    exit 1
fi

target=$(realpath "$1")
work=$target/pgo
cd "$root"

# build FOLDER: naming the platform keeps RUSTFLAGS out of build scripts.
build() {
    cargo build --release --locked --bin aecast-server --no-default-features --features bundled-openssl \
        --target "$platform" --target-dir "$work/build"
    install -D "$work/build/$platform/release/aecast-server" "$1/aecast-server"
}

rm -rf "$work/counts"
RUSTFLAGS="${RUSTFLAGS-} -Cprofile-generate=$work/counts" build "$work/training"
cp "$target/release/aecast-benchmark" "$work/training"
AECAST_SERVER=$work/training/aecast-server python3 -B -m scripts.bench.training
"$(find_profdata)" merge --output "$work/counts.profdata" "$work/counts"
RUSTFLAGS="${RUSTFLAGS-} -Cprofile-use=$work/counts.profdata" build "$work"
