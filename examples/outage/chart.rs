//! Plots the request and success rates over time, with one panel per policy.

use std::path::Path;

use ffetch_http::BoxError;
use plotters::prelude::*;

use crate::server::{CAPACITY, HANG_TIME, RECOVERY_TIME, TICKS_PER_SECOND};
use crate::{DURATION_SECONDS, SimulationResult};

const REQUEST_COLOR: RGBColor = RGBColor(213, 94, 0);
const SUCCESS_COLOR: RGBColor = RGBColor(0, 114, 178);
/// Higher rates are clipped to keep the scale readable. The table reports the actual peak.
const Y_AXIS_MAX: f64 = 12_000.0;

pub fn draw_chart(runs: &[SimulationResult], path: &Path) -> Result<(), BoxError> {
    let drawing_area = SVGBackend::new(path, (960, 640)).into_drawing_area();
    drawing_area.fill(&WHITE)?;
    let end = f64::from(DURATION_SECONDS);
    for (index, (panel, run)) in drawing_area.split_evenly((2, 2)).iter().zip(runs).enumerate() {
        let mut chart = ChartBuilder::on(panel)
            .caption(run.name, ("sans-serif", 20))
            .margin(12)
            .x_label_area_size(36)
            .y_label_area_size(60)
            .build_cartesian_2d(0.0..end, 0.0..Y_AXIS_MAX)?;
        let format_integer = |value: &f64| format!("{value:.0}");
        chart
            .configure_mesh()
            .disable_mesh()
            .x_labels(7)
            .y_labels(7)
            .x_label_formatter(&format_integer)
            .y_label_formatter(&format_integer)
            .label_style(("sans-serif", 14))
            .x_desc("seconds (grey: the server is down)")
            .y_desc("requests per second")
            .draw()?;
        let outage = [(HANG_TIME.as_secs_f64(), 0.0), (RECOVERY_TIME.as_secs_f64(), Y_AXIS_MAX)];
        chart.draw_series([Rectangle::new(outage, BLACK.mix(0.07).filled())])?;
        let capacity = vec![(0.0, CAPACITY.into()), (end, CAPACITY.into())];
        for (label, color, points) in [
            ("capacity", RGBColor(120, 120, 120), capacity),
            ("requests", REQUEST_COLOR, compute_rates(&run.requests)),
            ("successes", SUCCESS_COLOR, compute_rates(&run.successes)),
        ] {
            let line = chart.draw_series(LineSeries::new(points, color.stroke_width(2)))?;
            line.label(label).legend(move |(x, y)| {
                PathElement::new([(x, y), (x + 18, y)], color.stroke_width(2))
            });
        }
        if index == runs.len() - 1 {
            chart
                .configure_series_labels()
                .label_font(("sans-serif", 14))
                .position(SeriesLabelPosition::UpperRight)
                .draw()?;
        }
    }
    Ok(drawing_area.present()?)
}

fn compute_rates(counts: &[u32]) -> Vec<(f64, f64)> {
    let per_second = f64::from(TICKS_PER_SECOND);
    counts
        .iter()
        .zip(0..)
        .map(|(count, tick)| {
            (f64::from(tick) / per_second, (f64::from(*count) * per_second).min(Y_AXIS_MAX))
        })
        .collect()
}
