//! Ten thousand concurrent calls, each on its own socket.
//!
//! This is a separate binary because it raises the process's file descriptor limit. The server runs
//! in a child process, so that neither process holds both ends of each connection.

#![cfg(target_os = "linux")]

use std::io::{self, BufRead, BufReader};
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::time::Duration;
use std::{env, thread};

use ffetch_http::Client;
use ffetch_http::adapter::Build;
use ffetch_reqwest::Reqwest;
use ffetch_surf::Surf;
use futures::StreamExt;
use futures::stream::FuturesUnordered;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt};
use tokio::net::{TcpSocket, TcpStream};
use tokio::runtime::{Builder, Runtime};
use tokio::sync::Barrier;

const CALL_COUNT: usize = 10_000;

/// Set in the child process, which runs the server.
const SERVER_MODE_VARIABLE: &str = "FFETCH_TEST_SERVE";

#[test]
fn ten_thousand_concurrent_calls_all_succeed() {
    if env::var_os(SERVER_MODE_VARIABLE).is_some() {
        return build_runtime().block_on(serve()).unwrap();
    }
    let maximum = getrlimit(Resource::Nofile).maximum;
    assert!(maximum.is_none_or(|limit| limit > CALL_COUNT as u64 + 100), "`ulimit -Hn` is too low");
    setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum }).unwrap();

    run_with_server(|url| build_runtime().block_on(call_concurrently::<Reqwest>(url)));
    run_with_server(|url| build_runtime().block_on(call_concurrently::<Surf>(url)));
    run_with_server(|url| async_std::task::block_on(call_concurrently::<Reqwest>(url)));
    run_with_server(|url| async_std::task::block_on(call_concurrently::<Surf>(url)));
}

fn build_runtime() -> Runtime {
    Builder::new_current_thread().enable_all().build().unwrap()
}

async fn call_concurrently<A: Build>(url: &str) {
    let client = Client::<A>::builder()
        .attempt_timeout(None)
        .total_timeout(Duration::from_secs(120))
        .build()
        .unwrap();
    let mut calls: FuturesUnordered<_> =
        (0..CALL_COUNT).map(|_| client.get(url).recv_text()).collect();
    while let Some(result) = calls.next().await {
        assert_eq!(result.unwrap().body, "ok");
    }
}

fn run_with_server(test: impl FnOnce(&str)) {
    let mut server = Command::new(env::current_exe().unwrap())
        .arg("--nocapture")
        .env(SERVER_MODE_VARIABLE, "1")
        .stdin(Stdio::piped())
        .stdout(Stdio::null())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    let mut url = String::new();
    BufReader::new(server.stderr.as_mut().unwrap()).read_line(&mut url).unwrap();
    test(url.trim());
    // `wait` closes the child's stdin, which makes it exit.
    server.wait().unwrap();
}

/// Prints the server's URL, and serves until stdin closes, which also happens if the test panics.
async fn serve() -> io::Result<()> {
    thread::spawn(|| {
        let _ = io::stdin().read_line(&mut String::new());
        std::process::exit(0);
    });
    let socket = TcpSocket::new_v4()?;
    socket.bind(([127, 0, 0, 1], 0).into())?;
    let (listener, barrier) =
        (socket.listen(CALL_COUNT as u32)?, Arc::new(Barrier::new(CALL_COUNT)));
    eprintln!("http://{}/", listener.local_addr()?);
    loop {
        tokio::spawn(handle_connection(listener.accept().await?.0, barrier.clone()));
    }
}

/// Responds only after all requests have arrived.
async fn handle_connection(mut socket: TcpStream, barrier: Arc<Barrier>) -> io::Result<()> {
    let mut lines = tokio::io::BufReader::with_capacity(256, &mut socket).lines();
    while !lines.next_line().await?.ok_or(io::ErrorKind::UnexpectedEof)?.is_empty() {}
    barrier.wait().await;
    socket.write_all(b"HTTP/1.1 200 OK\r\nconnection: close\r\ncontent-length: 2\r\n\r\nok").await
}
