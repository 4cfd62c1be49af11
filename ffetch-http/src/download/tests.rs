//! Power failures and missing lock support, simulated behind [`Storage`].

use std::collections::{BTreeMap, HashMap};
use std::ffi::OsString;
use std::fs::{self, File, TryLockError};
use std::io;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, Weak};

use bytes::Bytes;
use fastrand::Rng;

use super::partial_file::{LockResult, PartialFile};
use super::state_file::{Checkpoint, FileIdentity, Source};
use super::storage::{Storage, SystemStorage};
use super::target::Target;
use crate::protocol::validator::Validator;

const FILE_LENGTH: usize = 400;
const OLD_CONTENT: &[u8] = b"old";

/// The content of each file in a directory.
type DiskImage = BTreeMap<OsString, Vec<u8>>;

/// Has no zero byte, and differs from other versions at every index.
fn build_content(version: u8) -> Bytes {
    (0..FILE_LENGTH).map(|index| (index % 100) as u8 + 1 + version * 100).collect()
}

fn build_identity(version: u8) -> FileIdentity {
    let validator = Validator::Etag(format!("\"{version}\"").try_into().unwrap());
    FileIdentity { length: FILE_LENGTH as u64, source: Source::new("url", "url", &validator) }
}

fn read_file(file: &File) -> Vec<u8> {
    let mut content = vec![0; file.metadata().unwrap().len() as usize];
    file.read_exact_at(&mut content, 0).unwrap();
    content
}

fn open_partial_file(directory: &Path, storage: Arc<dyn Storage>) -> PartialFile {
    let target = Target::resolve(&directory.join("file")).unwrap();
    match PartialFile::try_open(target, storage, false).unwrap() {
        LockResult::Acquired(file) => file,
        LockResult::Busy => panic!("the partial file is locked"),
    }
}

/// A disk on which only what was synced is certain to survive.
struct SimulatedDisk {
    directory: PathBuf,
    rng: Rng,
    /// By inode: a handle, which prevents the inode's reuse, and the content at its last sync.
    files: HashMap<u64, (File, Vec<u8>)>,
    /// The directory at its last sync, and at each observation since then.
    listings: Vec<BTreeMap<OsString, u64>>,
    /// Possible results of a power failure at each observation.
    crash_images: Vec<DiskImage>,
}

impl SimulatedDisk {
    fn new(directory: &Path, image: &DiskImage, seed: u64) -> Self {
        for (name, content) in image {
            fs::write(directory.join(name), content).unwrap();
        }
        let mut disk = Self {
            directory: directory.into(),
            rng: Rng::with_seed(seed),
            files: HashMap::new(),
            listings: Vec::new(),
            crash_images: Vec::new(),
        };
        disk.record_listing();
        disk.files.values_mut().for_each(|(file, synced)| *synced = read_file(file));
        disk
    }

    fn record_listing(&mut self) {
        let mut listing = BTreeMap::new();
        for entry in self.directory.read_dir().unwrap().map(Result::unwrap) {
            let inode = entry.metadata().unwrap().ino();
            self.files
                .entry(inode)
                .or_insert_with(|| (File::open(entry.path()).unwrap(), Vec::new()));
            listing.insert(entry.file_name(), inode);
        }
        self.listings.push(listing);
    }

    /// Records what a power failure could leave now. Each name has any of its unsynced values, and each
    /// unsynced block is written, zeroed or stale.
    fn record_crash_image(&mut self) {
        self.record_listing();
        let mut image = DiskImage::new();
        for name in ["file", "file.ffetch-part", "file.ffetch-state", "file.ffetch-state.tmp"]
            .map(OsString::from)
        {
            let Some(inode) = self.rng.choice(&self.listings).unwrap().get(&name) else { continue };
            let (file, synced) = &self.files[inode];
            let current = read_file(file);
            let torn_length = self.rng.usize(synced.len().min(current.len())..=current.len());
            let length = self.rng.choice([synced.len(), current.len(), torn_length]).unwrap();
            let mut content = Vec::new();
            while content.len() < length {
                let outcome = self.rng.u8(..3);
                for index in content.len()..length.min(content.len() + 16) {
                    let (old, new) = (synced.get(index), current.get(index));
                    let byte =
                        if old == new { old } else { [old, new, None][usize::from(outcome)] };
                    content.push(byte.copied().unwrap_or(0));
                }
            }
            image.insert(name, content);
        }
        self.crash_images.push(image);
    }
}

