//! Runs a small SDK (`shop.rs`) against a faulty API on loopback (`server.rs`).

mod server;
mod shop;
#[cfg(test)]
mod tests;

use ffetch_reqwest::BoxError;
use shop::{Error, Shop};

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let server = server::start_server();
    let shop = Shop::new(&(server.url() + "v1/"), "s3cret")?;

    let orders = shop.list_orders().await?;
    println!("two pages, with a new token for the second: {orders:?}");
    assert_eq!(orders.len(), 2);

    let order = shop.create_order("lamp").await?;
    println!(
        "order created after a throttle and a connection reset: {}, order {}",
        order.item, order.id
    );

    for result in [shop.get_order(9).await, shop.create_order("yacht").await] {
        match result {
            Err(Error::Api(api_error)) => println!("not retried: {api_error:?}"),
            other => return Err(format!("expected `Error::Api`, got {other:?}").into()),
        }
    }

    println!("\nrequests received by the server:");
    for request in server.requests() {
        let key = request.header("idempotency-key").unwrap_or_default();
        println!("  {} {} {key}", request.method, request.target);
    }
    Ok(())
}
