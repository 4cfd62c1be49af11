//! The engine as a tower layer.

use std::error::Error as StdError;
use std::future::poll_fn;
use std::io;
use std::ops::Deref;
use std::pin::Pin;
use std::sync::{Arc, Mutex, Weak};
use std::task::{Context, Poll};

use futures_util::future::BoxFuture;
use http::{Request, Response};
use tower_layer::Layer;
use tower_service::Service;

use super::from_fn::{FaultClassifier, FnAdapter, MaybeRedirected, from_fn};
use crate::adapter::delivery::Delivery;
use crate::adapter::traits::Transport;
use crate::client::builder::ClientBuilder;
use crate::client::engine::Engine;
use crate::types::body::{Body, BoxError};
use crate::types::error::Error;
use crate::types::fault::{Fault, SendError};
use crate::types::sync::lock_unpoisoned;

/// Retries a service over `http` types. The services created by one layer share its [`Engine`], to which
/// it derefs.
///
/// The inner service takes `Request<ffetch_http::Body>`, and the outer one any body. A body that is
/// all in memory, such as `Full`, can be resent. Put a layer that follows redirects outside this one.
///
/// It needs the `tower` feature. The manual has [an example](manual/clients/index.html#tower).
#[derive(Clone, Debug)]
pub struct RetryLayer {
    engine: Engine<FnAdapter>,
    classify: FaultClassifier,
}

impl RetryLayer {
    /// Returns a builder with the default settings. Finish with [`layer`](ClientBuilder::layer).
    pub fn builder() -> ClientBuilder<FnAdapter> {
        ClientBuilder::default()
    }

    /// Sets how the inner service's errors are classified. The default is [`Fault::of`].
    ///
    /// A classifier that maps a refused connection to `NotSent`, as [`Fault::of_direct`] does, declares
    /// the service *direct*: it makes one exchange and follows no redirect. Only then is a POST resent
    /// after a refused connection, a 401, a 408 or a 429, or a credential added in a custom header.
    #[must_use]
    pub fn classify(mut self, classify: fn(&(dyn StdError + 'static)) -> Fault) -> Self {
        self.classify = classify;
        self
    }
}

impl ClientBuilder<FnAdapter> {
    /// Builds a tower layer. If an option is invalid, each call fails with that error.
    pub fn layer(self) -> RetryLayer {
        RetryLayer { engine: self.engine(), classify: Fault::of }
    }
}

impl Default for RetryLayer {
    fn default() -> Self {
        Self::builder().layer()
    }
}

impl Deref for RetryLayer {
    type Target = Engine<FnAdapter>;

    fn deref(&self) -> &Engine<FnAdapter> {
        &self.engine
    }
}

impl<S> Layer<S> for RetryLayer {
    type Service = RetryService<S>;

    fn layer(&self, inner: S) -> RetryService<S> {
        RetryService { layer: self.clone(), inner }
    }
}

/// The service that a [`RetryLayer`] creates. It is ready when the inner service is, and awaits that
/// readiness again before each retry.
#[derive(Clone, Debug)]
pub struct RetryService<S> {
    layer: RetryLayer,
    inner: S,
}

impl<S, In, Out> Service<Request<In>> for RetryService<S>
where
    S: Service<Request<Body>, Response = Response<Out>, Error: Into<BoxError>, Future: Send>
        + Clone
        + Send
        + 'static,
    In: http_body::Body<Error: Into<BoxError>> + Send + 'static,
    Out: http_body::Body<Error: Into<BoxError>> + Send + 'static,
{
    type Response = Response<Body>;
    type Error = Error;
    type Future = BoxFuture<'static, Result<Response<Body>, Error>>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Error>> {
        let convert_error = |cause: S::Error| {
            Error::from_send_error(SendError::new(Fault::Permanent, cause), "the service failed")
        };
        self.inner.poll_ready(cx).map_err(convert_error)
    }

    fn call(&mut self, request: Request<In>) -> Self::Future {
        let ready = Arc::new(Mutex::new(Some(take_ready_service(&mut self.inner))));
        let transport = ServiceTransport {
            ready: Arc::downgrade(&ready),
            service: Mutex::new(self.inner.clone()),
            classify: self.layer.classify,
        };
        let call = self.layer.engine.run(transport, request.map(|body| Body::wrap(body).settled()));
        Box::pin(ReadyCall { call, ready: Some(ready) })
    }
}

pin_project_lite::pin_project! {
    /// A call that holds the ready service during its first poll only. Readiness may reserve a permit,
    /// and a queued call that held it could starve the retry of the call that it waits for.
    struct ReadyCall<F, S> {
        #[pin]
        call: F,
        ready: Option<Arc<Mutex<Option<S>>>>,
    }
}

impl<F: Future, S> Future for ReadyCall<F, S> {
    type Output = F::Output;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<F::Output> {
        let this = self.project();
        let _ready = this.ready.take();
        this.call.poll(cx)
    }
}

/// Takes the service that was polled, which holds the readiness, and leaves a clone.
fn take_ready_service<S: Clone>(service: &mut S) -> S {
    let clone = service.clone();
    std::mem::replace(service, clone)
}

struct ServiceTransport<S> {
    ready: Weak<Mutex<Option<S>>>,
    service: Mutex<S>,
    classify: FaultClassifier,
}

impl<S, Out> ServiceTransport<S>
where
    S: Service<Request<Body>, Response = Response<Out>, Error: Into<BoxError>, Future: Send>
        + Clone
        + Send,
{
    fn call(
        &self,
        request: Request<Body>,
        delivery: Delivery,
    ) -> impl Future<Output = Result<Response<Out>, BoxError>> + Send + use<S, Out> {
        let ready = self.ready.upgrade().and_then(|ready| lock_unpoisoned(&ready).take());
        let mut service = ready.unwrap_or_else(|| lock_unpoisoned(&self.service).clone());
        async move {
            delivery.connecting(true);
            poll_fn(|cx| service.poll_ready(cx).map_err(Into::into)).await?;
            delivery.connecting(false);
            service.call(request).await.map_err(Into::into)
        }
    }
}

impl<S, Out> Transport<FnAdapter> for ServiceTransport<S>
where
    S: Service<Request<Body>, Response = Response<Out>, Error: Into<BoxError>, Future: Send>
        + Clone
        + Send
        + 'static,
    Out: http_body::Body<Error: Into<BoxError>> + Send + 'static,
{
    async fn transmit(
        &self,
        request: Request<Body>,
        body: Body,
        delivery: Delivery,
    ) -> Result<Response<Body>, SendError> {
        let may_hide_redirect = delivery.at_most_once() && self.is_redirect_possible();
        match self.call(request.map(|_| delivery.watch(body)), delivery).await {
            Ok(mut response) => {
                if may_hide_redirect {
                    response.extensions_mut().insert(MaybeRedirected);
                }
                Ok(response.map(Body::wrap))
            }
            Err(cause) => Err(SendError::new((self.classify)(&*cause), cause)),
        }
    }

    fn is_redirect_possible(&self) -> bool {
        (self.classify)(&io::Error::from(io::ErrorKind::ConnectionRefused)) != Fault::NotSent
    }

    fn detach(self) -> Option<FnAdapter> {
        let classify = self.classify;
        Some(from_fn(move |request| self.call(request, Delivery::default())).classify(classify))
    }
}
