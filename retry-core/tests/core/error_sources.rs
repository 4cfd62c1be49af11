//! The source chain of an operation's error is preserved by `or_last_error` and by `?`.

use std::error::Error;
use std::fmt::{self, Display};
use std::io;
use std::sync::Arc;

use ffetch_retry::{CancelToken, ManualClock, Options, StopReason, Stopped, retry, retry_blocking};

use crate::{secs, with_constant_delay};

type BoxError = Box<dyn Error + Send + Sync>;

const TWO_ATTEMPTS: Options =
    with_constant_delay(secs(0)).retries(1).attempt_timeout(Some(secs(1)));

/// An error whose `Display` omits its source, as is conventional.
#[derive(Debug)]
enum AppError {
    Query(io::Error),
    Stopped(Stopped),
}

impl fmt::Display for AppError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the query failed")
    }
}

impl Error for AppError {
    fn source(&self) -> Option<&(dyn Error + 'static)> {
        match self {
            Self::Query(cause) => Some(cause),
            Self::Stopped(cause) => Some(cause),
        }
    }
}

impl From<Stopped> for AppError {
    fn from(stopped: Stopped) -> Self {
        Self::Stopped(stopped)
    }
}

fn build_connection_error() -> AppError {
    AppError::Query(io::Error::new(io::ErrorKind::ConnectionRefused, "connection refused"))
}

fn build_anyhow_error() -> anyhow::Error {
    anyhow::Error::new(build_connection_error()).context("loading the user")
}

fn format_chain(error: &(dyn Error + 'static)) -> String {
    let sources = std::iter::successors(Some(error), |&error| error.source());
    sources.map(ToString::to_string).collect::<Vec<_>>().join(": ")
}

fn fail_every_attempt<E: From<Stopped> + Display + 'static>(error: fn() -> E) -> E {
    retry_blocking(|_| Err::<(), _>(error()), TWO_ATTEMPTS).or_last_error().run().unwrap_err()
}

fn fail_then_time_out<E: From<Stopped> + Display + 'static>(error: fn() -> E) -> E {
    let clock = ManualClock::new();
    let operation = |attempt: ffetch_retry::Attempt| async move {
        if attempt.number() == 1 { Err::<(), _>(error()) } else { std::future::pending().await }
    };
    clock.run(retry(operation, TWO_ATTEMPTS).clock(clock.clone()).or_last_error()).unwrap_err()
}

#[test]
fn or_last_error_returns_the_operation_error_unchanged() {
    assert!(fail_every_attempt(build_anyhow_error).root_cause().is::<io::Error>());
    assert!(fail_every_attempt(|| BoxError::from(build_connection_error())).is::<AppError>());
    assert!(
        fail_every_attempt(|| Box::<dyn Error>::from(build_connection_error())).is::<AppError>()
    );
    assert_eq!(fail_every_attempt(|| io::Error::from_raw_os_error(2)).raw_os_error(), Some(2));
    assert_eq!(fail_every_attempt(|| String::from("down")), "down");
    assert!(matches!(fail_every_attempt(build_connection_error), AppError::Query(_)));
}

#[test]
fn after_a_timeout_or_last_error_returns_stopped_with_the_previous_source_chain() {
    let io = fail_then_time_out(|| io::Error::other(build_connection_error()));
    assert_eq!(io.kind(), io::ErrorKind::TimedOut);
    let anyhow = fail_then_time_out(build_anyhow_error);
    assert_eq!(anyhow.downcast_ref::<Stopped>().unwrap().reason(), StopReason::AttemptTimeout);
    for message in [
        format_chain(&io),
        format!("{anyhow:#}"),
        format_chain(&*fail_then_time_out(|| BoxError::from(build_connection_error()))),
        fail_then_time_out(|| String::from("connection refused")),
    ] {
        assert!(message.contains("attempt timed out after 2 attempts"), "{message}");
        assert!(message.contains("connection refused"), "{message}");
    }
    // For any other error type, only the `Display` message is available.
    let message = format_chain(&fail_then_time_out(build_connection_error));
    assert!(message.ends_with("attempt timed out after 2 attempts: the query failed"), "{message}");
}

