//! Typical usage compiles (lifetimes, `Send` inference) and returns the expected result.

use std::cell::Cell;
use std::error::Error;
use std::io;
use std::rc::Rc;

use ffetch_retry::{
    CancelToken, Options, Policy, Verdict, retry, retry_stream, retry_stream_from, retry_with,
};
use futures::executor::{LocalPool, block_on};
use futures::future::try_join_all;
use futures::task::LocalSpawnExt;
use futures::{StreamExt, TryStreamExt, stream};

use crate::{ms, with_constant_delay};

const OPTIONS: Options = with_constant_delay(ms(0));

#[derive(Default)]
struct Connection {
    queries: usize,
}

impl Connection {
    async fn query(&mut self, sql: &str) -> Result<usize, &'static str> {
        self.queries += 1;
        futures::future::ready(()).await;
        if self.queries < 2 { Err("busy") } else { Ok(sql.len()) }
    }
}

async fn echo_text(text: &str) -> Result<&str, Box<dyn Error + Send + Sync>> {
    Ok(text)
}

/// Uses borrowed arguments, borrowed results and hooks inside each future combinator.
async fn run_combinators() -> usize {
    let (sql, token) = (String::from("select"), CancelToken::new());
    let (mut first_connection, mut second_connection) =
        (Connection::default(), Connection::default());
    let mut retries = 0;
    let (plain, leased) = futures::join!(
        retry(|_| echo_text(&sql), OPTIONS)
            .should_retry(|error| !error.is::<io::Error>())
            .until(|text| !text.is_empty())
            .cancel_token(&token),
        retry_with(&mut first_connection, async |mut conn, _| conn.query(&sql).await, OPTIONS)
            .should_retry(|error| *error == "busy")
            .delay_with(|_, _| ms(0))
            .on_retry(|_| retries += 1),
    );
    let words = ["a", "bc"];
    let word_results =
        try_join_all(words.iter().map(|word| retry(|_| echo_text(word), OPTIONS))).await;
    let mut pool = [Connection::default(), Connection::default()];
    let lease_connection = |conn| {
        retry_with(conn, async |mut conn, _| Connection::query(&mut conn, &sql).await, OPTIONS)
    };
    let pool_results = try_join_all(pool.iter_mut().map(lease_connection)).await;
    let first = tokio::select! {
        result = retry_with(&mut second_connection, async |mut conn, _| conn.query(&sql).await, OPTIONS) => result.unwrap(),
        _ = retry(|_| crate::hang_forever(), OPTIONS).cancel_on(token.cancelled()) => 0,
    };
    plain.unwrap().len()
        + leased.unwrap()
        + word_results.unwrap().len()
        + pool_results.unwrap().len()
        + first
        + retries
}

#[tokio::test]
async fn combinators_run_inside_tokio_spawn() {
    assert_eq!(tokio::spawn(run_combinators()).await.unwrap(), 23);
}

#[test]
fn combinators_run_inside_async_std_spawn() {
    assert_eq!(block_on(async_std::task::spawn(run_combinators())), 23);
}

#[tokio::test]
async fn a_call_with_a_cancel_token_can_be_spawned() {
    let token = CancelToken::new();
    let call = retry(|_| echo_text("x"), OPTIONS).cancel_token(&token);
    assert_eq!(tokio::spawn(call).await.unwrap().unwrap(), "x");
}

fn build_policy() -> Policy {
    Policy::builder().options(OPTIONS).max_concurrent(2).build().unwrap()
}

/// Like `run_combinators`, under a borrowed and an owned `Policy`, with every call and stream
/// method.
async fn run_policy_combinators() -> usize {
    let (sql, policy, mut conn) = (String::from("select"), build_policy(), Connection::default());
    let (mut classify_count, mut delay_count) = (0, 0);
    let words = || stream::iter(sql.split('l').map(Ok::<_, io::Error>).collect::<Vec<_>>());
    let (borrowed, owned, leased, item_count) = futures::join!(
        retry(|_| echo_text(&sql), &policy)
            .key(&sql)
            .classify(|error| if error.is::<io::Error>() { Verdict::Stop } else { Verdict::Retry })
            .hedge_after(ms(20))
            .or_last_error(),
        retry(|_| echo_text(&sql), policy.clone())
            .until(|text| !text.is_empty())
            .hedge_after(ms(20)),
        retry_with(&mut conn, async |mut conn, _| conn.query(&sql).await, &policy)
            .classify(|_| {
                classify_count += 1;
                Verdict::Throttled
            })
            .retry_delay(|event| {
                delay_count += 1;
                event.delay()
            })
            .key(7),
        retry_stream(|_| async { Ok(words()) }, &policy)
            .key(&sql)
            .classify(|_| Verdict::Retry)
            .or_last_error()
            .count(),
    );
    let keys = ["a", "bc"];
    let keyed_calls =
        keys.iter().map(|key| retry(|_| echo_text(key), &policy).key(key).or_last_error());
    let word_results = try_join_all(keyed_calls).await;
    let open = |skip, _| async move { Ok(words().skip(skip)) };
    let mut resumed_stream =
        std::pin::pin!(retry_stream_from(1, open, |skip, _| *skip += 1, policy.clone()));
    let next = tokio::select! {
        word = resumed_stream.next() => word.unwrap().unwrap().len(),
        _ = retry(|_| crate::hang_forever(), &policy).key(&sql).hedge_after(ms(20)) => 0,
        _ = retry(|_| std::future::pending::<io::Result<()>>(), OPTIONS).or_last_error() => 0,
    };
    let calls = borrowed.unwrap().len()
        + owned.unwrap().len()
        + leased.unwrap()
        + word_results.unwrap().len();
    calls + item_count + next + classify_count + delay_count
}

