//! The setters that the client's builder and the request's builder have in common.

/// Defines the setters. The builder must have `update_settings`, which passes its `Settings` to a closure.
macro_rules! impl_setters {
    () => {
        fn set_call(self, change: impl FnOnce(&mut ffetch_retry::internal::CallSettings)) -> Self {
            self.update_settings(|settings| change(&mut settings.call))
        }

        ffetch_retry::call_setters!(
            backoff: "200 ms",
            attempt_timeout: "Sets the timeout for the response headers, which is also the default `read_timeout`. Progress on a \
                large or streamed upload restarts it. The default is 30 s, and `None` turns it off."
        );

        /// Sets whether the request is safe to resend, regardless of its method and `Idempotency-Key`.
        /// By default it is if it has that header, or is a GET, HEAD, OPTIONS, TRACE, PUT or DELETE.
        pub fn idempotent(self, idempotent: bool) -> Self {
            self.update_settings(|settings| settings.idempotent = Some(idempotent))
        }

        /// Adds a random `Idempotency-Key` to a write that has none, which makes it safe to resend. All
        /// attempts use the same key. Use it only if the server honours the header. It is off by
        /// default.
        pub fn idempotency_key(self) -> Self {
            self.update_settings(|settings| settings.idempotency_key = true)
        }

        /// Sets the timeout for each chunk of the body. The default is the attempt timeout, and `None`
        /// disables it.
        pub fn read_timeout(self, timeout: impl Into<Option<std::time::Duration>>) -> Self {
            self.update_settings(|settings| settings.read_timeout = Some(timeout.into()))
        }

        /// Treats a response body as stalled if it delivers less than `bytes_per_second` during a
        /// `window` of waiting. It is then resumed or retried, and its bytes do not reset the retry count.
        /// Time between the caller's reads is not counted. It is off by default, or if either value is zero.
        pub fn min_speed(self, bytes_per_second: u64, window: std::time::Duration) -> Self {
            self.update_settings(|settings| settings.min_speed = $crate::settings::min_speed::MinSpeed::new(bytes_per_second, window))
        }

        /// Reads the body within the attempt, so that an interrupted one is retried like any other
        /// failure. It is off by default, except in `recv_bytes`, `recv_text` and `recv_json`.
        pub fn buffered(self) -> Self {
            self.update_settings(|settings| settings.buffered = true)
        }

        /// Streams the body to the caller. This is the default, and undoes `buffered`.
        pub fn streamed(self) -> Self {
            self.update_settings(|settings| settings.buffered = false)
        }

        /// Limits a buffered body to `bytes`. A larger one is a `TooLarge` error. The default is 256 MiB.
        pub fn max_buffer(self, bytes: u64) -> Self {
            self.update_settings(|settings| settings.max_buffer = bytes)
        }

        /// Sets whether an interrupted streamed GET body is resumed. The default is true.
        pub fn resume(self, resume: bool) -> Self {
            self.update_settings(|settings| settings.resume = resume)
        }

        /// Follows at most `count` redirects, and fails at the next. With 0, the redirect is returned as
        /// the response. The default is 10. It is an error on a client that follows redirects by itself.
        pub fn max_redirects(self, count: usize) -> Self {
            self.update_settings(|settings| settings.max_redirects = Some(count))
        }

        /// Sends a hedged copy of a GET, HEAD or OPTIONS that has no response after `delay`. The default
        /// is `None`.
        ///
        /// ```
        /// # #[cfg(feature = "test-util")] futures::executor::block_on(async {
        /// # use ffetch_http::{BoxError, Client, mock::{Mock, hang, ok}};
        /// # use std::time::Duration;
        /// let server = Mock::script([hang(), ok("the hedge")]);
        /// let client: Client = Client::builder().hedge_after(Duration::from_millis(20)).mock(&server);
        /// assert_eq!(client.get("https://api.example.com/").recv_text().await?.body, "the hedge");
        /// # Ok::<(), BoxError>(()) }).unwrap();
        /// ```
        pub fn hedge_after(self, delay: impl Into<Option<std::time::Duration>>) -> Self {
            self.update_settings(|settings| settings.hedge_after = delay.into())
        }

        /// Replaces the retry predicate with `rule`, which is called for every outcome, including
        /// successes. It cannot exceed `retries`, or make a request safe to resend: `idempotent` does
        /// that. The default is [`Outcome::is_transient`](crate::Outcome::is_transient).
        pub fn should_retry(
            self,
            rule: impl Fn(&$crate::Outcome<'_, A>) -> bool + $crate::internal::platform::MaybeSend + $crate::internal::platform::MaybeSync + 'static,
        ) -> Self {
            let classifier = move |outcome: &$crate::Outcome<'_, A>| $crate::protocol::classify::HookDecision::Retry(rule(outcome));
            self.update_settings(|settings| settings.hooks_mut().classifier = Some(ffetch_retry::shared!(classifier(outcome))))
        }

        /// Classifies each outcome as a [`Verdict`](crate::Verdict), or `None` for the default
        /// classification. It replaces `should_retry`, and the breaker and the rate limiter also use its
        /// result.
        ///
        /// `Throttled` for a response declares that the server did not apply the request, so a write is
        /// resent too, unless it was redirected. `Retry` does not make a request safe to resend.
        ///
        /// ```
        /// # #[cfg(feature = "test-util")] futures::executor::block_on(async {
        /// # use ffetch_http::{BoxError, Client, Verdict, mock::{Mock, ok, status}};
        /// let server = Mock::script([status(400).body("try again"), ok("done")]);
        /// let client: Client = Client::builder()
        ///     .classify(|outcome| (outcome.body()? == b"try again").then_some(Verdict::Retry))
        ///     .mock(&server);
        /// assert_eq!(client.get("https://api.example.com/").recv_text().await?.body, "done");
        /// # Ok::<(), BoxError>(()) }).unwrap();
        /// ```
        pub fn classify<V: Into<Option<$crate::Verdict>>>(
            self,
            classify: impl Fn(&$crate::Outcome<'_, A>) -> V + $crate::internal::platform::MaybeSend + $crate::internal::platform::MaybeSync + 'static,
        ) -> Self {
            let classifier = move |outcome: &$crate::Outcome<'_, A>| {
                $crate::protocol::classify::HookDecision::Verdict(classify(outcome).into())
            };
            self.update_settings(|settings| settings.hooks_mut().classifier = Some(ffetch_retry::shared!(classifier(outcome))))
        }

        /// Replaces the retry delay. `delay` receives the default, which is Retry-After or else the
        /// backoff. If Retry-After exceeds `max_retry_after`, `delay` must return less than that, or the
        /// call ends.
        pub fn retry_delay(
            self,
            delay: impl Fn(&$crate::Retrying<'_, A>) -> std::time::Duration + $crate::internal::platform::MaybeSend + $crate::internal::platform::MaybeSync + 'static,
        ) -> Self {
            self.update_settings(|settings| settings.hooks_mut().retry_delay = Some(ffetch_retry::shared!(delay(retrying))))
        }

        /// Calls `hook` once, when the call begins.
        pub fn before(self, hook: impl Fn(&A::Request) + $crate::internal::platform::MaybeSend + $crate::internal::platform::MaybeSync + 'static) -> Self {
            self.update_settings(|settings| settings.hook_list_mut(|hooks| &mut hooks.before).push(ffetch_retry::shared!(hook(request))))
        }

        /// Passes a fresh copy of the request, with its body, through `hook` before every attempt,
        /// hedge and resume. It runs within the attempt timeout, and its error ends the call.
        pub fn transform_request<F, Fut>(self, hook: F) -> Self
        where
            F: Fn(A::Request, $crate::AttemptContext) -> Fut + $crate::internal::platform::MaybeSend + $crate::internal::platform::MaybeSync + 'static,
            Fut: Future<Output = Result<A::Request, $crate::BoxError>> + $crate::internal::platform::MaybeSend + 'static,
        {
            let hook = move |request, context| $crate::types::body::box_hook_future(hook(request, context));
            self.update_settings(|settings| settings.hook_list_mut(|hooks| &mut hooks.transform_request).push(ffetch_retry::shared!(hook(request, context))))
        }

        /// Calls `hook` before each retry delay, including those of a resumed download.
        ///
        /// ```
        /// # #[cfg(feature = "test-util")] futures::executor::block_on(async {
        /// # use ffetch_http::{BoxError, Client, mock::{Mock, ok, status}};
        /// let (log, lines) = std::sync::mpsc::channel();
        /// let client: Client = Client::builder()
        ///     .on_retry(move |retrying| log.send(retrying.to_string()).unwrap())
        ///     .mock(&Mock::script([status(503), ok("")]));
        ///
        /// client.get("https://api.example.com/").send().await?;
        /// assert!(lines.try_recv()?.contains("503"));
        /// # Ok::<(), BoxError>(()) }).unwrap();
        /// ```
        pub fn on_retry(
            self,
            hook: impl Fn(&$crate::Retrying<'_, A>) + $crate::internal::platform::MaybeSend + $crate::internal::platform::MaybeSync + 'static,
        ) -> Self {
            self.update_settings(|settings| settings.hook_list_mut(|hooks| &mut hooks.on_retry).push(ffetch_retry::shared!(hook(retrying))))
        }

        /// Calls `hook` when a hedge is sent.
        pub fn on_hedge(self, hook: impl Fn(&A::Request) + $crate::internal::platform::MaybeSend + $crate::internal::platform::MaybeSync + 'static) -> Self {
            self.update_settings(|settings| settings.hook_list_mut(|hooks| &mut hooks.on_hedge).push(ffetch_retry::shared!(hook(request))))
        }

        /// Passes the final response through `hook`, whatever its status. Its error ends the call.
        pub fn transform_response<F, Fut>(self, hook: F) -> Self
        where
            F: Fn(A::Response) -> Fut + $crate::internal::platform::MaybeSend + $crate::internal::platform::MaybeSync + 'static,
            Fut: Future<Output = Result<A::Response, $crate::BoxError>> + $crate::internal::platform::MaybeSend + 'static,
        {
            let hook = move |response| $crate::types::body::box_hook_future(hook(response));
            self.update_settings(|settings| settings.hook_list_mut(|hooks| &mut hooks.transform_response).push(ffetch_retry::shared!(hook(response))))
        }

        /// Calls `hook` once when the call ends, with any result. A streamed body is still unread at
        /// that point.
        pub fn on_complete(
            self,
            hook: impl Fn(&$crate::Completion<'_, A>) + $crate::internal::platform::MaybeSend + $crate::internal::platform::MaybeSync + 'static,
        ) -> Self {
            self.update_settings(|settings| settings.hook_list_mut(|hooks| &mut hooks.on_complete).push(ffetch_retry::shared!(hook(completion))))
        }

        /// Calls `hook` for each chunk of the response's body, buffered or streamed.
        pub fn on_progress(self, hook: impl Fn($crate::Progress) + $crate::internal::platform::MaybeSend + $crate::internal::platform::MaybeSync + 'static) -> Self {
            self.update_settings(|settings| settings.hook_list_mut(|hooks| &mut hooks.on_progress).push(ffetch_retry::shared!(hook(progress))))
        }

        /// Calls `hook` when a call opens the circuit, and for each call that the open circuit rejects.
        pub fn on_circuit_open(
            self,
            hook: impl Fn(&A::Request, $crate::OpenReason) + $crate::internal::platform::MaybeSend + $crate::internal::platform::MaybeSync + 'static,
        ) -> Self {
            self.update_settings(|settings| settings.hook_list_mut(|hooks| &mut hooks.on_circuit_open).push(ffetch_retry::shared!(hook(request, reason))))
        }

        /// Calls `hook` when a probe closes the circuit.
        pub fn on_circuit_close(
            self,
            hook: impl Fn(&A::Request, &A::Response) + $crate::internal::platform::MaybeSend + $crate::internal::platform::MaybeSync + 'static,
        ) -> Self {
            self.update_settings(|settings| settings.hook_list_mut(|hooks| &mut hooks.on_circuit_close).push(ffetch_retry::shared!(hook(request, response))))
        }
    };
}
pub(crate) use impl_setters;
