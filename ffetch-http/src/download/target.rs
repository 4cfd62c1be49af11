//! The paths of a download. Every function blocks.

use std::ffi::OsString;
use std::fs::{self, Permissions};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use sha2::{Digest, Sha256};

/// Longer names leave no room for a suffix, on most file systems.
const MAX_NAME_LENGTH: usize = 200;
const MAX_LINKS: usize = 40;

#[derive(Clone)]
pub(super) struct Target {
    /// With symbolic links resolved, so that they still point at it afterwards.
    pub(super) path: PathBuf,
    pub(super) partial: PathBuf,
    pub(super) state: PathBuf,
    /// The next state file, until it is synced and renamed.
    pub(super) temporary_state: PathBuf,
    /// The permissions of the existing file.
    pub(super) permissions: Option<Permissions>,
    /// A device or a pipe, which a rename would destroy.
    pub(super) is_special: bool,
}

impl Target {
    pub(super) fn resolve(path: &Path) -> io::Result<Self> {
        let existing = fs::metadata(path).ok();
        if existing.as_ref().is_some_and(fs::Metadata::is_dir) {
            return Err(ErrorKind::IsADirectory.into());
        }
        // `file_name` ignores a trailing slash, on which only the final rename would fail.
        if path.to_string_lossy().ends_with(std::path::is_separator) {
            return Err(io::Error::new(ErrorKind::InvalidInput, "it names no file"));
        }
        let is_special = existing.as_ref().is_some_and(|existing| !existing.is_file());
        let path = if is_special { path.into() } else { follow_links(std::path::absolute(path)?)? };
        let (Some(directory), Some(name)) = (path.parent(), path.file_name()) else {
            return Err(io::Error::new(ErrorKind::InvalidInput, "it names no file"));
        };
        if !is_special && !directory.is_dir() {
            let message = format!("parent directory `{}` does not exist", directory.display());
            return Err(io::Error::new(ErrorKind::NotFound, message));
        }
        let build_sibling_path = |suffix| {
            let mut name: OsString = if name.len() > MAX_NAME_LENGTH {
                hash_to_hex(name.as_encoded_bytes()).into()
            } else {
                name.into()
            };
            name.push(suffix);
            directory.join(name)
        };
        let (partial, state) =
            (build_sibling_path(".ffetch-part"), build_sibling_path(".ffetch-state"));
        let temporary_state = build_sibling_path(".ffetch-state.tmp");
        // A write would follow a symbolic link at one of these paths.
        for sibling in [&partial, &state, &temporary_state] {
            if fs::symlink_metadata(sibling).is_ok_and(|found| !found.is_file()) {
                return Err(io::Error::other(format!("{} is not a plain file", sibling.display())));
            }
        }
        Ok(Self {
            partial,
            state,
            temporary_state,
            permissions: existing.map(|existing| existing.permissions()),
            is_special,
            path,
        })
    }
}

/// Unlike `canonicalize`, it also follows a link to a file that is not there yet.
fn follow_links(mut path: PathBuf) -> io::Result<PathBuf> {
    for _ in 0..MAX_LINKS {
        match fs::read_link(&path) {
            Ok(target) => path.set_file_name(target),
            Err(_) => return Ok(path),
        }
    }
    Err(io::Error::other("too many levels of symbolic links"))
}

pub(super) fn hash_to_hex(text: impl AsRef<[u8]>) -> String {
    hex::encode(Sha256::digest(text))
}
