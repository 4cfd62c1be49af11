//! A connector layer that reports to the [`PollScope`] whether a request is still connecting.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use ffetch_http::BoxError;
use futures_util::future::BoxFuture;
use tower_service::Service;

use super::resolver::rotate_if_slow;
use super::undocumented::poll_scope::PollScope;

/// reqwest clones its connector three times per request, so the inner one is cloned only to connect.
#[derive(Clone)]
pub(super) struct Connector<S>(Arc<S>);

impl<S> Connector<S> {
    pub(super) fn new(inner: S) -> Self {
        Self(Arc::new(inner))
    }
}

impl<S, Target> Service<Target> for Connector<S>
where
    S: Service<Target, Error = BoxError, Response: Send + 'static, Future: Send + 'static>,
    S: Clone + Send + 'static,
    Target: Send + 'static,
{
    type Response = S::Response;
    type Error = BoxError;
    type Future = BoxFuture<'static, Result<S::Response, BoxError>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, target: Target) -> Self::Future {
        if PollScope::current().is_pool_only {
            return Box::pin(async { Err("there is no pooled connection".into()) });
        }
        let mut inner = S::clone(&self.0);
        Box::pin(rotate_if_slow(async move {
            poll_fn(|cx| inner.poll_ready(cx)).await?;
            let mut connect = pin!(inner.call(target));
            poll_fn(|cx| {
                let result = connect.as_mut().poll(cx);
                PollScope::update(|scope| {
                    scope.is_connecting = result.is_pending();
                    scope.has_new_connection = result.is_ready();
                });
                result
            })
            .await
        }))
    }
}
