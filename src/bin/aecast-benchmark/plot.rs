//! Latency by percentile, as SVG. Each step to the right adds a nine, which gives the tail most of the width.

use std::path::Path;

use plotters::prelude::*;

use crate::error::Result;
use crate::report::Report;

const POINTS_PER_NINE: u32 = 40;

pub fn write(path: &Path, report: &Report) -> Result<()> {
    let (fastest, slowest) = report
        .latency_us(0.0)
        .zip(report.latency_us(1.0))
        .ok_or("nothing was delivered")?;
    // With this many nines, the last point is the slowest delivery.
    let nines = report.latency_ns.len().ilog10() + 1;
    let curve = (0..=nines * POINTS_PER_NINE).filter_map(|step| {
        let x = f64::from(step) / f64::from(POINTS_PER_NINE);
        Some((x, report.latency_us(quantile(x))?))
    });

    let mut svg = String::new();
    {
        let page = SVGBackend::with_string(&mut svg, (900, 480)).into_drawing_area();
        page.fill(&WHITE)?;
        let mut chart = ChartBuilder::on(&page)
            .caption(report.workload.to_string(), ("sans-serif", 18))
            .margin(30)
            .x_label_area_size(45)
            .y_label_area_size(75)
            .build_cartesian_2d(
                0.0..f64::from(nines),
                (decade(fastest)..decade(slowest) * 10.0).log_scale(),
            )?;
        chart
            .configure_mesh()
            .label_style(("sans-serif", 15))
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
            .y_desc("publish to delivery, µs")
            .draw()?;
        chart.draw_series(LineSeries::new(curve, BLUE.stroke_width(2)))?;
        page.present()?;
    }
    Ok(std::fs::write(path, svg)?)
}

/// The power of ten at or below a latency. A logarithmic axis has its labels there.
fn decade(microseconds: f64) -> f64 {
    10.0_f64.powf(microseconds.max(1.0).log10().floor())
}

fn quantile(nines: f64) -> f64 {
    1.0 - 0.1_f64.powf(nines)
}
