//! Demonstrates the main features against faulty loopback servers, and prints a timestamped log.

use std::fmt::Display;
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use ffetch_reqwest::{
    Backoff, BoxError, Breaker, Bytes, Client, ClientBuilder, Jitter, OpenReason, Options, Rate,
    retry,
};
use ffetch_testbed::{Server, Workload, file, hang, ok, status};
use futures::StreamExt;
use tokio::time::sleep;

const BACKOFF: Backoff = Backoff::exponential(ms(50), 2.0).jitter(Jitter::None);

static START: LazyLock<Instant> = LazyLock::new(Instant::now);

const fn ms(count: u64) -> Duration {
    Duration::from_millis(count)
}

fn log_event(line: impl Display) {
    println!("  {:5.2}s  {line}", START.elapsed().as_secs_f64());
}

fn configure_logging_client() -> ClientBuilder {
    Client::builder().backoff(BACKOFF).on_retry(|retrying| log_event(retrying))
}

async fn fetch_and_log(client: &Client, url: String) {
    match client.get(url).recv_text().await {
        Ok(received) => log_event(format!("=> {}: {}", received.status, received.body)),
        Err(error) => log_event(format!("=> {:?}: {error}", error.kind())),
    }
}

async fn demo_closure() -> Result<(), BoxError> {
    println!("A closure is retried");
    let connect = async |attempt: ffetch_reqwest::Attempt| {
        if attempt.number() < 3 { Err("busy") } else { Ok("connected") }
    };
    let call = retry(connect, Options::new().backoff(BACKOFF)).on_retry(|event| {
        let error = event.error().unwrap_or(&"timed out");
        log_event(format!(
            "attempt {}: {error}; retrying in {:.1?}",
            event.attempt(),
            event.delay()
        ));
    });
    log_event(format!("=> {}", call.await?));
    Ok(())
}

async fn demo_retries() -> Result<(), BoxError> {
    let client = configure_logging_client().attempt_timeout(ms(300)).build()?;
    println!("\nA call recovers from 503s");
    let server = Server::script([status(503), status(503), ok("recovered")]);
    fetch_and_log(&client, server.url()).await;

    println!("\nRetry-After: 1 delays the retry");
    let server = Server::script([status(429).header("retry-after", 1), ok("accepted after 1 s")]);
    fetch_and_log(&client, server.url()).await;

    println!("\nAn attempt times out");
    let server = Server::script([hang(), ok("second attempt succeeded")]);
    fetch_and_log(&client, server.url()).await;

    println!("\nA POST that may have been applied is not retried");
    let server = Server::script([status(502), ok("charged twice")]);
    let response = client.post(server.url()).body("charge the card").send().await?;
    log_event(format!(
        "=> {}; requests received by the server: {}",
        response.status(),
        server.requests().len()
    ));
    Ok(())
}

async fn demo_breaker() -> Result<(), BoxError> {
    println!("\nThe breaker opens after two failed calls, and a probe closes it");
    let server =
        Server::script([status(500).body("down"), status(500).body("down"), ok("recovered")]);
    let client = configure_logging_client()
        .retries(0)
        .breaker(Breaker::consecutive(2, ms(400)))
        .on_circuit_open(|_, reason| {
            log_event(if reason == OpenReason::ThresholdReached {
                "circuit opened"
            } else {
                "call rejected"
            })
        })
        .on_circuit_close(|_, _| log_event("circuit closed"))
        .build()?;
    for delay_ms in [0, 0, 0, 400] {
        sleep(ms(delay_ms)).await;
        fetch_and_log(&client, server.url()).await;
    }
    Ok(())
}

async fn demo_rate_limit() -> Result<(), BoxError> {
    println!("\nA batch of 160 calls adapts to an unadvertised limit of 40 requests per second");
    let server = Workload::all()[0].serve(160);
    let client = Client::builder().rate_limit(Rate::adaptive()).build()?;
    let calls = futures::stream::iter(0..160).map(|_| client.get(server.url()).recv_bytes());
    let (mut results, mut success_count) = (calls.buffer_unordered(16), 0);
    while let Some(result) = results.next().await {
        success_count += u32::from(result?.status.is_success());
        if success_count % 20 == 0 {
            let stats = client.stats();
            let rate_description = match stats.rate.and_then(|rate| rate.get_per_second()) {
                Some(rate) => format!("rate limit {rate:.0}/s"),
                None => "no rate limit".into(),
            };
            log_event(format!(
                "{success_count} succeeded, {} throttled; {rate_description}",
                stats.throttles
            ));
        }
    }
    log_event(format!("=> {success_count} of 160 succeeded"));
    Ok(())
}

async fn demo_pending_calls() -> Result<(), BoxError> {
    println!("\nPending calls are listed, and aborted");
    let (server, client) = (Server::script([hang()]), configure_logging_client().build()?);
    let supervise = async {
        sleep(ms(100)).await;
        for call in client.pending() {
            log_event(format!(
                "pending: {} {}, attempt {}",
                call.method(),
                call.url(),
                call.attempt()
            ));
        }
        client.abort_all();
        client.idle().await;
        log_event("no calls are pending");
    };
    tokio::join!(
        fetch_and_log(&client, server.url() + "report"),
        fetch_and_log(&client, server.url() + "export"),
        supervise
    );
    Ok(())
}

async fn demo_resume() -> Result<(), BoxError> {
    println!("\nA download that is interrupted every 400,000 bytes resumes");
    let content: Bytes = (0..1_000_000_u32).map(|index| (index % 251) as u8).collect();
    let server_content = content.clone();
    let server =
        Server::new(move |request| file(request, "\"v1\"", &server_content).truncate_at(400_000));
    let client = Client::builder().backoff(BACKOFF).on_retry(|retrying| {
        log_event(format!(
            "interrupted at byte {}; resuming in {:.1?}",
            retrying.resumes_at().unwrap_or(0),
            retrying.delay()
        ));
    });
    let bytes = client.build()?.get(server.url()).send().await?.bytes().await?;
    log_event(format!("=> {} bytes, content matches: {}", bytes.len(), bytes == content));
    Ok(())
}

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    demo_closure().await?;
    demo_retries().await?;
    demo_breaker().await?;
    demo_rate_limit().await?;
    demo_pending_calls().await?;
    demo_resume().await
}
