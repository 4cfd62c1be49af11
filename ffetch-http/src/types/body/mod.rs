//! The client-independent body of a request or a response.

mod buffering;
mod repr;
mod wrappers;

use ffetch_retry::internal::platform::{MaybeSend, sendable};

pub(crate) use buffering::{ChunkBuffer, PeekedBody};
pub use repr::Body;
pub use wrappers::BoxError;

pub(crate) type HookFuture<T> = futures_util::future::BoxFuture<'static, Result<T, BoxError>>;

pub(crate) fn box_hook_future<T>(
    future: impl Future<Output = Result<T, BoxError>> + MaybeSend + 'static,
) -> HookFuture<T> {
    Box::pin(sendable(future))
}
