//! Transfers a file, trying each source in order.

use std::future::poll_fn;
use std::io;
use std::path::{Path, PathBuf};
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use blocking::unblock;
use bytes::Bytes;
use ffetch_retry::{Clock, Sleep, ThreadClock};
use futures_util::future::select;
use http::StatusCode;

use super::partial_file::{LockResult, PartialFile};
use super::read_ahead::ReadAhead;
use super::state_file::{Checkpoint, FileIdentity, Source};
use super::storage::Storage;
use super::target::Target;
use super::template::{DownloadRequest, DownloadScope, Template};
use crate::adapter::traits::Adapter;
use crate::context::call::CallContext;
use crate::protocol::declared_length::DeclaredLength;
use crate::protocol::range::{ByteRange, RangeRequest, Segment, is_complete_representation};
use crate::protocol::validator::{Validator, strip_query};
use crate::response::reader::{convert_body_error, get_expected_length};
use crate::response::resume::build_resume_error;
use crate::types::body::{Body, BoxError, PeekedBody};
use crate::types::error::{Error, ErrorKind};
use crate::types::status_error::StatusError;

/// The maximum length buffered from the body of a response with an unexpected status.
const MAX_ERROR_BODY_LENGTH: u64 = 1024 * 1024;
const CHECKPOINT_INTERVAL: Duration = Duration::from_millis(250);
const LOCK_POLL_INTERVAL: Duration = Duration::from_millis(50);

/// A file that has been downloaded. It needs the `fs` feature.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Saved {
    /// The path that was requested.
    pub path: PathBuf,
    /// The file's length in bytes.
    pub length: u64,
    /// The number of bytes reused from an earlier download.
    pub continued_from: u64,
    /// The index of the mirror that served the last bytes, or `None` for the request's own URL.
    pub mirror: Option<usize>,
}

/// One download, across its sources and retries.
pub(super) struct Transfer<'a, A: Adapter> {
    path: &'a Path,
    target: Target,
    storage: Arc<dyn Storage>,
    checksum: Option<[u8; 32]>,
    scope: &'a DownloadScope<A>,
    /// Opened at the first response, so that a queued download holds no descriptor.
    partial_file: Option<Arc<PartialFile>>,
    continued_from: u64,
    is_waiting_for_lock: bool,
    /// Kept across responses, each of which may be shorter than the interval.
    checkpoint_timer: Option<Sleep>,
    source: SourceState<'a, A>,
}

/// The state of the current source.
struct SourceState<'a, A: Adapter> {
    template: &'a Template<A>,
    /// Cleared once a range has failed to join.
    can_continue: bool,
    /// See [`RangeRequest::is_bounded`].
    is_bounded: bool,
    declared_length: Option<DeclaredLength>,
}

impl<'a, A: Adapter> SourceState<'a, A> {
    fn new(template: &'a Template<A>) -> Self {
        Self {
            template,
            can_continue: template.can_request_ranges(),
            is_bounded: false,
            declared_length: None,
        }
    }

    fn get_validator(&self, checkpoint: &Checkpoint) -> Option<Validator> {
        checkpoint.identity.source.as_ref()?.get_validator_for(&self.template.url())
    }

    fn get_final_url(&self, response: &A::Response) -> String {
        let final_url =
            A::final_url(response).cloned().or_else(|| self.template.url().parse().ok());
        final_url.map_or_else(|| self.template.url(), |url| strip_query(&url).into())
    }
}

/// The result of one request that did not fail.
enum Step {
    Complete,
    /// The next request is for the rest of the file.
    Incomplete,
    /// The response cannot be joined to the partial file.
    Mismatch(StatusCode, &'static str),
}

impl<'a, A: Adapter> Transfer<'a, A> {
    /// Downloads to `path` from the first of `templates` that succeeds.
    pub(super) async fn run(
        path: PathBuf,
        checksum: Option<[u8; 32]>,
        storage: Arc<dyn Storage>,
        templates: &[Template<A>],
    ) -> Result<Saved, Error<A>> {
        let (scope, unresolved_path) = (templates[0].begin_scope(), path.clone());
        let target = unblock(move || Target::resolve(&unresolved_path)).await;
        let mut transfer = Transfer {
            path: &path,
            target: target.map_err(|cause| build_file_error(&path, cause))?,
            storage,
            checksum,
            scope: &scope,
            partial_file: None,
            continued_from: u64::MAX,
            is_waiting_for_lock: false,
            checkpoint_timer: None,
            source: SourceState::new(&templates[0]),
        };
        let result = transfer.try_sources(templates).await;
        if let Some(partial_file) = transfer.partial_file.take() {
            unblock(move || partial_file.close()).await;
        }
        result
    }

