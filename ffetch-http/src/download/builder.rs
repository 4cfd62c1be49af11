//! The builder of a download.

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use futures_util::future::BoxFuture;

use super::storage::SystemStorage;
use super::transfer::{Saved, Transfer};
use crate::adapter::traits::Adapter;
use crate::client::request_builder::RequestBuilder;
use crate::types::error::Error;

/// A download to a file, which starts when it is awaited. It needs the `fs` feature.
///
/// The bytes go to a partial file beside the path, which is renamed only when it is complete,
/// checked and synced. A later download continues a partial file, after a crash too. A body that
/// cannot be continued, or that fails its checksum, is retried from its first byte. A second download
/// to the same path waits for the first. File I/O runs on other threads.
///
/// # Errors
///
/// Those of any call, or `Status` if the status is not 200 or 203, `File` if the file cannot be written,
/// and `Checksum` if its SHA-256 does not match.
#[must_use = "a download does nothing unless awaited"]
pub struct Download<A: Adapter> {
    request: RequestBuilder<A>,
    path: PathBuf,
    mirrors: Vec<String>,
    sha256: Option<String>,
}

impl<A: Adapter> RequestBuilder<A> {
    /// Saves the body to the file at `path`: see [`Download`]. It needs the `fs` feature.
    ///
    /// ```
    /// # #[cfg(feature = "test-util")] futures::executor::block_on(async {
    /// # use ffetch_http::{BoxError, Client, mock::{Mock, ok, status}};
    /// # let path = std::env::temp_dir().join(format!("ffetch-download-{}.txt", std::process::id()));
    /// let client: Client = Client::builder().mock(&Mock::script([status(404), ok("hello")]));
    /// let saved = client
    ///     .get("https://example.com/hello.txt")
    ///     .download(&path)
    ///     .mirror("https://mirror.example.org/hello.txt")
    ///     .sha256("2cf24dba5fb0a30e26e83b2ac5b9e29e1b161e5c1fa7425e73043362938b9824")
    ///     .await?;
    /// assert_eq!((saved.length, saved.mirror), (5, Some(0)));
    /// # std::fs::remove_file(path)?;
    /// # Ok::<(), BoxError>(()) }).unwrap();
    /// ```
    pub fn download(self, path: impl AsRef<Path>) -> Download<A> {
        Download { request: self, path: path.as_ref().into(), mirrors: Vec::new(), sha256: None }
    }
}

impl<A: Adapter> Download<A> {
    /// Adds a URL to try after the earlier ones fail for any reason, including a 404 or a checksum
    /// mismatch. On another origin it receives no secret header, as after a redirect. By default there
    /// are no mirrors.
    pub fn mirror(mut self, url: impl AsRef<str>) -> Self {
        self.mirrors.push(url.as_ref().into());
        self
    }

    /// Accepts only a file with this SHA-256, in hexadecimal of either case. Bytes from two mirrors, or
    /// from a server that sends no validator, can then be joined. By default there is no checksum.
    pub fn sha256(mut self, hex: impl AsRef<str>) -> Self {
        self.sha256 = Some(hex.as_ref().trim().into());
        self
    }
}

impl<A: Adapter> IntoFuture for Download<A> {
    type Output = Result<Saved, Error<A>>;
    type IntoFuture = BoxFuture<'static, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(async move {
            let mut checksum = self.sha256.as_ref().map(|_| [0; 32]);
            if let (Some(text), Some(bytes)) = (&self.sha256, &mut checksum) {
                hex::decode_to_slice(text, bytes)
                    .map_err(|_| Error::invalid("`sha256` must be 64 hexadecimal digits"))?;
            }
            let templates = self.request.into_templates(&self.mirrors)?;
            Transfer::run(self.path, checksum, Arc::new(SystemStorage), &templates).await
        })
    }
}

impl<A: Adapter> fmt::Debug for Download<A> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Download")
            .field("request", &self.request)
            .field("path", &self.path)
            .finish_non_exhaustive()
    }
}
