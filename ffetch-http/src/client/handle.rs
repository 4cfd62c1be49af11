//! The client: an engine and an adapter.

use std::fmt;
use std::ops::Deref;

use super::engine::Engine;
use crate::adapter::traits::Adapter;
use crate::types::error::Error;
use crate::types::platform::CallerResponse;

/// An HTTP client whose calls are retried. Clones share the breaker, the limits and the pending calls.
///
/// It derefs to its [`Engine`], which has `pending`, `abort_all`, `idle`, `circuit_open` and `stats`.
///
/// ```
/// # #[cfg(feature = "test-util")] futures::executor::block_on(async {
/// # use ffetch_http::{BoxError, Client, mock::{Mock, ok, status}};
/// let client: Client = Client::builder().retries(2).mock(&Mock::script([status(503), ok("hello")]));
/// assert_eq!(client.get("https://api.example.com/").recv_text().await?.body, "hello");
/// assert_eq!(client.stats().retries, 1);
/// # Ok::<(), BoxError>(()) }).unwrap();
/// ```
#[derive(Clone)]
pub struct Client<A: Adapter = crate::FnAdapter> {
    pub(crate) engine: Engine<A>,
    pub(crate) adapter: A,
}

impl<A: Adapter> Client<A> {
    /// Sends a request of the client's own type.
    ///
    /// # Errors
    ///
    /// The call returned no response: see [`ErrorKind`](crate::ErrorKind). No status is an error.
    pub fn execute(
        &self,
        request: A::Request,
    ) -> impl Future<Output = Result<CallerResponse<A::Response>, Error<A>>> + Send + use<A> {
        self.engine.run(self.adapter.clone(), request)
    }

    /// Returns the adapter, which holds the underlying HTTP client.
    pub fn adapter(&self) -> &A {
        &self.adapter
    }
}

impl<A: Adapter> Deref for Client<A> {
    type Target = Engine<A>;

    fn deref(&self) -> &Engine<A> {
        &self.engine
    }
}

impl<A: Adapter> fmt::Debug for Client<A> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Client").field(&self.engine).finish()
    }
}