    async fn try_sources(&mut self, templates: &'a [Template<A>]) -> Result<Saved, Error<A>> {
        let mut earlier_errors = Vec::new();
        for (index, template) in templates.iter().enumerate() {
            self.source = SourceState::new(template);
            let result = template.retry(self.scope, self, |mut transfer, attempt| {
                Box::pin(async move {
                    let result = transfer.run_attempt().await;
                    result.map_err(|error| {
                        if transfer.can_retry(&error) { error } else { attempt.permanent(error) }
                    })
                })
            });
            let error = match result.await {
                // Outside the loop, whose timeout must not report a failure after the rename.
                Ok(()) => return self.commit(index.checked_sub(1)).await,
                Err(error) if self.is_waiting_for_lock => {
                    return Err(error.with_note(&format!(
                        "another download is writing {}",
                        self.path.display()
                    )));
                }
                Err(error) => error,
            };
            if matches!(error.kind(), ErrorKind::Aborted | ErrorKind::File)
                || error.is_total_timeout()
            {
                return Err(error);
            }
            if index + 1 == templates.len() || !self.can_restart() {
                return Err(match earlier_errors.is_empty() {
                    true => error,
                    false => error.with_note(&format!("before it, {}", earlier_errors.join("; "))),
                });
            }
            earlier_errors.push(error.to_string());
        }
        Err(Error::invalid("a download needs a source"))
    }

    /// Bytes that were written to a device or a pipe cannot be discarded.
    fn can_restart(&self) -> bool {
        !self.target.is_special || self.partial_file.as_ref().is_none_or(|file| file.length() == 0)
    }

    /// A call has already retried every other error, and resumed every body that it could.
    fn can_retry(&self, error: &Error<A>) -> bool {
        (matches!(error.kind(), ErrorKind::Resume | ErrorKind::Checksum)
            || error.is_marked_not_resumed())
            && self.can_restart()
    }

    /// Completes and verifies the partial file. It makes one request, or one for each range if the
    /// server sends less than the rest.
    async fn run_attempt(&mut self) -> Result<(), Error<A>> {
        let mut checkpoint = self.find_checkpoint().await?;
        let mut is_first_request = true;
        loop {
            let is_range_request = checkpoint.is_some();
            let (response, call) = self.send_request(checkpoint.as_ref()).await?;
            let step = self.save_response(response, &call, checkpoint).await;
            let result = match step {
                Ok(Step::Complete) => {
                    return self.verify_checksum().await.map_err(|error| call.add_context(error));
                }
                Ok(Step::Incomplete) => Ok(()),
                // The old bytes are unusable, which is no failure of this attempt.
                Ok(Step::Mismatch(..)) if is_first_request => {
                    self.source.can_continue = false;
                    Ok(())
                }
                Ok(Step::Mismatch(status, reason)) => {
                    Err(call.add_context(build_resume_error(status, reason)))
                }
                Err(error) => Err(error),
            };
            if let Err(error) = result {
                self.source.can_continue &=
                    !(is_range_request && error.kind() == ErrorKind::Resume);
                return Err(error);
            }
            is_first_request = false;
            checkpoint = self.find_checkpoint().await?;
        }
    }

    /// Returns the prefix that the current source can continue, once no other download is writing.
    async fn find_checkpoint(&mut self) -> Result<Option<Checkpoint>, Error<A>> {
        let checkpoint = match self.partial_file.clone() {
            Some(partial_file) => unblock(move || partial_file.get_checkpoint()).await,
            None => {
                self.wait_for_lock(|target, storage| {
                    Ok(PartialFile::peek_checkpoint(&target, &*storage))
                })
                .await?
            }
        };
        let Some(checkpoint) = checkpoint else { return Ok(None) };
        let validator = self.source.get_validator(&checkpoint);
        if let Some(validator) = &validator {
            let length = checkpoint.identity.length;
            self.source
                .declared_length
                .get_or_insert_with(|| DeclaredLength::new(validator, length));
        }
        let is_verifiable = validator.is_some() || self.checksum.is_some();
        Ok((self.source.can_continue && is_verifiable).then_some(checkpoint))
    }

