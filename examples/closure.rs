//! Retries a closure without an async runtime.

use std::time::Duration;

use ffetch_retry::{Backoff, Options, retry};

const OPTIONS: Options = Options::new()
    .retries(5)
    .backoff(Backoff::exponential(Duration::from_millis(20), 2.0))
    .total_timeout(Some(Duration::from_secs(5)));

async fn load_user(attempt: u32) -> Result<&'static str, &'static str> {
    if attempt < 3 { Err("busy") } else { Ok("Ada") }
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let call = retry(|attempt| load_user(attempt.number()), OPTIONS)
        .should_retry(|error| *error == "busy")
        .on_retry(|event| {
            println!("attempt {} failed, retrying in {:.0?}", event.attempt(), event.delay())
        });
    println!("loaded {}", futures::executor::block_on(call)?);
    Ok(())
}
