//! A Redis client that keeps working while its server is killed and restarted.
//!
//! Commands run under a policy with a fallback value, and a subscription reconnects automatically.
//! The example starts its own `redis-server`, which must be installed.
//!
//! `cargo run --example redis --features redis`

use std::net::TcpListener;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use ffetch_retry::{
    Backoff, Breaker, CircuitState, OpenReason, Options, Policy, Verdict, retry, retry_stream,
};
use futures::{Stream, StreamExt};
use redis::aio::MultiplexedConnection;
use redis::{Client, Cmd, FromRedisValue, RedisError, RedisResult};
use tempfile::TempDir;
use tokio::sync::{Mutex, Notify};

const FALLBACK_GREETING: &str = "hello, stranger";
const RETRY_BACKOFF: Backoff = Backoff::constant(Duration::from_millis(20));
/// Options for polling until a condition holds, such as the server accepting connections.
const POLL_OPTIONS: Options =
    Options::new().forever().backoff(RETRY_BACKOFF).total_timeout(Some(Duration::from_secs(20)));

struct Cache {
    client: Client,
    connection: Mutex<Option<MultiplexedConnection>>,
    policy: Policy,
}

impl Cache {
    fn new(client: Client) -> Result<Self> {
        let policy = Policy::builder()
            .retries(2)
            .backoff(RETRY_BACKOFF)
            .attempt_timeout(Duration::from_secs(2))
            .breaker(Breaker::consecutive(2, Duration::from_secs(2)))
            .max_concurrent(64)
            .on_circuit_open(|_, reason| {
                if reason == OpenReason::ThresholdReached {
                    println!("  the circuit has opened");
                }
            })
            .on_circuit_close(|_| println!("  the circuit has closed"))
            .build()?;
        Ok(Self { client, connection: Mutex::new(None), policy })
    }

    /// Runs an idempotent command under the policy.
    async fn run_command<T: FromRedisValue>(&self, command: &Cmd) -> Result<T> {
        Ok(retry(|_| self.attempt_command(command), &self.policy).classify(classify_error).await?)
    }

    async fn attempt_command<T: FromRedisValue>(&self, command: &Cmd) -> RedisResult<T> {
        let result = command.query_async(&mut self.connect().await?).await;
        if result.as_ref().is_err_and(|error| classify_error(error) == Verdict::Retry) {
            *self.connection.lock().await = None;
        }
        result
    }

    async fn connect(&self) -> RedisResult<MultiplexedConnection> {
        let mut connection = self.connection.lock().await;
        if let Some(existing) = &*connection {
            return Ok(existing.clone());
        }
        Ok(connection.insert(self.client.get_multiplexed_async_connection().await?).clone())
    }

    async fn get_greeting(&self) -> String {
        let greeting =
            self.run_command(redis::cmd("GET").arg("greeting")).await.unwrap_or_else(|error| {
                println!("  falling back: {error}");
                FALLBACK_GREETING.to_owned()
            });
        println!("  greeting: {greeting}");
        greeting
    }
}

fn classify_error(error: &RedisError) -> Verdict {
    match error.code() {
        Some("LOADING" | "BUSY") => Verdict::Throttled,
        None if error.is_io_error() || error.is_unrecoverable_error() => Verdict::Retry,
        _ => Verdict::Stop,
    }
}

/// Returns the messages of the channel `news`, and resubscribes after each disconnection.
///
/// The stream does not use the policy, because an open circuit would end it.
fn subscribe_to_news(client: &Client) -> impl Stream<Item = Result<String>> {
    let subscribe = move |_| async move {
        let mut subscriber = client.get_async_pubsub().await?;
        subscriber.subscribe("news").await?;
        println!("  subscribed");
        anyhow::Ok(subscriber.into_on_message().map(|message| Ok(message.get_payload()?)))
    };
    let options = Options::new()
        .forever()
        .backoff(
            Backoff::exponential(Duration::from_millis(20), 2.0).max_delay(Duration::from_secs(1)),
        )
        .attempt_timeout(Some(Duration::from_secs(2)))
        .reset_after(Duration::from_secs(60));
    // The `redis` crate ends the stream when the connection is lost.
    retry_stream(subscribe, options).reopen_on_end().or_last_error()
}