#[tokio::test]
async fn policy_combinators_run_inside_tokio_spawn() {
    assert_eq!(tokio::spawn(run_policy_combinators()).await.unwrap(), 27);
}

#[test]
fn policy_combinators_run_inside_async_std_spawn() {
    assert_eq!(block_on(async_std::task::spawn(run_policy_combinators())), 27);
}

#[tokio::test]
async fn a_call_or_stream_with_an_owned_policy_can_be_spawned() {
    let call = retry(|_| echo_text("x"), build_policy()).key("k").classify(|_| Verdict::Retry);
    assert_eq!(tokio::spawn(call.hedge_after(ms(20)).or_last_error()).await.unwrap().unwrap(), "x");
    let retrying_stream =
        retry_stream(|_| async { Ok(stream::once(echo_text("y"))) }, build_policy())
            .or_last_error();
    assert_eq!(
        tokio::spawn(retrying_stream.try_collect::<Vec<_>>()).await.unwrap().unwrap(),
        ["y"]
    );
}

#[test]
fn a_policy_accepts_non_send_operations() {
    let (policy, value) = (build_policy(), Rc::new(1));
    let call = retry(|_| async { Ok::<_, Rc<u8>>(Rc::clone(&value)) }, &policy).hedge_after(ms(20));
    assert_eq!(block_on(call), Ok(Rc::new(1)));
    let items = || stream::iter([Ok::<_, Rc<u8>>(Rc::clone(&value))]);
    assert_eq!(block_on(retry_stream(|_| async { Ok(items()) }, &policy).count()), 1);
}

trait Store {
    fn load(&mut self, key: &str) -> impl Future<Output = anyhow::Result<usize>> + Send;
}

impl Store for Connection {
    async fn load(&mut self, key: &str) -> anyhow::Result<usize> {
        let key = retry(|_| echo_text(key), OPTIONS).await?;
        Ok(retry_with(self, async |mut this, _| this.query(key).await, OPTIONS).await?)
    }
}

#[test]
fn retry_works_in_an_async_trait_method() {
    assert_eq!(block_on(Connection::default().load("key")).unwrap(), 3);
}

#[test]
fn non_send_calls_run_on_a_local_executor() {
    let (mut pool, count) = (LocalPool::new(), Rc::new(Cell::new(0)));
    let mut shared = Rc::clone(&count);
    let task = async move {
        retry(|_| async { Err::<(), _>(shared.replace(shared.get() + 1)) }, OPTIONS)
            .await
            .unwrap_err();
        let leased =
            retry_with(&mut shared, async |n, _| Err::<(), _>(n.replace(n.get() + 1)), OPTIONS);
        leased.await.unwrap_err();
    };
    pool.spawner().spawn_local(task).unwrap();
    pool.run();
    assert_eq!(count.get(), 8);
}

#[test]
fn question_mark_converts_into_common_error_types() {
    macro_rules! assert_converts {
        ($error:expr => $($into:ty),+) => {$(
            let call = async { Ok::<(), $into>(retry(|_| async { Err($error) }, OPTIONS).await?) };
            let message = block_on(call).unwrap_err().to_string();
            assert_eq!(message, "retries exhausted after 4 attempts: down");
        )+};
    }
    assert_converts!(anyhow::anyhow!("down") => anyhow::Error, Box<dyn Error>, String);
    assert_converts!(Box::<dyn Error>::from("down") => Box<dyn Error>, String);
    assert_converts!(Box::<dyn Error + Send + Sync>::from("down") => anyhow::Error, Box<dyn Error + Send + Sync>);
    assert_converts!(String::from("down") => anyhow::Error, Box<dyn Error>, String);
    assert_converts!(io::Error::other("down") => anyhow::Error, Box<dyn Error>, io::Error);
}
