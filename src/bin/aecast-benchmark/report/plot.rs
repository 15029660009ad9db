//! Latency as SVG, in one colour for each target: by percentile, or for a sweep against the rate.

use std::ops::Range;
use std::path::Path;

use plotters::coord::Shift;
use plotters::prelude::*;

use super::describe_rate;
use crate::error::Result;
use crate::outcome::Outcome;
use crate::plan::Plan;

const POINTS_PER_NINE: u32 = 40;
const WIDTH: u32 = 900;
const CHART_HEIGHT: u32 = 440;
const LINE_HEIGHT: u32 = 22;
const MARGIN: i32 = 30;
const FONT: (&str, u32) = ("sans-serif", 15);
const LATENCY_AXIS: &str = "publish to delivery, µs";
const COLOURS: [RGBColor; 6] = [
    RGBColor(0, 90, 200),
    RGBColor(213, 94, 0),
    RGBColor(0, 140, 100),
    RGBColor(180, 80, 150),
    RGBColor(200, 150, 0),
    RGBColor(90, 90, 90),
];

type Area<'a> = DrawingArea<SVGBackend<'a>, Shift>;

/// The outcomes of one target in which something was delivered.
struct Curve<'a> {
    colour: RGBColor,
    outcomes: Vec<&'a Outcome<'a>>,
}

pub fn write(path: &Path, plan: &Plan, outcomes: &[Outcome]) -> Result<()> {
    let mut curves = Vec::new();
    for (target, &colour) in plan.targets.iter().zip(COLOURS.iter().cycle()) {
        let shows = |outcome: &&Outcome| outcome.is_of(target) && outcome.deliveries() > 0;
        let outcomes = Vec::from_iter(outcomes.iter().filter(shows));
        if !outcomes.is_empty() {
            curves.push(Curve { colour, outcomes });
        }
    }
    if curves.is_empty() {
        return Err("nothing was delivered".into());
    }
    let mut heading = vec![
        (plan.workload.to_string(), BLACK),
        (describe_rate(plan), BLACK),
    ];
    heading.extend(
        curves
            .iter()
            .map(|curve| (curve.outcomes[0].target.to_string(), curve.colour)),
    );
    let heading_height = LINE_HEIGHT * (heading.len() as u32 + 1);

    let mut svg = String::new();
    {
        let size = (WIDTH, heading_height + CHART_HEIGHT);
        let page = SVGBackend::with_string(&mut svg, size).into_drawing_area();
        page.fill(&WHITE)?;
        for (line, (text, colour)) in (1..).zip(&heading) {
            let style = FONT.into_font().color(colour);
            page.draw_text(text, &style, (MARGIN, line * LINE_HEIGHT as i32))?;
        }
        let area = page.margin(heading_height, 0, 0, 0);
        if plan.is_sweep() {
            draw_against_rate(&area, &curves)?;
        } else {
            draw_by_percentile(&area, &curves)?;
        }
        page.present()?;
    }
    Ok(std::fs::write(path, svg)?)
}

/// Each step to the right adds a nine, which gives the tail most of the width.
fn draw_by_percentile(area: &Area, curves: &[Curve]) -> Result<()> {
    // With this many nines, the last point is the slowest delivery.
    let nines = all(curves)
        .map(|outcome| outcome.deliveries().ilog10() + 1)
        .fold(1, u32::max);
    let mut chart = frame(area).build_cartesian_2d(
        0.0..f64::from(nines),
        latencies(curves, 0.0, 1.0).log_scale(),
    )?;
    chart
        .configure_mesh()
        .label_style(FONT)
        .max_light_lines(0)
        .x_labels(nines as usize + 1)
        .x_label_formatter(&|&x| {
            format!(
                "{:.*}%",
                (x as usize).saturating_sub(2),
                100.0 * quantile(x)
            )
        })
        .y_label_formatter(&|us| format!("{us:.0}"))
        .x_desc("percentile")
        .y_desc(LATENCY_AXIS)
        .draw()?;
    for curve in curves {
        let points = (0..=nines * POINTS_PER_NINE).filter_map(|step| {
            let x = f64::from(step) / f64::from(POINTS_PER_NINE);
            Some((x, curve.outcomes[0].latency_us(quantile(x))?))
        });
        chart.draw_series(LineSeries::new(points, curve.colour.stroke_width(2)))?;
    }
    Ok(())
}

fn draw_against_rate(area: &Area, curves: &[Curve]) -> Result<()> {
    let rates = decades(all(curves).filter_map(|outcome| Some(outcome.rate? as f64)));
    let mut chart = frame(area)
        .build_cartesian_2d(rates.log_scale(), latencies(curves, 0.5, 0.99).log_scale())?;
    chart
        .configure_mesh()
        .label_style(FONT)
        .max_light_lines(0)
        .x_label_formatter(&|rate| format!("{rate:.0}"))
        .y_label_formatter(&|us| format!("{us:.0}"))
        .x_desc("publishes a second (thick line p99, thin line p50; a cross where the server did not keep up)")
        .y_desc(LATENCY_AXIS)
        .draw()?;
    let point = |outcome: &Outcome, share| Some((outcome.rate? as f64, outcome.latency_us(share)?));
    for curve in curves {
        for (share, width) in [(0.5, 1), (0.99, 3)] {
            let points = curve
                .outcomes
                .iter()
                .filter_map(|outcome| point(outcome, share));
            let style = curve.colour.stroke_width(width);
            chart.draw_series(LineSeries::new(points, style).point_size(2))?;
        }
        let broken = curve.outcomes.iter().filter(|outcome| !outcome.kept_up());
        let points = broken.filter_map(|outcome| point(outcome, 0.99));
        chart.draw_series(points.map(|at| Cross::new(at, 8, curve.colour.stroke_width(3))))?;
    }
    Ok(())
}

fn frame<'a, 'b>(area: &'a Area<'b>) -> ChartBuilder<'a, 'static, SVGBackend<'b>> {
    let mut builder = ChartBuilder::on(area);
    builder
        .margin(MARGIN)
        .x_label_area_size(45)
        .y_label_area_size(85);
    builder
}

fn all<'a>(curves: &'a [Curve]) -> impl Iterator<Item = &'a Outcome<'a>> {
    curves
        .iter()
        .flat_map(|curve| curve.outcomes.iter().copied())
}

/// An axis that holds every outcome's latencies between two quantiles.
fn latencies(curves: &[Curve], low: f64, high: f64) -> Range<f64> {
    let ends = all(curves).flat_map(|outcome| [outcome.latency_us(low), outcome.latency_us(high)]);
    decades(ends.flatten())
}

/// The powers of ten around some values. A logarithmic axis has its labels there.
fn decades(values: impl Iterator<Item = f64>) -> Range<f64> {
    let decade = |value: f64| 10.0_f64.powf(value.max(1.0).log10().floor());
    let widen = |range: Range<f64>, value| {
        range.start.min(decade(value))..range.end.max(decade(value) * 10.0)
    };
    values.fold(f64::MAX..0.0, widen)
}

fn quantile(nines: f64) -> f64 {
    1.0 - 0.1_f64.powf(nines)
}