#[test]
fn or_last_error_reports_cancellation_instead_of_the_last_error() {
    let token = CancelToken::new();
    let call = retry_blocking(|_| Err::<(), _>(build_connection_error()), TWO_ATTEMPTS)
        .on_retry(|_| token.cancel());
    let error = call.cancel_token(&token).or_last_error().run().unwrap_err();
    assert!(matches!(error, AppError::Stopped(stop) if stop.reason() == StopReason::Cancelled));
}

fn convert_with_question_mark<E, Into: From<ffetch_retry::RetryError<E>>>(
    error: fn() -> E,
) -> Into {
    let call = || Ok::<(), Into>(retry_blocking(|_| Err(error()), TWO_ATTEMPTS).run()?);
    call().err().unwrap()
}

#[test]
fn question_mark_conversion_prints_each_source_once() {
    for message in [
        format!(
            "{:#}",
            convert_with_question_mark::<_, anyhow::Error>(|| io::Error::other(
                build_connection_error()
            ))
        ),
        format!("{:#}", convert_with_question_mark::<_, anyhow::Error>(build_anyhow_error)),
        format!(
            "{:#}",
            convert_with_question_mark::<_, anyhow::Error>(|| BoxError::from(
                build_connection_error()
            ))
        ),
        format_chain(&*convert_with_question_mark::<_, BoxError>(|| {
            Arc::<dyn Error + Send + Sync>::from(BoxError::from(build_connection_error()))
        })),
        format_chain(&*convert_with_question_mark::<_, Box<dyn Error>>(|| {
            Box::<dyn Error>::from(build_connection_error())
        })),
        format_chain(
            &retry_blocking(|_| Err::<(), _>(build_connection_error()), TWO_ATTEMPTS)
                .run()
                .unwrap_err()
                .boxed(),
        ),
        convert_with_question_mark::<_, String>(|| BoxError::from(build_connection_error())),
        format_chain(&*convert_with_question_mark::<_, BoxError>(build_anyhow_error)),
        format_chain(&convert_with_question_mark::<_, io::Error>(|| {
            io::Error::other(build_connection_error())
        })),
        convert_with_question_mark::<_, String>(build_anyhow_error),
    ] {
        assert_eq!(message.matches("the query failed").count(), 1, "{message}");
        assert_eq!(message.matches("connection refused").count(), 1, "{message}");
    }
}

#[test]
fn a_string_error_is_printed_once() {
    let message =
        format_chain(&*convert_with_question_mark::<_, BoxError>(|| String::from("down")));
    assert_eq!(message, "retries exhausted after 2 attempts: down");
}

#[test]
fn the_source_of_a_boxed_error_can_be_downcast() {
    let report =
        convert_with_question_mark::<_, anyhow::Error>(|| BoxError::from(build_connection_error()));
    assert!(report.root_cause().is::<io::Error>());
}

/// Its `Display` omits the password, and its derived `Debug` does not.
#[derive(Debug)]
enum LoginError {
    Denied {
        #[expect(dead_code, reason = "only `Debug` reads it")]
        password: &'static str,
    },
    Stopped(Stopped),
}

impl Display for LoginError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if matches!(self, Self::Denied { .. }) { "access denied" } else { "stopped" })
    }
}

impl Error for LoginError {
    fn source(&self) -> Option<&(dyn Error + 'static)> {
        if let Self::Stopped(stopped) = self { Some(stopped) } else { None }
    }
}

impl From<Stopped> for LoginError {
    fn from(stopped: Stopped) -> Self {
        Self::Stopped(stopped)
    }
}

#[test]
fn no_message_in_the_chain_contains_the_debug_form() {
    const DENIED: LoginError = LoginError::Denied { password: "hunter2" };
    for message in [
        format!("{:#}", convert_with_question_mark::<_, anyhow::Error>(|| DENIED)),
        format!("{:?}", convert_with_question_mark::<_, anyhow::Error>(|| DENIED)),
        format!("{:#}", convert_with_question_mark::<_, anyhow::Error>(|| BoxError::from(DENIED))),
        format_chain(&convert_with_question_mark::<_, io::Error>(|| io::Error::other(DENIED))),
        convert_with_question_mark::<_, String>(|| DENIED),
        format_chain(&fail_then_time_out(|| DENIED)),
        format_chain(&fail_then_time_out(|| io::Error::other(DENIED))),
        format_chain(&*fail_then_time_out(|| BoxError::from(DENIED))),
    ] {
        assert!(message.contains("access denied") && !message.contains("hunter2"), "{message}");
    }
}
