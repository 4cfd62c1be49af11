//! Passes state between a request and the callbacks of a built client.
//!
//! reqwest reports neither that it followed a redirect nor that it opened a connection. It calls
//! the redirect policy and the connector while the request is polled, so a task-local reaches both.
//!
//! The canary test fails if that changes. A callback outside a scope reports nothing, so a request
//! that stalls while connecting counts as `MaybeSent`.

use std::cell::Cell;

#[derive(Clone, Copy, Default)]
pub(crate) struct PollScope {
    /// Input to the redirect policy: how many redirects to follow. Zero returns the redirect.
    pub(crate) redirect_limit: Option<usize>,
    /// Input to the connector: fail instead of opening a connection.
    pub(crate) is_pool_only: bool,
    /// Set by the redirect policy.
    pub(crate) is_redirected: bool,
    /// Set by the connector if it was polled and is still pending.
    pub(crate) is_connecting: bool,
    /// Set by the connector when it completes.
    pub(crate) has_new_connection: bool,
}

tokio::task_local! {
    static CURRENT: Cell<PollScope>;
}

impl PollScope {
    /// Runs `poll` in this scope. Returns its result, and the scope as the callbacks left it.
    pub(crate) fn run<R>(self, poll: impl FnOnce() -> R) -> (R, Self) {
        CURRENT.sync_scope(Cell::new(self), || (poll(), Self::current()))
    }

    /// Returns the current scope, or the default if the client is used without ffetch.
    pub(crate) fn current() -> Self {
        CURRENT.try_with(Cell::get).unwrap_or_default()
    }

    /// Modifies the current scope, if there is one.
    pub(crate) fn update(modify: impl FnOnce(&mut Self)) {
        let mut scope = Self::current();
        modify(&mut scope);
        let _ = CURRENT.try_with(|current| current.set(scope));
    }
}

#[cfg(test)]
mod tests {
    use std::future::poll_fn;
    use std::pin::pin;

    use tokio::io::{AsyncReadExt, AsyncWriteExt};
    use tokio::net::TcpListener;

    use super::super::super::client::ClientState;
    use super::*;

    #[tokio::test]
    async fn reqwest_still_runs_its_callbacks_while_the_request_is_polled() {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}/", listener.local_addr().unwrap());
        tokio::spawn(async move {
            let mut sockets = Vec::new();
            for status in [302, 200] {
                let (mut socket, _) = listener.accept().await.unwrap();
                socket.read_u8().await.unwrap();
                let head =
                    format!("HTTP/1.0 {status} -\r\nlocation: /\r\ncontent-length: 0\r\n\r\n");
                socket.write_all(head.as_bytes()).await.unwrap();
                sockets.push(socket);
            }
            std::future::pending::<()>().await;
        });
        let state = ClientState::from_builder(reqwest::Client::builder().no_proxy()).unwrap();
        let (mut request, mut scopes) = (pin!(state.client.get(url).send()), Vec::new());
        let response = poll_fn(|cx| {
            let (result, scope) = PollScope::default().run(|| request.as_mut().poll(cx));
            scopes.push(scope);
            result
        });

        assert_eq!(response.await.unwrap().status(), 200);
        assert!(scopes[0].is_connecting && !scopes[0].is_redirected);
        assert!(scopes.iter().any(|scope| scope.has_new_connection));
        assert!(scopes.iter().any(|scope| scope.is_redirected));
    }
}
