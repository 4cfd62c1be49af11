//! The file system operations on which exclusion and durability depend. Tests replace them.

use std::fs::{File, TryLockError};
use std::io;
use std::path::Path;

pub(super) trait Storage: Send + Sync {
    fn try_lock(&self, file: &File) -> Result<(), TryLockError>;

    /// Makes the content and the length of `file` durable.
    fn sync_file(&self, file: &File) -> io::Result<()>;

    /// Makes earlier creations, renames and removals in `directory` durable.
    fn sync_directory(&self, directory: &Path);
}

pub(super) struct SystemStorage;

impl Storage for SystemStorage {
    fn try_lock(&self, file: &File) -> Result<(), TryLockError> {
        file.try_lock()
    }

    fn sync_file(&self, file: &File) -> io::Result<()> {
        file.sync_all()
    }

    fn sync_directory(&self, directory: &Path) {
        // Not every platform can open or sync a directory.
        let _ = File::open(directory).and_then(|directory| directory.sync_all());
    }
}
