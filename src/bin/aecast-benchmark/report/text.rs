//! Reports for people: one outcome line by line, or several as a table.

use super::{QUANTILES, describe_rate};
use crate::outcome::{Ending, Outcome};
use crate::plan::{Plan, Target};

pub fn single(plan: &Plan, outcome: &Outcome) -> String {
    let publishes = outcome.publishes;
    let deliveries = outcome.deliveries();
    let shortfall = if outcome.rate.is_some() && !outcome.kept_up() {
        ", not kept up with"
    } else {
        ""
    };
    let mut lines = vec![
        format!("server      {}", outcome.target),
        format!("workload    {}", plan.workload),
        format!("rate        {}{shortfall}", describe_rate(plan)),
        format!("time        {:.2?}", outcome.elapsed),
        format!(
            "publishes   {publishes}, {:.0} a second",
            outcome.per_second(publishes)
        ),
        format!(
            "deliveries  {deliveries}, {:.0} a second",
            outcome.per_second(deliveries)
        ),
    ];
    let latencies = Vec::from_iter(QUANTILES.iter().filter_map(|quantile| {
        Some(format!(
            "{} {:.1?}",
            quantile.label,
            outcome.latency(quantile.share)?
        ))
    }));
    if !latencies.is_empty() {
        lines.push(format!("latency     {}", latencies.join(", ")));
    }
    for &cpu in &outcome.cpu {
        let each = outcome.us_per_publish(cpu);
        let percent = 100.0 * cpu.div_duration_f64(outcome.elapsed);
        lines.push(format!(
            "server CPU  {each:.3}µs per publish, {percent:.0}% of a core"
        ));
    }
    lines.push(format!("verified    {}", outcome.faults));
    if plan.rounds > 1 {
        lines.push(format!("rounds      {}, added up", outcome.rounds));
    }
    if outcome.ending != Ending::Finished {
        let ending = outcome.ending.name();
        lines.push(format!(
            "cut short   {ending}, with {} deliveries on their way",
            outcome.in_flight
        ));
    }
    lines.join("\n")
}

pub fn table(plan: &Plan, outcomes: &[Outcome]) -> String {
    let mut lines = vec![
        format!("workload    {}", plan.workload),
        format!("rate        {}", describe_rate(plan)),
        format!("rounds      {}", plan.rounds),
        String::new(),
    ];
    let rows = Vec::from_iter(outcomes.iter().map(|outcome| cells(plan, outcome)));
    lines.extend(align(&rows));
    if plan.is_sweep() {
        lines.push(String::new());
        lines.extend(
            plan.targets
                .iter()
                .filter_map(|target| conclusion(plan, target, outcomes)),
        );
    }
    lines.join("\n")
}

struct Cell {
    column: &'static str,
    text: String,
}

fn cells(plan: &Plan, outcome: &Outcome) -> Vec<Cell> {
    let mut cells = Vec::new();
    let mut add = |column, text: Option<String>| {
        cells.push(Cell {
            column,
            text: text.unwrap_or("-".into()),
        })
    };
    let per_second = |count| Some(format!("{:.0}", outcome.per_second(count)));
    add("server", Some(outcome.target.to_string()));
    if plan.is_sweep() {
        add("rate", outcome.rate.map(|rate| rate.to_string()));
    }
    add("publishes/s", per_second(outcome.publishes));
    add("deliveries/s", per_second(outcome.deliveries()));
    for quantile in &QUANTILES {
        add(
            quantile.label,
            outcome
                .latency(quantile.share)
                .map(|latency| format!("{latency:.1?}")),
        );
    }
    if !outcome.target.pids.is_empty() {
        add(
            "CPU/publish",
            outcome
                .cpu_us_per_publish()
                .map(|cpu| format!("{cpu:.3}µs")),
        );
    }
    add("result", Some(verdict(plan, outcome)));
    cells
}

fn verdict(plan: &Plan, outcome: &Outcome) -> String {
    match outcome.ending {
        _ if !outcome.faults.is_clean() => outcome.faults.to_string(),
        Ending::Finished if outcome.holds(plan) => "verified".into(),
        Ending::Finished if outcome.kept_up() => "p99 too high".into(),
        Ending::Finished => "fell behind".into(),
        _ => outcome.ending.name().into(),
    }
}

/// A line of headings and a line for each row. The first and last columns are words, and the rest figures.
fn align(rows: &[Vec<Cell>]) -> Vec<String> {
    let headings = Vec::from_iter(rows[0].iter().map(|cell| cell.column));
    let mut grid = vec![headings];
    grid.extend(
        rows.iter()
            .map(|row| Vec::from_iter(row.iter().map(|cell| cell.text.as_str()))),
    );
    let columns = rows[0].len();
    let mut lines = vec![String::new(); grid.len()];
    for column in 0..columns {
        let width = grid
            .iter()
            .map(|row| row[column].chars().count())
            .max()
            .unwrap_or(0);
        for (line, row) in lines.iter_mut().zip(&grid) {
            let text = row[column];
            *line += &match column {
                0 => format!("{text:width$}"),
                _ if column == columns - 1 => format!("  {text}"),
                _ => format!("  {text:>width$}"),
            };
        }
    }
    lines
}

/// What a sweep has found out about a target.
fn conclusion(plan: &Plan, target: &Target, outcomes: &[Outcome]) -> Option<String> {
    let Some(limit) = plan.p99_limit else {
        return breaking_point(target, outcomes);
    };
    let judged = outcomes
        .iter()
        .filter(|it| it.is_of(target) && it.ending != Ending::Interrupted);
    let lowest = judged.clone().next()?.rate?;
    let held = judged.filter(|it| it.holds(plan)).filter_map(|it| it.rate);
    Some(match held.max() {
        Some(rate) => format!("{target} carried {rate} a second with p99 under {limit:?}"),
        None => format!("{target} had p99 under {limit:?} at no rate, down to {lowest} a second"),
    })
}

/// The first rate that a target did not keep up with, and the one before it.
fn breaking_point(target: &Target, outcomes: &[Outcome]) -> Option<String> {
    let is_judged =
        |outcome: &&Outcome| outcome.is_of(target) && outcome.ending != Ending::Interrupted;
    let mut kept = None;
    for outcome in outcomes.iter().filter(is_judged) {
        let rate = outcome.rate?;
        if !outcome.kept_up() {
            return Some(match kept {
                Some(kept) => format!("{target} kept up with {kept} a second, and broke at {rate}"),
                None => format!("{target} broke at the first rate, {rate} a second"),
            });
        }
        kept = Some(rate);
    }
    Some(format!(
        "{target} kept up with every rate, to {} a second",
        kept?
    ))
}
