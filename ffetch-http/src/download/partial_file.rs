//! The partial file, which has one writer at a time. Every function blocks.
//!
//! At every instant, the state file on disk describes only bytes that are on disk:
//!
//! - The partial file is synced before a state file counts its bytes.
//! - A state file is synced under a temporary name, and then renamed.
//! - An outdated state file is durably removed or replaced before any byte is written.

use std::fs::{self, File, OpenOptions, TryLockError};
use std::io::{self, BufRead, BufReader, ErrorKind, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};
use std::sync::atomic::{
    AtomicU64,
    Ordering::{Acquire, Release},
};
use std::sync::{Arc, Mutex, MutexGuard};

use bytes::Bytes;
use same_file::Handle;
use sha2::{Digest, Sha256};

use super::state_file::{Checkpoint, FileIdentity};
use super::storage::Storage;
use super::target::Target;
use crate::types::sync::lock_unpoisoned;

/// How other writers are excluded.
enum Mode {
    /// The partial file that later downloads continue, under an exclusive lock.
    Locked,
    /// A file with a unique name and no state file, because the file system has no locks.
    Private(PathBuf),
    /// The target itself, which is a device or a pipe.
    Direct,
}

/// Where both mutexes are locked, `writer` is first. A sync locks only `durability`, so that it never
/// delays a write.
pub(super) struct PartialFile {
    target: Target,
    storage: Arc<dyn Storage>,
    mode: Mode,
    file: File,
    length: AtomicU64,
    writer: Mutex<Writer>,
    durability: Mutex<Durability>,
}

struct Writer {
    hasher: Option<Sha256>,
    /// The file's cursor and `hasher` are at `length`, and the file ends there.
    is_positioned: bool,
    has_failed: bool,
    is_closed: bool,
}

struct Durability {
    /// `None` if the bytes cannot be continued, and after `close`.
    identity: Option<FileIdentity>,
    synced_length: u64,
    /// After a failed sync the kernel may discard the pages, and report success for the next sync.
    sync_error: Option<ErrorKind>,
}

/// The result of an operation that needs the partial file's lock.
pub(super) enum LockResult<T> {
    Acquired(T),
    Busy,
}

impl PartialFile {
    /// Reads an earlier download's checkpoint, without creating a file or keeping a descriptor.
    pub(super) fn peek_checkpoint(
        target: &Target,
        storage: &dyn Storage,
    ) -> LockResult<Option<Checkpoint>> {
        let file = File::options().read(true).write(true).open(&target.partial);
        match file.as_ref().map(|file| storage.try_lock(file)) {
            Ok(Ok(())) if !target.is_special => LockResult::Acquired(Checkpoint::load(target)),
            Ok(Err(TryLockError::WouldBlock)) => LockResult::Busy,
            _ => LockResult::Acquired(None),
        }
    }

    /// Opens the file exclusively.
    pub(super) fn try_open(
        target: Target,
        storage: Arc<dyn Storage>,
        has_checksum: bool,
    ) -> io::Result<LockResult<Self>> {
        let LockResult::Acquired((file, mode)) = open_exclusive(&target, &*storage)? else {
            return Ok(LockResult::Busy);
        };
        let checkpoint = matches!(mode, Mode::Locked).then(|| Checkpoint::load(&target)).flatten();
        let length = checkpoint.as_ref().map_or(0, |checkpoint| checkpoint.offset);
        let identity = checkpoint.map(|checkpoint| checkpoint.identity);
        let hasher = has_checksum.then(Sha256::new);
        Ok(LockResult::Acquired(Self {
            target,
            storage,
            mode,
            file,
            length: AtomicU64::new(length),
            writer: Mutex::new(Writer {
                hasher,
                is_positioned: false,
                has_failed: false,
                is_closed: false,
            }),
            durability: Mutex::new(Durability {
                identity,
                synced_length: length,
                sync_error: None,
            }),
        }))
    }

    /// Returns the number of valid bytes, without blocking.
    pub(super) fn length(&self) -> u64 {
        self.length.load(Acquire)
    }

    /// Returns the checkpoint that this download can continue from, including unsynced bytes.
    pub(super) fn get_checkpoint(&self) -> Option<Checkpoint> {
        Checkpoint::new(lock_unpoisoned(&self.durability).identity.clone()?, self.length())
    }

