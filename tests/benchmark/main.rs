//! Runs `aecast-benchmark` against aecast, and against small servers that misbehave in one known
//! way each.

#[path = "../common/mod.rs"]
mod common;
mod endings;
mod endpoints;
mod mock;
mod runs;
mod series;

use std::process::{Command, Output};

use serde_json::Value;

fn command(flags: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_aecast-benchmark"));
    command.args(flags.split_whitespace());
    command
}

fn benchmark(port: u16, flags: &str) -> Output {
    command(&format!("-p {port} {flags}")).output().unwrap()
}

#[track_caller]
fn report(port: u16, flags: &str, status: i32) -> Value {
    report_of(&format!("-p {port} {flags}"), status)
}

/// For flags that say where the server is.
#[track_caller]
fn report_of(flags: &str, status: i32) -> Value {
    let output = command(&format!("{flags} --json")).output().unwrap();
    let errors = String::from_utf8_lossy(&output.stderr);
    assert_eq!(output.status.code(), Some(status), "{flags}: {errors}");
    assert_eq!(errors.is_empty(), status == 0, "{flags}: {errors}");
    serde_json::from_slice(&output.stdout).unwrap()
}

#[track_caller]
fn assert_fails_with(port: u16, flags: &str, expected: &str) {
    assert_refused(&format!("-p {port} {flags}"), expected);
}

/// Nothing is measured, and one line says why.
#[track_caller]
fn assert_refused(flags: &str, expected: &str) {
    let output = command(flags).output().unwrap();
    let errors = String::from_utf8_lossy(&output.stderr);
    assert!(errors.contains(expected), "{flags}: {errors}");
    assert_eq!(output.status.code(), Some(1), "{errors}");
    assert_eq!(errors.lines().count(), 1, "{errors}");
    assert!(output.stdout.is_empty(), "{flags}");
}
