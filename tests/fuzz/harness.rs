//! Lets libFuzzer drive the check of `src/fuzzing.rs` that FUZZ_TARGET names.

#![no_main]

use std::sync::LazyLock;

static CHECK: LazyLock<aecast::fuzzing::Check> = LazyLock::new(|| {
    let name = std::env::var("FUZZ_TARGET").unwrap_or_default();
    aecast::fuzzing::check_named(&name).expect("FUZZ_TARGET names a target")
});

libfuzzer_sys::fuzz_target!(|input: &[u8]| CHECK(input));