    /// Discards the bytes, and prepares for a file that can be continued if it has an `identity`.
    pub(super) fn restart(&self, identity: Option<FileIdentity>) -> io::Result<()> {
        let (mut writer, mut durability) = (self.lock_writer()?, lock_unpoisoned(&self.durability));
        match self.mode {
            Mode::Direct => return Ok(()),
            Mode::Locked => {
                self.check_ownership()?;
                remove_if_exists(&self.target.state)?;
                self.sync_directory();
            }
            Mode::Private(_) => {}
        }
        (durability.identity, durability.synced_length) = (identity, 0);
        self.seek_and_truncate(&mut writer, 0)
    }

    /// Prepares to append to `checkpoint`, after which the bytes are a prefix of `identity`.
    /// Returns `false` if another download has changed the file since `checkpoint` was read.
    pub(super) fn continue_from(
        &self,
        checkpoint: &Checkpoint,
        identity: FileIdentity,
    ) -> io::Result<bool> {
        let mut writer = self.lock_writer()?;
        if self.get_checkpoint().as_ref() != Some(checkpoint) {
            return Ok(false);
        }
        let is_at_offset = writer.is_positioned && self.length() == checkpoint.offset;
        if is_at_offset && identity == checkpoint.identity {
            return Ok(true);
        }
        let mut durability = lock_unpoisoned(&self.durability);
        if !is_at_offset {
            self.seek_and_truncate(&mut writer, checkpoint.offset)?;
        }
        // The old state file may be of format 1, count more bytes, or name another source.
        durability.identity = Some(identity);
        self.write_state_file(&mut durability)?;
        self.sync_directory();
        Ok(true)
    }

    fn seek_and_truncate(&self, writer: &mut Writer, offset: u64) -> io::Result<()> {
        self.length.store(offset, Release);
        self.file.set_len(offset)?;
        if let Some(hasher) = &mut writer.hasher {
            *hasher = Sha256::new();
            (&self.file).rewind()?;
            let mut prefix =
                BufReader::with_capacity(offset.min(1 << 20) as usize, (&self.file).take(offset));
            while let bytes @ [_, ..] = prefix.fill_buf()? {
                hasher.update(bytes);
                let byte_count = bytes.len();
                prefix.consume(byte_count);
            }
        }
        (&self.file).seek(SeekFrom::Start(offset))?;
        writer.is_positioned = true;
        Ok(())
    }

    pub(super) fn append(&self, chunks: &[Bytes]) -> io::Result<()> {
        let mut writer = self.lock_writer()?;
        for chunk in chunks {
            if let Err(error) = (&self.file).write_all(chunk) {
                writer.has_failed = true;
                // A full disk may have taken a part of the chunk.
                if let Ok(position) = (&self.file).stream_position() {
                    self.length.store(position, Release);
                }
                return Err(error);
            }
            self.length.fetch_add(chunk.len() as u64, Release);
            if let Some(hasher) = &mut writer.hasher {
                hasher.update(chunk);
            }
        }
        Ok(())
    }

    /// Makes the bytes so far available to a later process. It can run during `append`.
    pub(super) fn save_checkpoint(&self) -> io::Result<()> {
        let mut durability = lock_unpoisoned(&self.durability);
        if self.length() > durability.synced_length {
            self.write_state_file(&mut durability)
        } else {
            Ok(())
        }
    }

    fn write_state_file(&self, durability: &mut Durability) -> io::Result<()> {
        let (Mode::Locked, Some(identity)) = (&self.mode, &durability.identity) else {
            return Ok(());
        };
        // Read before the sync, which need not cover the bytes that are appended while it runs.
        let length = self.length();
        let json = identity.serialize_state(length)?;
        self.sync_content(durability)?;
        self.check_ownership()?;
        let mut temporary_file = File::create(&self.target.temporary_state)?;
        temporary_file.write_all(&json)?;
        self.storage.sync_file(&temporary_file)?;
        fs::rename(&self.target.temporary_state, &self.target.state)?;
        durability.synced_length = length;
        Ok(())
    }

    fn sync_content(&self, durability: &mut Durability) -> io::Result<()> {
        if let Some(kind) = durability.sync_error {
            return Err(io::Error::new(kind, "an earlier sync of the partial file failed"));
        }
        self.storage
            .sync_file(&self.file)
            .inspect_err(|error| durability.sync_error = Some(error.kind()))
    }

    fn sync_directory(&self) {
        if let Some(directory) = self.target.path.parent() {
            self.storage.sync_directory(directory);
        }
    }

    pub(super) fn compute_sha256(&self) -> Option<[u8; 32]> {
        lock_unpoisoned(&self.writer).hasher.clone().map(|hasher| hasher.finalize().into())
    }

