//! Simulates a batch against a server whose rate limit changes, and whose only feedback is 429.
//!
//! The client runs the library on the manual clock. The example plots the request rate to the path
//! in its first argument, or to `rates.svg` in the temporary directory.

use std::path::{Path, PathBuf};

use ffetch_http::BoxError;
use ffetch_testbed::{Algorithm, Batch, BatchResult, Feedback, Limiter};
use plotters::prelude::*;

const LIMIT_COLOR: RGBColor = RGBColor(150, 150, 150);
const REQUEST_COLOR: RGBColor = RGBColor(0, 114, 178);
const REJECTION_COLOR: RGBColor = RGBColor(213, 94, 0);

fn simulate_rate_change(factor: f64) -> BatchResult {
    let limiter = Limiter::new(Algorithm::TokenBucket(40.0), 40.0, Feedback::Bare429);
    let call_count = 840 + (800.0 * factor) as usize;
    Batch { call_count, rate_change: Some((840, factor)), ..Batch::new(limiter) }.run()
}

/// Returns the number of requests in each whole second for which `include(accepted)` is true.
fn count_per_second(run: &BatchResult, include: impl Fn(bool) -> bool) -> Vec<(f64, f64)> {
    let count_in_second = |second| {
        let requests = run.requests.iter().filter(|(time, ..)| *time as u32 == second);
        requests.filter(|(_, accepted, _)| include(*accepted)).count() as f64
    };
    (0..run.elapsed_seconds as u32)
        .map(|second| (f64::from(second) + 0.5, count_in_second(second)))
        .collect()
}

/// Returns the first and last point of each interval in which the server's limit is constant.
fn collect_limit_points(run: &BatchResult) -> Vec<(f64, f64)> {
    let intervals = run.requests.chunk_by(|a, b| a.2 == b.2);
    let endpoints = intervals.flat_map(|interval| [interval[0], interval[interval.len() - 1]]);
    endpoints.map(|(time, _, limit)| (time, limit)).collect()
}

fn draw_chart(runs: &[(&str, BatchResult)], path: &Path) -> Result<(), BoxError> {
    let drawing_area = SVGBackend::new(path, (960, 360)).into_drawing_area();
    drawing_area.fill(&WHITE)?;
    for (index, (panel, (name, run))) in
        drawing_area.split_evenly((1, 2)).iter().zip(runs).enumerate()
    {
        let mut chart = ChartBuilder::on(panel)
            .caption(name, ("sans-serif", 20))
            .margin(12)
            .x_label_area_size(40)
            .y_label_area_size(52)
            .build_cartesian_2d(0.0..run.elapsed_seconds, 0.0..180.0)?;
        let format_integer = |value: &f64| format!("{value:.0}");
        chart
            .configure_mesh()
            .disable_mesh()
            .x_label_formatter(&format_integer)
            .y_label_formatter(&format_integer)
            .label_style(("sans-serif", 14))
            .x_desc("seconds")
            .y_desc("requests per second")
            .draw()?;
        for (label, style, points) in [
            ("the server's limit", LIMIT_COLOR.stroke_width(4), collect_limit_points(run)),
            ("requests", REQUEST_COLOR.stroke_width(2), count_per_second(run, |_| true)),
            (
                "rejections",
                REJECTION_COLOR.stroke_width(2),
                count_per_second(run, |accepted| !accepted),
            ),
        ] {
            let line = chart.draw_series(LineSeries::new(points, style))?;
            line.label(label).legend(move |(x, y)| PathElement::new([(x, y), (x + 18, y)], style));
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

fn main() -> Result<(), BoxError> {
    let runs = [
        ("The limit triples", simulate_rate_change(3.0)),
        ("The limit halves", simulate_rate_change(0.5)),
    ];
    for (name, run) in &runs {
        let (seconds, failed_calls, rejections) =
            (run.elapsed_seconds, run.failed_calls, run.rejections_per_call());
        println!(
            "{name}: {seconds:.1} s, {failed_calls} calls failed, {rejections:.3} rejections per call"
        );
    }
    let path = std::env::args_os()
        .nth(1)
        .map_or_else(|| std::env::temp_dir().join("rates.svg"), PathBuf::from);
    draw_chart(&runs, &path)?;
    println!("Wrote {}", path.display());
    Ok(())
}
