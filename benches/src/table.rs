//! Times the candidates in interleaved rounds, and prints comparison tables.

use std::time::Duration;

use crate::executor::BenchLoop;

/// The minimum duration of one sample of a candidate.
const SAMPLE_DURATION: Duration = Duration::from_millis(10);
/// The target duration of a row. Its number of rounds is clamped to `ROUND_LIMITS`.
const ROW_DURATION: Duration = Duration::from_secs(3);
const ROUND_LIMITS: (usize, usize) = (9, 101);

/// How the ratio column is computed.
#[derive(Clone, Copy)]
pub enum Ratio {
    /// ffetch's overhead over the bare operation, divided by the overhead of the fastest peer.
    Overhead,
    /// ffetch's time divided by the time of the bare operation.
    RelativeToBare,
}

pub fn print_heading(title: &str) {
    println!(
        "\n### {title}\n\n| Workload | Bare | ffetch | Peers | Ratio | Target |\n|---|---|---|---|---|---|"
    );
}

/// Prints a table row. `cells` holds the results of the bare operation, ffetch and the peers.
pub fn print_line(name: &str, cells: [String; 3], ratio: f64, target: Option<f64>) {
    let verdict = target.map(|target| {
        let status = if ratio <= target { "met" } else { "**missed**" };
        format!("≤ {target:.*}, {status}", choose_precision(target))
    });
    let ratio = match ratio.is_finite() {
        true => format!("{ratio:.*}", choose_precision(ratio)),
        false => "peer overhead is zero".into(),
    };
    println!("| {name} | {} | {ratio} | {} |", cells.join(" | "), verdict.unwrap_or_default());
}

/// Returns `true` if there are no command-line filters, or if `name` contains one of them.
pub fn matches_filter(name: &str) -> bool {
    std::env::args().len() == 1 || std::env::args().skip(1).any(|filter| name.contains(&filter))
}

pub struct Row {
    name: String,
    ratio: Ratio,
    target: Option<f64>,
    /// The number of calls in one iteration of the operation.
    calls_per_iteration: u64,
    candidates: Vec<(&'static str, BenchLoop)>,
}

impl Row {
    pub fn new(name: impl Into<String>, ratio: Ratio, bare: BenchLoop, ffetch: BenchLoop) -> Self {
        Self {
            name: name.into(),
            ratio,
            target: None,
            calls_per_iteration: 1,
            candidates: vec![("bare", bare), ("ffetch", ffetch)],
        }
    }

    pub fn add_peer(mut self, name: &'static str, run: BenchLoop) -> Self {
        self.candidates.push((name, run));
        self
    }

    pub fn target_ratio(self, max_ratio: f64) -> Self {
        Self { target: Some(max_ratio), ..self }
    }

    pub fn calls_per_iteration(self, calls_per_iteration: usize) -> Self {
        Self { calls_per_iteration: calls_per_iteration as u64, ..self }
    }

    pub fn print(self) {
        if !matches_filter(&self.name) {
            return;
        }
        let loops: Vec<_> = self.candidates.iter().map(|(_, run)| run).collect();
        let times: Vec<_> = measure_medians(&loops)
            .iter()
            .map(|time| time / self.calls_per_iteration as f64)
            .collect();
        let (bare, ffetch) = (times[0], times[1]);
        let best = times[2..].iter().copied().reduce(f64::min);
        let ratio = match (self.ratio, best) {
            (Ratio::Overhead, Some(best)) => (ffetch - bare) / (best - bare).max(0.0),
            _ => ffetch / bare,
        };
        let peers: Vec<_> = self
            .candidates
            .iter()
            .zip(&times)
            .skip(2)
            .map(|((name, _), time)| format!("{name} {}", format_nanos(*time)))
            .collect();
        print_line(
            &self.name,
            [format_nanos(bare), format_nanos(ffetch), peers.join(", ")],
            ratio,
            self.target,
        );
    }
}

/// Returns the median nanoseconds per iteration of each loop. The starting loop rotates each round
/// to reduce ordering bias.
pub fn measure_medians(loops: &[&BenchLoop]) -> Vec<f64> {
    let calibrations: Vec<_> = loops.iter().map(|run| calibrate_loop(run)).collect();
    let round: Duration = calibrations.iter().map(|calibration| calibration.1).sum();
    let round_count =
        (ROW_DURATION.div_duration_f64(round) as usize).clamp(ROUND_LIMITS.0, ROUND_LIMITS.1);
    let mut samples = vec![Vec::new(); calibrations.len()];
    for round in 0..round_count {
        for index in (0..calibrations.len()).map(|index| (index + round) % calibrations.len()) {
            let count = calibrations[index].0;
            samples[index].push(loops[index](count).as_nanos() as f64 / count as f64);
        }
    }
    let compute_median =
        |mut times: Vec<f64>| *times.select_nth_unstable_by(round_count / 2, f64::total_cmp).1;
    samples.into_iter().map(compute_median).collect()
}

/// Returns an iteration count that takes at least `SAMPLE_DURATION`, and its elapsed time. This
/// also serves as the warm-up.
fn calibrate_loop(run: &BenchLoop) -> (u64, Duration) {
    run(1);
    let mut trials = (0..).map(|power| 1 << power).map(|count| (count, run(count)));
    trials
        .find(|(_, time)| *time >= SAMPLE_DURATION)
        .expect("no iteration count reached `SAMPLE_DURATION`")
}

fn choose_precision(ratio: f64) -> usize {
    if ratio.abs() < 0.01 { 4 } else { 2 }
}

pub fn format_nanos(nanos: f64) -> String {
    match nanos {
        ..100.0 => format!("{nanos:.1} ns"),
        ..10_000.0 => format!("{nanos:.0} ns"),
        ..1e6 => format!("{:.1} µs", nanos / 1e3),
        _ => format!("{:.1} ms", nanos / 1e6),
    }
}
