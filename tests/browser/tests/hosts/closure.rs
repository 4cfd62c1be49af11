//! Retrying closures, with and without a policy.

use std::future::pending;
use std::time::Duration;

use ffetch_browser_tests::{cross_platform_test, ms, sleep};
use ffetch_retry::{Backoff, Breaker, CancelToken, Options, Policy, Rate, StopReason, retry};
use futures_util::future::{join, join_all};
use web_time::Instant;

#[cross_platform_test]
async fn backoff_delays_and_attempt_timeouts_elapse_in_real_time() {
    let options = Options::new().backoff(Backoff::constant(ms(30))).attempt_timeout(Some(ms(40)));
    let (started_at, mut attempts) = (Instant::now(), 0);
    let result = retry(
        |_| {
            attempts += 1;
            let attempt = attempts;
            async move {
                match attempt {
                    1 => Err("down"),
                    2 => pending().await,
                    _ => Ok(attempt),
                }
            }
        },
        options,
    );
    assert_eq!(result.await.unwrap(), 3);
    assert!(started_at.elapsed() >= ms(100), "{:?}", started_at.elapsed());
}

#[cross_platform_test]
async fn a_timeout_that_overflows_set_timeout_does_not_fire_immediately() {
    let options =
        Options::new().retries(0).attempt_timeout(Some(Duration::from_secs(30 * 24 * 3600)));
    let result = retry(
        |_| async {
            sleep(ms(50)).await;
            Ok::<_, ()>(1)
        },
        options,
    );
    assert_eq!(result.await.unwrap(), 1);
}

#[cross_platform_test]
async fn a_cancel_token_interrupts_the_backoff() {
    let (token, options) =
        (CancelToken::new(), Options::new().backoff(Backoff::constant(ms(60_000))));
    let call = retry(|_| async { Err::<(), _>("down") }, options).cancel_token(&token);
    let cancel = async {
        sleep(ms(10)).await;
        token.cancel();
    };
    assert_eq!(join(call, cancel).await.0.unwrap_err().reason(), StopReason::Cancelled);
}

#[cross_platform_test]
async fn a_policy_opens_its_circuit_and_closes_it() {
    let breaker = Breaker::consecutive(1, ms(300));
    let policy = Policy::builder().retries(0).breaker(breaker).build().unwrap();
    retry(|_| async { Err::<(), _>("down") }, &policy).await.unwrap_err();
    let call_successfully = || retry(|_| async { Ok::<_, &str>(1) }, &policy);
    assert_eq!(call_successfully().await.unwrap_err().reason(), StopReason::CircuitOpen);
    sleep(ms(400)).await;
    assert_eq!(call_successfully().await.unwrap(), 1);
}

#[cross_platform_test]
async fn a_policy_enforces_its_rate_limit() {
    let policy = Policy::builder().rate_limit(Rate::per_second(50).burst(1)).build().unwrap();
    let started_at = Instant::now();
    let calls = (0..11).map(|_| retry(|_| async { Ok::<_, ()>(()) }, &policy));
    assert!(join_all(calls).await.iter().all(Result::is_ok));
    assert!(started_at.elapsed() >= ms(180), "{:?}", started_at.elapsed());
}