struct SimulatedStorage {
    disk: Mutex<SimulatedDisk>,
    /// Bytes that another thread appends during the next sync, which does not cover them.
    concurrent_append: Mutex<Option<(Weak<PartialFile>, Bytes)>>,
}

impl Storage for SimulatedStorage {
    fn try_lock(&self, _: &File) -> Result<(), TryLockError> {
        Ok(())
    }

    fn sync_file(&self, file: &File) -> io::Result<()> {
        let mut disk = self.disk.lock().unwrap();
        disk.record_crash_image();
        let (handle, synced) = disk.files.get_mut(&file.metadata()?.ino()).unwrap();
        *synced = read_file(handle);
        match self.concurrent_append.lock().unwrap().take() {
            Some((partial_file, chunk)) => partial_file.upgrade().unwrap().append(&[chunk]),
            None => Ok(()),
        }
    }

    fn sync_directory(&self, _: &Path) {
        let mut disk = self.disk.lock().unwrap();
        disk.record_crash_image();
        disk.listings.clear();
        disk.record_listing();
    }
}

/// Downloads `version` on a disk that holds `image`. Returns the offset that it continued from, and
/// what a power failure could have left at each step.
fn download_version(image: &DiskImage, version: u8, rng: &mut Rng) -> (u64, Vec<DiskImage>) {
    let directory = tempfile::tempdir().unwrap();
    let disk = Mutex::new(SimulatedDisk::new(directory.path(), image, rng.u64(..)));
    let storage = Arc::new(SimulatedStorage { disk, concurrent_append: Mutex::new(None) });
    let record_crash_image = || storage.disk.lock().unwrap().record_crash_image();
    let file = Arc::new(open_partial_file(directory.path(), storage.clone()));
    let (content, identity) = (build_content(version), build_identity(version));
    match file.get_checkpoint().filter(|checkpoint| checkpoint.identity == identity) {
        Some(checkpoint) => assert!(file.continue_from(&checkpoint, identity).unwrap()),
        None => file.restart(Some(identity)).unwrap(),
    }
    let continued_from = file.length();
    let next_chunk = |rng: &mut Rng| {
        let start = file.length() as usize;
        content.slice(start..FILE_LENGTH.min(start + rng.usize(1..80)))
    };
    while file.length() < FILE_LENGTH as u64 {
        file.append(&[next_chunk(rng)]).unwrap();
        record_crash_image();
        if rng.bool() {
            *storage.concurrent_append.lock().unwrap() =
                Some((Arc::downgrade(&file), next_chunk(rng)));
            file.save_checkpoint().unwrap();
            record_crash_image();
        }
    }
    file.commit().unwrap();
    record_crash_image();
    let crash_images = std::mem::take(&mut storage.disk.lock().unwrap().crash_images);
    let committed = DiskImage::from([("file".into(), content.to_vec())]);
    assert!(crash_images.last() == Some(&committed), "a committed file is wrong or not durable");
    (continued_from, crash_images)
}

#[test]
fn a_power_failure_at_any_step_never_corrupts_the_file() {
    let (mut continuation_count, versions) = (0, [build_content(0), build_content(1)]);
    for seed in 0..150 {
        let (mut rng, mut version) = (Rng::with_seed(seed), 0);
        let mut image = DiskImage::from([("file".into(), OLD_CONTENT.to_vec())]);
        if rng.bool() {
            let mut state: serde_json::Value =
                serde_json::from_slice(&build_identity(0).serialize_state(0).unwrap()).unwrap();
            state["version"] = 1.into();
            state.as_object_mut().unwrap().remove("synced_length");
            image.insert("file.ffetch-state".into(), state.to_string().into());
            image.insert("file.ffetch-part".into(), versions[0][..100].to_vec());
        }
        for _ in 0..8 {
            version ^= u8::from(rng.u8(..3) == 0);
            let (continued_from, crash_images) = download_version(&image, version, &mut rng);
            continuation_count += u32::from(continued_from > 0);
            for crash_image in &crash_images {
                let target = &crash_image[&OsString::from("file")];
                assert!(
                    target == OLD_CONTENT || versions.iter().any(|content| content == target),
                    "seed {seed}"
                );
                // A state file that was lost would cost all the bytes before it.
                let state = crash_image.get(&OsString::from("file.ffetch-state"));
                let is_intact =
                    |json: &Vec<u8>| serde_json::from_slice::<serde_json::Value>(json).is_ok();
                assert!(state.is_none_or(is_intact), "seed {seed}: the state file is torn");
            }
            image = rng.choice(crash_images).unwrap();
        }
    }
    assert!(continuation_count > 100, "only {continuation_count} downloads were continued");
}

