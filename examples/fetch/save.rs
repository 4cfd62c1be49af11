//! `-o FILE`: downloads to a file, with a progress bar.

use std::io::{self, Write};
use std::path::Path;

use ffetch_http::{Adapter, BoxError, Download, Progress, RequestBuilder};
use indicatif::{ProgressBar, ProgressStyle};

use crate::args::Args;

const PROGRESS_TEMPLATE: &str = "{wide_bar} {bytes}/{total_bytes} {bytes_per_sec} {msg}";

/// Returns a progress bar that is drawn only if stderr is a terminal.
pub fn create_progress_bar() -> ProgressBar {
    ProgressBar::no_length().with_style(
        ProgressStyle::with_template(PROGRESS_TEMPLATE)
            .expect("`PROGRESS_TEMPLATE` should be valid"),
    )
}

pub async fn save_to_file<A: Adapter>(
    request: RequestBuilder<A>,
    path: &Path,
    args: &Args,
    bar: &ProgressBar,
) -> Result<(), BoxError> {
    let progress_bar = bar.clone();
    let download = request
        .on_progress(move |progress| update_progress_bar(&progress_bar, progress))
        .download(path);
    let download = args.mirrors.iter().fold(download, Download::mirror);
    let Err(error) = args.sha256.iter().fold(download, Download::sha256).await else {
        return Ok(());
    };
    if let Some(response) = error.response() {
        io::stdout().write_all(response.body())?;
    }
    Err(format!("{} was not written: {error}", path.display()).into())
}

fn update_progress_bar(bar: &ProgressBar, progress: Progress) {
    if let Some(total) = progress.total {
        bar.set_length(total);
    }
    bar.set_position(progress.received);
    if progress.resumes > 0 {
        bar.set_message(format!("resumes: {}", progress.resumes));
    }
}
