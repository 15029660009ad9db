#!/usr/bin/env bash
# Checks other platforms from x86-64 Linux:
#
#   platforms.sh macos                        type-checks the library and both programs for Apple silicon
#   platforms.sh arm64 [cargo test arguments] builds for ARM64 Linux, and runs the tests under qemu-user
#
# Both need Debian's libssl-dev, and arm64 also gcc-aarch64-linux-gnu, libc6-dev-arm64-cross and qemu-user.
set -euo pipefail

cd "$(dirname "$0")/.."
toolchain=${AECAST_PEERS:-$HOME/.cache/aecast/peers}/cross-rust

# Uses the usual Rust if it has the target's standard library (rustup target add), and else conda-forge's.
use_target() {
    [[ -d $(rustc --print target-libdir --target "$1") ]] && return
    [[ -d $toolchain/lib/rustlib/$1 ]] ||
        micromamba create --yes --quiet --prefix "$toolchain" --override-channels --channel conda-forge \
            rust=1.94.0 rust-std-aarch64-apple-darwin rust-std-aarch64-unknown-linux-gnu
    export RUSTC=$toolchain/bin/rustc RUSTDOC=$toolchain/bin/rustdoc
    # The two compilers would overwrite each other's build scripts.
    export CARGO_TARGET_DIR=${CARGO_TARGET_DIR:-target}/cross
}

check_macos() {
    use_target aarch64-apple-darwin
    # Nothing is linked, and openssl-sys only reads the version from the headers. This machine's will do.
    export OPENSSL_NO_VENDOR=1 OPENSSL_STATIC=1 OPENSSL_DIR=/usr
    export CRATE_CC_NO_DEFAULTS=1 CC_aarch64_apple_darwin=cc
    # That compiler cannot assemble ring's ARM code. Settings for the library that it links make Cargo skip the step.
    cargo check --workspace --locked --target aarch64-apple-darwin \
        --config 'target.aarch64-apple-darwin.ring_core_0_17_14_.built="no"'
}

check_arm64() {
    local target=aarch64-unknown-linux-gnu
    use_target $target
    export CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER=aarch64-linux-gnu-gcc
    export QEMU_LD_PREFIX=/usr/aarch64-linux-gnu
    cargo test --workspace --locked --target $target --no-run
    with_qemu cargo test --workspace --locked --target $target --no-fail-fast "$@"
}

# The tests start the server, so the kernel itself has to hand ARM64 programs to qemu. Debian's
# qemu-user-binfmt arranges that. Without it, a namespace gets a rule of its own (Linux 6.7 or later).
with_qemu() {
    local rules=/proc/sys/fs/binfmt_misc
    [[ -e $rules/qemu-aarch64 ]] && exec "$@"
    # An ELF file has its machine's number at byte 18.
    local rule
    rule=":qemu-aarch64:M:18:\\xb7\\x00::$(command -v qemu-aarch64):"
    # shellcheck disable=SC2016 # The inner shell expands these.
    unshare --map-root-user --mount bash -c \
        'mount -t binfmt_misc none "$0" && echo -E "$1" >"$0/register" && exec "${@:2}"' "$rules" "$rule" "$@"
}

"check_${1:?give macos or arm64}" "${@:2}"
