//! Wraps an existing surf client, on async-std. It requires `--features surf`.

use ffetch_surf::{Backend, BoxError, Client, surf};
use ffetch_testbed::{Server, ok, status};

#[async_std::main]
async fn main() -> Result<(), BoxError> {
    let server = Server::script([status(503), status(503), ok("hello")]);

    // surf's default backend also works, but it has defects that a wrapper cannot work around.
    let config = surf::Config::new().set_http_client(Backend::new()?);
    let inner_client: surf::Client = config.set_base_url(server.url().parse()?).try_into()?;
    let client = Client::builder().on_retry(|retrying| println!("{retrying}")).wrap(inner_client);

    let mut response: surf::Response = client.get("greeting").send().await?;
    println!("{}: {}", response.status(), response.body_string().await?);
    Ok(())
}
