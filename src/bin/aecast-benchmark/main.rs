//! `aecast-benchmark`: measures and verifies pub/sub delivery on any RESP server, or on NATS.
//!
//! One thread plays every publisher and subscriber, so both ends of a message read the same clock. `plan` says what
//! to measure, `series` goes through its rates and servers, `run` is the measured loop, and `report` prints the
//! outcomes. No code is shared with the server, so a mistake in one cannot hide the same mistake in the other.

mod audience;
mod connection;
mod cpu;
mod endpoint;
mod error;
mod frame;
mod interrupt;
mod latency;
mod options;
mod outcome;
mod plan;
mod protocol;
mod publishers;
mod report;
mod run;
mod schedule;
mod search;
mod series;
mod session;
mod setup;
mod stream;
mod subscribers;
mod tls;
mod verify;
mod waiting;
mod workload;

use std::io::{self, Write};
use std::process::ExitCode;

use clap::{CommandFactory, Parser};

use crate::error::{Context, Result};
use crate::options::Options;
use crate::outcome::{Ending, Outcome};
use crate::plan::Plan;
use crate::series::Series;

/// For a run that could not be finished. clap takes 2 for bad usage.
const EXIT_UNFINISHED: u8 = 1;
const EXIT_VERIFICATION_FAILED: u8 = 3;

fn main() -> ExitCode {
    let options = Options::parse();
    let result = if options.man_page {
        print_man_page()
    } else {
        benchmark(&options)
    };
    let status = result.unwrap_or_else(|error| {
        eprintln!("aecast-benchmark: {error}");
        EXIT_UNFINISHED
    });
    status.into()
}

fn print_man_page() -> Result<u8> {
    clap_mangen::Man::new(Options::command())
        .title("AECAST-BENCHMARK")
        // An empty one would be left out, and the version would be read in its place.
        .date("\"\"")
        .source(concat!("aecast ", env!("CARGO_PKG_VERSION")))
        .render(&mut io::stdout())
        .context("cannot print the manual page")?;
    Ok(0)
}

fn benchmark(options: &Options) -> Result<u8> {
    let plan = Plan::new(options)?;
    interrupt::catch()?;
    let series = series::measure(&plan);
    let outcomes = &series.outcomes;
    if !outcomes.is_empty() {
        writeln!(io::stdout(), "{}", render(options, &plan, outcomes))
            .context("cannot print the report")?;
    }
    complain(&plan, &series);
    if let Some(path) = &options.plot
        && !outcomes.is_empty()
    {
        report::plot::write(path, &plan, outcomes)
            .context(format_args!("cannot write {}", path.display()))?;
    }
    Ok(exit_status(&plan, &series))
}

fn render(options: &Options, plan: &Plan, outcomes: &[Outcome]) -> String {
    match outcomes {
        _ if options.json => report::data::json(plan, outcomes),
        _ if options.csv => report::data::csv(plan, outcomes),
        [outcome] if plan.is_single() => report::text::single(plan, outcome),
        _ => report::text::table(plan, outcomes),
    }
}

/// One line on standard error for each thing that went wrong.
fn complain(plan: &Plan, series: &Series) {
    for outcome in &series.outcomes {
        let which = match outcome.rate {
            _ if plan.is_single() => String::new(),
            Some(rate) => format!("{}, {rate} a second: ", outcome.target),
            None => format!("{}: ", outcome.target),
        };
        if let Some(reason) = outcome.ending.reason() {
            eprintln!("aecast-benchmark: {which}{reason}");
        }
        if !outcome.faults.is_clean() {
            eprintln!(
                "aecast-benchmark: {which}verification failed: {}",
                outcome.faults
            );
        }
    }
    for error in &series.errors {
        eprintln!("aecast-benchmark: {error}");
    }
}

fn exit_status(plan: &Plan, series: &Series) -> u8 {
    let is_unfinished = |outcome: &Outcome| match outcome.ending {
        Ending::Finished | Ending::Interrupted => false,
        // To find where that happens is what a sweep is for.
        Ending::Overloaded(_) => !plan.is_sweep(),
        Ending::Failed(_) => true,
    };
    if series
        .outcomes
        .iter()
        .any(|outcome| !outcome.faults.is_clean())
    {
        EXIT_VERIFICATION_FAILED
    } else if let Some(status) = interrupt::exit_status() {
        status
    } else if !series.errors.is_empty() || series.outcomes.iter().any(is_unfinished) {
        EXIT_UNFINISHED
    } else {
        0
    }
}
