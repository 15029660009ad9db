//! `aecast-benchmark`: measures and verifies pub/sub delivery on any RESP server, or on NATS.
//!
//! One thread plays every publisher and subscriber, so both ends of a message read the same clock. `setup` connects
//! and subscribes, `run` is the measured loop, and `report` prints the outcome. No code is shared with the server,
//! so a mistake in one cannot hide the same mistake in the other.

mod audience;
mod connection;
mod cpu;
mod error;
mod frame;
mod latency;
mod options;
mod plot;
mod protocol;
mod publishers;
mod report;
mod run;
mod schedule;
mod setup;
mod subscribers;
mod verify;
mod workload;

use std::io::{self, Write};
use std::process::ExitCode;

use clap::Parser;

use crate::error::{Context, Result};
use crate::options::Options;

/// Status 1 is for a run that could not be finished, and clap takes 2 for bad usage.
const EXIT_VERIFICATION_FAILED: u8 = 3;

fn main() -> ExitCode {
    benchmark(&Options::parse()).unwrap_or_else(|error| {
        eprintln!("aecast-benchmark: {error}");
        ExitCode::FAILURE
    })
}

fn benchmark(options: &Options) -> Result<ExitCode> {
    let report = run::measure(options)?;
    let text = match (options.json, options.csv) {
        (true, _) => report.json(),
        (_, true) => report.csv(),
        _ => report.text(),
    };
    writeln!(io::stdout(), "{text}").context("cannot print the report")?;
    if !report.faults.is_clean() {
        eprintln!("aecast-benchmark: verification failed: {}", report.faults);
    }
    if let Some(path) = &options.plot {
        plot::write(path, &report).context(format_args!("cannot write {}", path.display()))?;
    }
    Ok(if report.faults.is_clean() {
        ExitCode::SUCCESS
    } else {
        EXIT_VERIFICATION_FAILED.into()
    })
}