    /// Syncs the file, and renames it to the target.
    pub(super) fn commit(&self) -> io::Result<()> {
        let (mut writer, mut durability) = (self.lock_writer()?, lock_unpoisoned(&self.durability));
        let path = match &self.mode {
            Mode::Direct => return (&self.file).flush(),
            Mode::Locked => &self.target.partial,
            Mode::Private(path) => path,
        };
        if let Some(permissions) = &self.target.permissions {
            self.file.set_permissions(permissions.clone())?;
        }
        self.sync_content(&mut durability)?;
        self.check_ownership()?;
        // After the rename, a state file could be another download's.
        self.remove_state_files()?;
        fs::rename(path, &self.target.path)?;
        (writer.is_closed, durability.identity) = (true, None);
        self.sync_directory();
        Ok(())
    }

    /// Saves a checkpoint if a later download can continue the bytes, and otherwise removes them.
    pub(super) fn close(&self) {
        let Ok(mut writer) = self.lock_writer() else { return };
        writer.is_closed = true;
        let _ = self.save_checkpoint();
        let can_continue = lock_unpoisoned(&self.durability).identity.take().is_some();
        // After a failed write, such as on a full disk, what has arrived is kept in any case.
        let is_kept = (can_continue || writer.has_failed) && self.length() > 0;
        let _ = match &self.mode {
            Mode::Direct => Ok(()),
            Mode::Locked if self.check_ownership().is_err() => Ok(()),
            Mode::Locked if is_kept => remove_if_exists(&self.target.temporary_state),
            Mode::Locked => self.remove_state_files().and(remove_if_exists(&self.target.partial)),
            Mode::Private(path) => remove_if_exists(path),
        };
    }

    /// Fails if the partial file was deleted, after which its paths may be another download's.
    fn check_ownership(&self) -> io::Result<()> {
        if matches!(self.mode, Mode::Locked) && !is_file_at(&self.file, &self.target.partial)? {
            return Err(io::Error::new(
                ErrorKind::NotFound,
                "the partial file was removed or replaced",
            ));
        }
        Ok(())
    }

    fn remove_state_files(&self) -> io::Result<()> {
        if matches!(self.mode, Mode::Locked) {
            remove_if_exists(&self.target.temporary_state)?;
            remove_if_exists(&self.target.state)?;
        }
        Ok(())
    }

    /// Fails after `close`, since an operation of a cancelled download may still be queued.
    fn lock_writer(&self) -> io::Result<MutexGuard<'_, Writer>> {
        let writer = lock_unpoisoned(&self.writer);
        if writer.is_closed {
            Err(io::Error::other("the partial file is closed"))
        } else {
            Ok(writer)
        }
    }
}

impl Drop for PartialFile {
    fn drop(&mut self) {
        self.close();
    }
}

fn remove_if_exists(path: &Path) -> io::Result<()> {
    fs::remove_file(path)
        .or_else(|error| if error.kind() == ErrorKind::NotFound { Ok(()) } else { Err(error) })
}

fn is_file_at(file: &File, path: &Path) -> io::Result<bool> {
    Ok(Handle::from_path(path).ok() == Some(Handle::from_file(file.try_clone()?)?))
}

fn build_open_options(
    #[cfg_attr(not(unix), expect(unused_variables))] target: &Target,
) -> OpenOptions {
    let mut options = File::options();
    options.read(true).write(true);
    // The new bytes are never more widely readable than the old.
    #[cfg(unix)]
    if let Some(permissions) = &target.permissions {
        use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
        options.mode(permissions.mode() & 0o777 | 0o600);
    }
    options
}

fn open_exclusive(target: &Target, storage: &dyn Storage) -> io::Result<LockResult<(File, Mode)>> {
    if target.is_special {
        let file = File::options().write(true).open(&target.path)?;
        return Ok(LockResult::Acquired((file, Mode::Direct)));
    }
    let file = build_open_options(target).create(true).truncate(false).open(&target.partial)?;
    match storage.try_lock(&file) {
        // The previous holder may have renamed or removed it between the open and the lock.
        Ok(()) if is_file_at(&file, &target.partial)? => {
            Ok(LockResult::Acquired((file, Mode::Locked)))
        }
        Ok(()) | Err(TryLockError::WouldBlock) => Ok(LockResult::Busy),
        // File systems report missing lock support with several codes, such as ENOLCK and ENOSYS.
        Err(TryLockError::Error(_)) => {
            if file.metadata()?.len() == 0 {
                drop(file);
                let _ = fs::remove_file(&target.partial);
            }
            let path =
                target.partial.with_added_extension(uuid::Uuid::new_v4().simple().to_string());
            let file = build_open_options(target).create_new(true).open(&path)?;
            Ok(LockResult::Acquired((file, Mode::Private(path))))
        }
    }
}
