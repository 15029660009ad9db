#!/usr/bin/env bash
# Fuzzes the parsers with libFuzzer, one after another:  scripts/fuzz.sh [--seconds N] [TARGET...]
#
# The targets are request, glob, config, acl, upstream and tls, for ten minutes each by default. Cargo fetches
# libFuzzer and builds it, which takes a C++ compiler.
# The corpus grows under tests/fuzz/target, so a later run goes on from it.
# To make a failing input a test, copy it into tests/fuzz/seeds/TARGET, which `make test` replays.
set -euo pipefail

cd "$(dirname "$0")/../tests/fuzz"
seconds=600
if [[ ${1-} == --seconds ]]; then
    seconds=${2-}
    shift 2 || shift
fi
(($#)) || set -- request glob config acl upstream tls
for target; do
    if [[ ! $seconds =~ ^[1-9][0-9]*$ || ! -f dictionaries/$target ]]; then
        echo "usage: scripts/fuzz.sh [--seconds N] [request|glob|config|acl|upstream|tls]..." >&2
        exit 2
    fi
done

# Naming the platform keeps the instrumentation out of build scripts, which have no libFuzzer to link with.
platform=$(rustc --print host-tuple)
coverage=-Cllvm-args=-sanitizer-coverage
RUSTFLAGS="--cfg fuzzing -Cpasses=sancov-module $coverage-level=4 $coverage-inline-8bit-counters \
$coverage-pc-table $coverage-trace-compares" cargo build --examples --locked --target "$platform" --target-dir target

for target; do
    echo "fuzz: $target, for $seconds s"
    mkdir -p "target/corpus/$target"
    FUZZ_TARGET=$target "target/$platform/debug/examples/aecast-fuzz" -max_total_time="$seconds" -max_len=2048 -len_control=20 \
        -timeout=10 -dict="dictionaries/$target" -artifact_prefix="$PWD/target/$target-" \
        -print_final_stats=1 "target/corpus/$target" "seeds/$target"
done