/// Publishes `message` until a subscriber receives it, because Redis does not buffer messages for
/// disconnected subscribers.
async fn publish_message(cache: &Cache, message: &str) -> Result<()> {
    let command = redis::cmd("PUBLISH").arg("news").arg(message).clone();
    retry(|_| cache.attempt_command::<u32>(&command), POLL_OPTIONS)
        .until(|receiver_count| *receiver_count > 0)
        .await?;
    Ok(())
}

/// Stores `greeting`, retrying until the server is up and the circuit admits the call. Then reads
/// it back.
async fn store_greeting(cache: &Cache, greeting: &str) -> Result<()> {
    let command = redis::cmd("SET").arg("greeting").arg(greeting).clone();
    retry(|_| cache.run_command::<()>(&command), POLL_OPTIONS).or_last_error().await?;
    ensure!(cache.get_greeting().await == greeting, "the greeting was not stored");
    ensure!(cache.policy.circuit_state("") == CircuitState::Closed, "the circuit is not closed");
    Ok(())
}

async fn simulate_outage(cache: &Cache, port: u16, message_received: &Notify) -> Result<()> {
    println!("The server is up.");
    let server = Server::start(port).await?;
    store_greeting(cache, "hello, Ada").await?;
    for _ in 0..3 {
        ensure!(
            cache.run_command::<()>(&redis::cmd("UNKNOWN_COMMAND")).await.is_err(),
            "an unknown command was accepted"
        );
    }
    ensure!(!cache.policy.circuit_open(), "non-retryable errors opened the circuit");
    publish_message(cache, "before").await?;
    message_received.notified().await;

    println!("The server is killed.");
    drop(server);
    for _ in 0..4 {
        ensure!(
            cache.get_greeting().await == FALLBACK_GREETING,
            "expected the fallback while the server is down"
        );
    }
    ensure!(cache.policy.stats().rejections > 0, "the breaker rejected no call");

    println!("The server is restarted.");
    let _server = Server::start(port).await?;
    store_greeting(cache, "hello again, Ada").await?;
    publish_message(cache, "after").await?;
    message_received.notified().await;
    Ok(())
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let port = TcpListener::bind("127.0.0.1:0")?.local_addr()?.port();
    let client = Client::open(("127.0.0.1", port))?;
    let cache = Cache::new(client.clone())?;
    let message_received = Notify::new();
    let listen = async {
        let mut news = std::pin::pin!(subscribe_to_news(&client));
        for expected in ["before", "after"] {
            let message = news.next().await.context("the subscription ended")??;
            println!("  news: {message}");
            ensure!(message == expected, "expected {expected:?}, received {message:?}");
            message_received.notify_one();
        }
        Ok(())
    };
    let scenario =
        async { tokio::try_join!(simulate_outage(&cache, port, &message_received), listen) };
    tokio::time::timeout(Duration::from_secs(60), scenario)
        .await
        .context("timed out after 60 s")??;
    println!("{:?}", cache.policy.stats());
    Ok(())
}

/// A `redis-server` on loopback with persistence disabled. It is killed on drop.
struct Server {
    process: Child,
    _data_directory: TempDir,
}

impl Server {
    async fn start(port: u16) -> Result<Self> {
        let data_directory = TempDir::new()?;
        let process = Command::new("redis-server")
            .args(["--bind", "127.0.0.1", "--port", &port.to_string(), "--save", ""])
            .current_dir(&data_directory)
            .stdout(Stdio::null())
            .spawn()
            .context("could not start redis-server: is it installed?")?;
        let server = Self { process, _data_directory: data_directory };
        let listening =
            retry(|_| tokio::net::TcpStream::connect(("127.0.0.1", port)), POLL_OPTIONS);
        listening.await.context("redis-server is not listening")?;
        Ok(server)
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}