#[derive(Default)]
struct FaultyStorage {
    lacks_locks: bool,
    fails_next_sync: AtomicBool,
}

impl Storage for FaultyStorage {
    fn try_lock(&self, file: &File) -> Result<(), TryLockError> {
        match self.lacks_locks {
            true => Err(TryLockError::Error(io::ErrorKind::Unsupported.into())),
            false => SystemStorage.try_lock(file),
        }
    }

    fn sync_file(&self, _: &File) -> io::Result<()> {
        if self.fails_next_sync.swap(false, Relaxed) {
            Err(io::Error::other("EIO"))
        } else {
            Ok(())
        }
    }

    fn sync_directory(&self, _: &Path) {}
}

#[test]
fn bytes_whose_sync_failed_are_never_continued_or_committed() {
    let (directory, storage) = (tempfile::tempdir().unwrap(), Arc::new(FaultyStorage::default()));
    let (file, content) = (open_partial_file(directory.path(), storage.clone()), build_content(0));
    file.restart(Some(build_identity(0))).unwrap();
    file.append(&[content.slice(..100)]).unwrap();
    file.save_checkpoint().unwrap();
    file.append(&[content.slice(100..)]).unwrap();
    storage.fails_next_sync.store(true, Relaxed);
    assert!(file.save_checkpoint().is_err() && file.commit().is_err());
    drop(file);
    let target = Target::resolve(&directory.path().join("file")).unwrap();
    assert_eq!(Checkpoint::load(&target).unwrap().offset, 100);
}

#[test]
fn without_locks_two_writers_do_not_mix_their_bytes() {
    let directory = tempfile::tempdir().unwrap();
    let storage = Arc::new(FaultyStorage { lacks_locks: true, ..FaultyStorage::default() });
    let writers =
        [0, 1].map(|version| (version, open_partial_file(directory.path(), storage.clone())));
    for (version, file) in &writers {
        file.restart(Some(build_identity(*version))).unwrap();
    }
    for start in (0..FILE_LENGTH).step_by(100) {
        for (version, file) in &writers {
            file.append(&[build_content(*version).slice(start..start + 100)]).unwrap();
            file.save_checkpoint().unwrap();
        }
    }
    for (version, file) in writers {
        file.commit().unwrap();
        assert_eq!(fs::read(directory.path().join("file")).unwrap(), build_content(version));
    }
    assert_eq!(directory.path().read_dir().unwrap().count(), 1);
}

#[cfg(feature = "test-util")]
#[test]
fn without_locks_a_download_succeeds_and_a_failed_one_leaves_no_file() {
    let directory = tempfile::tempdir().unwrap();
    let client: crate::Client = crate::Client::builder()
        .retries(0)
        .mock(&crate::mock::Mock::script([crate::mock::ok("content")]));
    for (checksum, file_count) in [(Some([0; 32]), 0), (None, 1)] {
        let storage = Arc::new(FaultyStorage { lacks_locks: true, ..FaultyStorage::default() });
        let templates = client.get("http://127.0.0.1/").into_templates(&[]).unwrap();
        let download = super::transfer::Transfer::run(
            directory.path().join("file"),
            checksum,
            storage,
            &templates,
        );
        assert_eq!(futures::executor::block_on(download).is_ok(), checksum.is_none());
        assert_eq!(directory.path().read_dir().unwrap().count(), file_count);
    }
    assert_eq!(fs::read(directory.path().join("file")).unwrap(), b"content");
}
