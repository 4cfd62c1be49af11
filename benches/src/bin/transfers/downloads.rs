//! Benchmarks downloads to a file, each in a separate process.

use std::fs::{self, File};
use std::path::Path;
use std::process::{Command, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use ffetch_benches::nginx::Nginx;
use ffetch_reqwest::Client;
use tempfile::{TempDir, tempdir};

use crate::compute_median;

/// The flag that makes this program perform one download as a child process.
pub const CHILD_FLAG: &str = "--download";
const MB: u64 = 1_000_000;
const GB: u64 = 1_000 * MB;
const ROUND_COUNT: usize = 3;
const POLL_INTERVAL: Duration = Duration::from_millis(1);

/// Downloads `url` to `path`, and prints the peak resident memory of the process in KiB.
pub async fn run_child(url: &str, path: &str) {
    let client = Client::builder().build().expect("failed to build the client");
    client.get(url).download(path).await.expect("the download failed");
    let status = fs::read_to_string("/proc/self/status").expect("failed to read /proc/self/status");
    let peak = status
        .lines()
        .find_map(|line| line.strip_prefix("VmHWM:"))
        .expect("/proc/self/status has no VmHWM");
    print!("{}", peak.trim_end_matches("kB").trim());
}

#[derive(Clone, Copy)]
enum Tool {
    Ffetch,
    Curl,
    /// curl followed by an fsync, since ffetch syncs its file and curl does not.
    CurlAndSync,
}

/// A server with a sparse file of `size` bytes, and an empty output directory.
struct Fixture {
    nginx: Nginx,
    root: TempDir,
    output_directory: TempDir,
    size: u64,
}

impl Fixture {
    fn new(size: u64) -> Self {
        let (root, output_directory) = (
            tempdir().expect("failed to create a temporary directory"),
            tempdir().expect("failed to create a temporary directory"),
        );
        File::create(root.path().join("file"))
            .and_then(|file| file.set_len(size))
            .expect("failed to create the sparse file");
        let directory = root.path().display();
        let location =
            format!("root {directory}; sendfile on; access_log {directory}/log combined;");
        Self { nginx: Nginx::start(&location), root, output_directory, size }
    }

    fn build_command(&self, tool: Tool) -> Command {
        let url = format!("{}file", self.nginx.url());
        let mut command;
        if let Tool::Ffetch = tool {
            command =
                Command::new(std::env::current_exe().expect("failed to get the executable path"));
            command.args([CHILD_FLAG, &url, "file"]);
        } else {
            command = Command::new("curl");
            command.args(["-q", "-fsS", "--noproxy", "*", "-C", "-", "-o", "file", &url]);
        }
        command.current_dir(self.output_directory.path()).stderr(Stdio::inherit());
        command
    }

    /// Runs the download, and returns the tool's stdout.
    fn run_download(&self, tool: Tool) -> String {
        let output = self.build_command(tool).output().expect("failed to start the download tool");
        assert!(output.status.success(), "the download failed");
        let saved = File::open(self.output_directory.path().join("file"))
            .expect("failed to open the output file");
        assert_eq!(saved.metadata().expect("failed to read the file metadata").len(), self.size);
        if let Tool::CurlAndSync = tool {
            saved.sync_all().expect("fsync failed");
        }
        String::from_utf8(output.stdout).expect("stdout is not UTF-8")
    }

    /// Waits until nginx has logged `request_count` requests, and returns the body bytes that it
    /// sent.
    fn wait_for_bytes_sent(&self, request_count: usize) -> u64 {
        loop {
            let log = fs::read_to_string(self.root.path().join("log"))
                .expect("failed to read the access log");
            if log.lines().count() >= request_count {
                let parse_byte_count = |line: &str| line.split(' ').nth(9)?.parse::<u64>().ok();
                return log
                    .lines()
                    .map(|line| {
                        parse_byte_count(line).expect("invalid byte count in the access log")
                    })
                    .sum();
            }
            thread::sleep(POLL_INTERVAL);
        }
    }
}

fn get_directory_size(directory: &Path) -> u64 {
    let entries = fs::read_dir(directory).expect("failed to read the directory");
    entries.filter_map(|entry| Some(entry.ok()?.metadata().ok()?.len())).sum()
}

/// Kills a download with SIGKILL at 70% and reruns it. Returns the bytes sent divided by the file
/// size.
fn measure_resume_ratio(tool: Tool) -> f64 {
    let fixture = Fixture::new(GB);
    let mut first_run =
        fixture.build_command(tool).spawn().expect("failed to start the download tool");
    while get_directory_size(fixture.output_directory.path()) < fixture.size / 10 * 7 {
        assert!(
            first_run.try_wait().expect("failed to get the exit status").is_none(),
            "the download ended before SIGKILL"
        );
        thread::sleep(POLL_INTERVAL);
    }
    first_run.kill().expect("failed to kill the download");
    assert!(
        !first_run.wait().expect("failed to get the exit status").success(),
        "the download ended before SIGKILL"
    );
    fixture.run_download(tool);
    fixture.wait_for_bytes_sent(2) as f64 / fixture.size as f64
}

fn measure_download_seconds(tool: Tool) -> f64 {
    let (fixture, start) = (Fixture::new(GB), Instant::now());
    fixture.run_download(tool);
    start.elapsed().as_secs_f64()
}

pub fn print_table() {
    println!("\n| A download of 1 GB | ffetch | `curl -C -` | curl, then a sync |");
    println!("|---|---|---|---|");
    let [ffetch, curl] = [Tool::Ffetch, Tool::Curl].map(measure_resume_ratio);
    println!(
        "| Killed at 70% and run again: bytes sent / file size | {ffetch:.3}× | {curl:.3}× | |"
    );
    let rounds = [(); ROUND_COUNT]
        .map(|()| [Tool::Ffetch, Tool::Curl, Tool::CurlAndSync].map(measure_download_seconds));
    let [ffetch, curl, synced] =
        [0, 1, 2].map(|tool| compute_median(rounds.iter().map(|row| row[tool])));
    println!("| Uninterrupted | {ffetch:.2} s | {curl:.2} s | {synced:.2} s |");

    println!("\n| Download | Peak resident memory |\n|---|---|");
    for (name, size) in [("10 MB", 10 * MB), ("1 GB", GB), ("10 GB", 10 * GB)] {
        let peak: f64 =
            Fixture::new(size).run_download(Tool::Ffetch).parse().expect("invalid peak memory");
        println!("| {name} | {:.1} MiB |", peak / 1024.0);
    }
}
