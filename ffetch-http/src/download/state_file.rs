//! The state file: what a later process needs to continue a partial file.

use std::fs::{self, File};
use std::io::Read;

use serde::{Deserialize, Serialize};

use super::target::{Target, hash_to_hex};
use crate::protocol::validator::Validator;

const FORMAT_VERSION: u32 = 2;
const MAX_STATE_FILE_LENGTH: u64 = 64 * 1024;

#[derive(Deserialize, Serialize)]
struct StateFile {
    version: u32,
    length: u64,
    /// Absent in format 1.
    synced_length: Option<u64>,
    source: Option<Source>,
}

/// The file that a partial file is a prefix of.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct FileIdentity {
    pub(super) length: u64,
    /// `None` if only a checksum can verify the bytes so far.
    pub(super) source: Option<Source>,
}

/// A prefix of a file, from which a download can continue.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Checkpoint {
    pub(super) identity: FileIdentity,
    pub(super) offset: u64,
}

impl Checkpoint {
    /// Returns `None` if there is nothing to continue. The prefix never includes the last byte, so
    /// that a request always checks that the file is unchanged.
    pub(super) fn new(identity: FileIdentity, valid_length: u64) -> Option<Self> {
        let offset = valid_length.min(identity.length.checked_sub(1)?);
        (offset > 0).then_some(Self { identity, offset })
    }

    /// Reads the state file. Returns `None` if it is missing, damaged or of an unknown format.
    pub(super) fn load(target: &Target) -> Option<Self> {
        let mut json = Vec::new();
        File::open(&target.state).ok()?.take(MAX_STATE_FILE_LENGTH).read_to_end(&mut json).ok()?;
        let StateFile { version, length, synced_length, source } =
            serde_json::from_slice(&json).ok()?;
        let partial_length = fs::metadata(&target.partial).ok()?.len();
        let valid_length = match version {
            1 => partial_length,
            FORMAT_VERSION => synced_length?.min(partial_length),
            _ => return None,
        };
        Self::new(FileIdentity { length, source }, valid_length)
            .filter(|_| partial_length <= length)
    }
}

impl FileIdentity {
    /// Returns the content of a state file.
    pub(super) fn serialize_state(&self, synced_length: u64) -> serde_json::Result<Vec<u8>> {
        serde_json::to_vec(&StateFile {
            version: FORMAT_VERSION,
            length: self.length,
            synced_length: Some(synced_length),
            source: self.source.clone(),
        })
    }
}

/// URLs can hold secrets, so only their hashes are stored.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
pub(super) struct Source {
    url_sha256: String,
    /// The hash of the URL after redirects, without its query.
    #[serde(rename = "place_sha256")]
    final_url_sha256: String,
    #[serde(flatten)]
    validator: StoredValidator,
}

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
enum StoredValidator {
    Etag(String),
    LastModified(String),
}

impl Source {
    pub(super) fn new(url: &str, final_url: &str, validator: &Validator) -> Option<Self> {
        let text = validator.value().to_str().ok()?.into();
        let validator = match validator {
            Validator::Etag(_) => StoredValidator::Etag(text),
            Validator::LastModified(_) => StoredValidator::LastModified(text),
        };
        Some(Self {
            url_sha256: hash_to_hex(url),
            final_url_sha256: hash_to_hex(final_url),
            validator,
        })
    }

    /// Returns the validator, if the bytes so far were requested from `url`.
    pub(super) fn get_validator_for(&self, url: &str) -> Option<Validator> {
        let validator = match &self.validator {
            StoredValidator::Etag(text) => Validator::Etag(text.try_into().ok()?),
            StoredValidator::LastModified(text) => Validator::LastModified(text.try_into().ok()?),
        };
        (self.url_sha256 == hash_to_hex(url)).then_some(validator)
    }

    pub(super) fn has_final_url(&self, final_url: &str) -> bool {
        self.final_url_sha256 == hash_to_hex(final_url)
    }
}
