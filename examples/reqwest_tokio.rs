//! Wraps an existing reqwest client, on tokio.

use ffetch_reqwest::{BoxError, Client, reqwest};
use ffetch_testbed::{Server, ok, status};

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let server = Server::script([status(503), status(503), ok("hello")]);

    let inner_client = reqwest::Client::builder().user_agent("example/1.0").build()?;
    let client = Client::builder().on_retry(|retrying| println!("{retrying}")).wrap(inner_client);

    let response: reqwest::Response = client.get(server.url()).send().await?;
    println!("{}: {}", response.status(), response.text().await?);
    Ok(())
}