    fn build_range_request<'v>(
        &self,
        checkpoint: &Checkpoint,
        validator: Option<&'v Validator>,
    ) -> RangeRequest<'v> {
        let total = checkpoint.identity.length;
        let missing = ByteRange { first: checkpoint.offset, last: total - 1, total };
        RangeRequest { validator, missing, is_bounded: self.source.is_bounded }
    }

    async fn send_request(
        &self,
        checkpoint: Option<&Checkpoint>,
    ) -> Result<(A::Response, Arc<CallContext<A>>), Error<A>> {
        let headers = checkpoint.map(|checkpoint| {
            let validator = self.source.get_validator(checkpoint);
            self.build_range_request(checkpoint, validator.as_ref()).build_headers()
        });
        let request = DownloadRequest {
            headers: headers.unwrap_or_default(),
            total: checkpoint.map(|checkpoint| checkpoint.identity.length),
            declared_length: self.source.declared_length.clone(),
            has_checksum: self.checksum.is_some(),
        };
        self.source.template.send(self.scope, request).await
    }

    async fn save_response(
        &mut self,
        response: A::Response,
        call: &CallContext<A>,
        checkpoint: Option<Checkpoint>,
    ) -> Result<Step, Error<A>> {
        let (status, headers) = (A::status(&response), A::response_headers(&response).into_owned());
        let (length, final_url) =
            (get_expected_length(call, &response), self.source.get_final_url(&response));
        let body = A::split(response).1;
        if is_complete_representation(status, &headers) {
            if let Some(declared) =
                length.and_then(|length| DeclaredLength::from_response(status, &headers, length))
            {
                self.source.declared_length = Some(declared);
            }
            let template = self.source.template;
            let source = Validator::from_headers(&headers)
                .and_then(|validator| Source::new(&template.url(), &final_url, &validator));
            let can_continue =
                template.can_request_ranges() && (source.is_some() || self.checksum.is_some());
            let identity =
                length.filter(|_| can_continue).map(|length| FileIdentity { length, source });
            self.continued_from = 0;
            self.run_blocking(move |file| file.restart(identity)).await?;
            self.write_body(Vec::new(), body).await?;
            return Ok(Step::Complete);
        }
        match (status, checkpoint) {
            (StatusCode::PARTIAL_CONTENT, Some(checkpoint)) => {
                // Under a checksum, a range of another source is joined too.
                let validator = self.source.get_validator(&checkpoint).filter(|validator| {
                    let source = checkpoint.identity.source.as_ref();
                    validator.matches(status, &headers)
                        && source.is_some_and(|source| source.has_final_url(&final_url))
                });
                if validator.is_none() && self.checksum.is_none() {
                    return Ok(Step::Mismatch(status, "the validator or the URL has changed"));
                }
                let source = validator.as_ref().and(checkpoint.identity.source.clone());
                let identity = FileIdentity { length: checkpoint.identity.length, source };
                let request = self.build_range_request(&checkpoint, validator.as_ref());
                match request.locate_segment(status, &headers, length) {
                    Ok(segment) => self.append_segment(checkpoint, identity, segment, body).await,
                    Err(reason) => Ok(Step::Mismatch(status, reason)),
                }
            }
            (StatusCode::RANGE_NOT_SATISFIABLE | StatusCode::OK, Some(_)) => {
                Ok(Step::Mismatch(status, "the server did not send the range"))
            }
            _ => {
                let mut peek = PeekedBody::new(body, MAX_ERROR_BODY_LENGTH);
                poll_fn(|cx| peek.poll(cx)).await;
                Err(call.add_context(StatusError::new(status, headers, peek.get_prefix()).into()))
            }
        }
    }

    async fn append_segment(
        &mut self,
        checkpoint: Checkpoint,
        identity: FileIdentity,
        segment: Segment,
        body: Body,
    ) -> Result<Step, Error<A>> {
        if segment.exceeds_buffer() {
            self.source.is_bounded = true;
            return Ok(Step::Incomplete);
        }
        let (offset, total) = (checkpoint.offset, identity.length);
        if !self.run_blocking(move |file| file.continue_from(&checkpoint, identity)).await? {
            // Another download changed the file before this one locked it, which can happen only once.
            return Ok(Step::Incomplete);
        }
        self.continued_from = self.continued_from.min(offset);
        let (first_chunk, body) = segment.open(body, || ()).await.map_err(extract_body_error)?;
        self.write_body(vec![first_chunk], body).await?;
        // A transport may end a truncated body without an error.
        match self.open_partial_file().await?.length() {
            length if length != offset + segment.length => Err(extract_body_error(
                format!("the range ended at byte {length} of {total}").into(),
            )),
            length if length == total => Ok(Step::Complete),
            _ => Ok(Step::Incomplete),
        }
    }

    /// Appends `chunks` and then `body`. Reading, writing and syncing run concurrently.
    async fn write_body(&mut self, chunks: Vec<Bytes>, mut body: Body) -> Result<(), Error<A>> {
        let (partial_file, path) = (self.open_partial_file().await?, self.path);
        let write_chunks = pin!(async {
            let (mut read_ahead, mut chunks) = (ReadAhead::default(), chunks);
            loop {
                let file = Arc::clone(&partial_file);
                let mut append = unblock(move || file.append(&chunks));
                poll_fn(|cx| {
                    read_ahead.fill(&mut body, cx);
                    Pin::new(&mut append).poll(cx)
                })
                .await?;
                poll_fn(|cx| {
                    if read_ahead.fill(&mut body, cx) { Poll::Ready(()) } else { Poll::Pending }
                })
                .await;
                chunks = std::mem::take(&mut read_ahead.chunks);
                if chunks.is_empty() {
                    return Ok(read_ahead.end.and_then(Result::err));
                }
            }
        });
        let save_checkpoints = pin!(async {
            loop {
                self.checkpoint_timer
                    .get_or_insert_with(|| sleep_real_time(CHECKPOINT_INTERVAL))
                    .await;
                self.checkpoint_timer = None;
                let file = Arc::clone(&partial_file);
                unblock(move || file.save_checkpoint()).await?;
            }
        });
        let result: io::Result<Option<BoxError>> =
            select(save_checkpoints, write_chunks).await.factor_first().0;
        match result.map_err(|cause| build_file_error(path, cause))? {
            Some(cause) => Err(extract_body_error(cause)),
            None => Ok(()),
        }
    }

    /// Discards the bytes if they do not match the checksum.
    async fn verify_checksum(&mut self) -> Result<(), Error<A>> {
        let actual = self.partial_file.as_deref().and_then(PartialFile::compute_sha256);
        let Some((expected, actual)) =
            self.checksum.zip(actual).filter(|(expected, actual)| expected != actual)
        else {
            return Ok(());
        };
        self.run_blocking(|file| file.restart(None)).await?;
        let (path, expected, actual) =
            (self.path.display(), hex::encode(expected), hex::encode(actual));
        Err(Error::new(
            ErrorKind::Checksum,
            format!("wrong checksum for {path}: its SHA-256 is {actual}, not {expected}"),
        ))
    }

    async fn commit(&mut self, mirror: Option<usize>) -> Result<Saved, Error<A>> {
        self.scope.check_abort()?;
        let length = self.run_blocking(|file| file.commit().map(|()| file.length())).await?;
        Ok(Saved { path: self.path.into(), length, continued_from: self.continued_from, mirror })
    }

    /// Runs `operation` on the partial file, on a thread that may block.
    async fn run_blocking<R: Send + 'static>(
        &mut self,
        operation: impl FnOnce(&PartialFile) -> io::Result<R> + Send + 'static,
    ) -> Result<R, Error<A>> {
        let partial_file = self.open_partial_file().await?;
        unblock(move || operation(&partial_file))
            .await
            .map_err(|cause| build_file_error(self.path, cause))
    }

    async fn open_partial_file(&mut self) -> Result<Arc<PartialFile>, Error<A>> {
        if let Some(partial_file) = &self.partial_file {
            return Ok(Arc::clone(partial_file));
        }
        let has_checksum = self.checksum.is_some();
        let opened = self.wait_for_lock(move |target, storage| {
            PartialFile::try_open(target, storage, has_checksum)
        });
        let partial_file = Arc::new(opened.await?);
        self.scope.unregister_wait();
        Ok(Arc::clone(self.partial_file.insert(partial_file)))
    }

    /// Polls `try_lock`, since a blocking lock could not be cancelled. The retry loop ends the wait
    /// at the total timeout or an abort.
    async fn wait_for_lock<R: Send + 'static>(
        &mut self,
        try_lock: impl Fn(Target, Arc<dyn Storage>) -> io::Result<LockResult<R>> + Copy + Send + 'static,
    ) -> Result<R, Error<A>> {
        loop {
            let (target, storage) = (self.target.clone(), Arc::clone(&self.storage));
            let result = unblock(move || try_lock(target, storage)).await;
            self.is_waiting_for_lock = matches!(result, Ok(LockResult::Busy));
            if let LockResult::Acquired(value) =
                result.map_err(|cause| build_file_error(self.path, cause))?
            {
                return Ok(value);
            }
            self.scope.register_wait(None);
            sleep_real_time(LOCK_POLL_INTERVAL).await;
        }
    }
}

impl<A: Adapter> Drop for Transfer<'_, A> {
    fn drop(&mut self) {
        // Closing syncs or removes the file, and a download is dropped on the executor's thread.
        if let Some(partial_file) = self.partial_file.take() {
            unblock(move || partial_file.close()).detach();
        }
    }
}

/// The disk and other processes do not follow a client's manual or paused clock.
fn sleep_real_time(duration: Duration) -> Sleep {
    ThreadClock.sleep_until(ThreadClock.now() + duration)
}

/// Returns the call's own error from inside `cause`, or else one for a range of the wrong length.
fn extract_body_error<A: Adapter>(cause: BoxError) -> Error<A> {
    match Error::<A>::find(&*cause) {
        Some(error) => Error::copy_from(error),
        None => convert_body_error(cause).mark_not_resumed("the range was discarded"),
    }
}

fn build_file_error<A>(path: &Path, cause: io::Error) -> Error<A> {
    Error::new(ErrorKind::File, format!("cannot write {}", path.display())).with_cause(cause)
}
