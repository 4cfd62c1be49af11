//! Uploads a file, which `body_with` reopens for each attempt.
//!
//! The first argument is the path. It defaults to the example's own executable.

use std::path::PathBuf;

use ffetch_reqwest::{BoxError, Client};
use ffetch_testbed::{Server, reset, status};

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let path =
        std::env::args_os().nth(1).map(PathBuf::from).map_or_else(std::env::current_exe, Ok)?;
    let server = Server::script([reset(), status(503), status(201)]);
    let client = Client::builder().on_retry(|retrying| println!("{retrying}")).build()?;

    let response = client
        .put(server.url())
        .body_with(move || tokio::fs::File::open(path.clone()))
        .send()
        .await?;

    let sizes: Vec<_> = server.requests().iter().map(|request| request.body.len()).collect();
    println!("{}; the server read {sizes:?} bytes", response.status());
    Ok(())
}
