//! Copies of files, named by the hash of their content.
//!
//! An entry appears by rename and never changes, so recorders can share a store without locks.
//! Entries are not synced: one that a crash has damaged fails its hash, and is replaced.

use std::fs::File;
use std::io::{self, Read, Seek, Write};
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context, Result};
use dashmap::DashSet;
use rustix::fs::{
    Access, AtFlags, Dir, Mode, OFlags, accessat, fstat, ioctl_ficlone, openat, readlinkat,
    renameat, statat, symlinkat, unlinkat,
};
use serde::{Deserialize, Serialize};

use crate::model::{ContentHash, Reason};
use crate::sys::{MappedFile, Text, cache_home, clock, trusted_path};

const MAX_FILE_BYTES: u64 = 2 << 30;
/// For a file system that never stalls, but is far too slow.
const COPY_TIME_LIMIT: Duration = Duration::from_secs(300);
const ABANDONED_AFTER: Duration = Duration::from_secs(120);
const COPY_STEP: u64 = 2 << 20;
const DRAFT_PREFIX: &str = "draft-";
const SOURCE_PREFIX: &str = "source-";

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct StoreConfig {
    pub path: Text,
    pub max_bytes: u64,
}

pub struct Store {
    /// The folder is looked up for each use, because it may be deleted or replaced at any time.
    path: PathBuf,
    max_bytes: u64,
    /// Whose folder it is does not matter then, as entries are verified.
    is_only_read: bool,
    /// How much more may be added before the folder is measured again.
    headroom: Mutex<u64>,
    /// When the folder had last changed, and its size then.
    known_size: Mutex<(i64, u64)>,
    /// The names of the copies that this process is making.
    drafts: DashSet<String>,
}

/// A copy that is not in the store yet.
pub struct Draft<'a> {
    store: &'a Store,
    folder: OwnedFd,
    name: String,
    file: File,
}

impl Store {
    /// Each user has a store of their own, because sudo may keep the user's HOME.
    pub fn default_path() -> Option<PathBuf> {
        Some(cache_home()?.join(format!("perfns/store-{}", rustix::process::geteuid().as_raw())))
    }

    /// Does not look at the folder yet.
    pub fn at(config: &StoreConfig) -> Self {
        Self::new(config.path.as_path(), config.max_bytes)
    }

    pub fn open(config: &StoreConfig) -> Result<Self> {
        let store = Self::at(config);
        store.own_folder().map(|_| store)
    }

    pub fn open_for_reading(path: &Path) -> Option<Self> {
        path.is_dir().then(|| Self { is_only_read: true, ..Self::new(path, 0) })
    }

    fn new(path: &Path, max_bytes: u64) -> Self {
        let (headroom, known_size, drafts) = Default::default();
        Self { path: path.into(), max_bytes, is_only_read: false, headroom, known_size, drafts }
    }

    pub fn max_bytes(&self) -> u64 {
        self.max_bytes
    }

    /// Fails unless files can be added. A folder that has gone is made again.
    pub fn check(&self) -> Result<()> {
        let folder = self.own_folder()?;
        accessat(folder, ".", Access::WRITE_OK, AtFlags::EACCESS).with_context(|| self.cannot_use())
    }

    fn own_folder(&self) -> Result<OwnedFd> {
        trusted_path::open_private_folder(&self.path).with_context(|| self.cannot_use())
    }

    fn cannot_use(&self) -> String {
        format!(
            "cannot use the store {} (choose another with --store, or the agent's --dir)",
            Text::from(&*self.path)
        )
    }

    /// The entry that was made from `source`, if it is still there and sound.
    pub fn copy_of(&self, source: &blake3::Hash, progress: &dyn Fn()) -> Option<ContentHash> {
        let hash = self.made_from(source)?;
        let (found, _) = hash_of(&self.open_entry(hash).ok()?, progress).ok()?;
        (found == hash && self.touch(hash)).then_some(hash)
    }

    /// What [`Self::remember_source`] was told.
    pub fn made_from(&self, source: &blake3::Hash) -> Option<ContentHash> {
        let link = format!("{SOURCE_PREFIX}{source}");
        let target = readlinkat(self.folder_to_read().ok()?, link, Vec::new()).ok()?;
        Some(ContentHash(blake3::Hash::from_hex(target.as_bytes()).ok()?.into()))
    }

    /// Notes for later recorders that an entry was made from `source`, which no other content has.
    pub fn remember_source(&self, source: &blake3::Hash, hash: ContentHash) {
        if let Ok(folder) = self.own_folder() {
            let link = format!("{SOURCE_PREFIX}{source}");
            let _ = unlinkat(&folder, &link, AtFlags::empty());
            let _ = symlinkat(hash.to_string(), &folder, &link);
        }
    }

    /// Copies the first `len` bytes of `source`, and calls `progress` every few megabytes.
    pub fn copy(
        &self,
        mut source: &File,
        len: u64,
        progress: &dyn Fn(),
    ) -> Result<Draft<'_>, Reason> {
        let mut draft = self.draft(len)?;
        if ioctl_ficlone(&draft.file, source).is_ok() {
            draft.file.set_len(len).map_err(|_| Reason::StoreFailed)?;
            return Ok(draft);
        }
        let started = Instant::now();
        source.rewind().map_err(|_| Reason::Unreadable)?;
        for done in (0..len).step_by(COPY_STEP as usize) {
            if done > 0 {
                progress();
            }
            let step = COPY_STEP.min(len - done);
            match io::copy(&mut source.take(step), &mut draft.file) {
                Ok(copied) if copied < step => return Err(Reason::Mismatch),
                Ok(_) if started.elapsed() > COPY_TIME_LIMIT => return Err(Reason::TimedOut),
                Ok(_) => {}
                Err(error)
                    if matches!(
                        error.kind(),
                        io::ErrorKind::StorageFull
                            | io::ErrorKind::QuotaExceeded
                            | io::ErrorKind::FileTooLarge
                    ) =>
                {
                    return Err(Reason::StoreFailed);
                }
                Err(_) => return Err(Reason::Unreadable),
            }
        }
        Ok(draft)
    }

    pub fn add(&self, bytes: &[u8]) -> Result<ContentHash, Reason> {
        let mut draft = self.draft(bytes.len() as u64)?;
        draft.file.write_all(bytes).map_err(|_| Reason::StoreFailed)?;
        draft.keep(&|| {})
    }

    /// Marks an entry as just used, and returns whether it is there.
    pub fn touch(&self, hash: ContentHash) -> bool {
        self.open_entry(hash).and_then(|file| file.set_modified(SystemTime::now())).is_ok()
    }

    /// The caller checks its hash, unless this run has just done so.
    pub fn read(&self, hash: ContentHash) -> Option<MappedFile> {
        MappedFile::new(self.open_entry(hash).ok()?).ok()
    }

    /// The bytes in the store. It is measured again only if it has changed.
    pub fn size(&self) -> u64 {
        let Ok(folder) = self.own_folder() else { return 0 };
        let changed = fstat(&folder).map_or(0, |stat| clock::changed(&stat));
        let mut known = self.known_size.lock().unwrap_or_else(|poisoned| poisoned.into_inner());
        if known.0 != changed {
            // A change within the same tick of the clock would go unseen.
            let is_settled =
                changed + clock::MAX_FILE_TIME_LAG < clock::to_wall_clock(clock::now());
            *known = (if is_settled { changed } else { 0 }, self.evict(&folder));
        }
        known.1
    }

    /// For a process that exits while its threads are still copying.
    pub fn remove_own_drafts(&self) {
        for name in self.drafts.iter() {
            let _ = std::fs::remove_file(self.path.join(&*name));
        }
    }

    pub fn open_entry(&self, hash: ContentHash) -> io::Result<File> {
        let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
        Ok(openat(self.folder_to_read()?, hash.to_string(), flags, Mode::empty())?.into())
    }

    /// An entry that another user has put in the folder's place would give wrong names.
    fn folder_to_read(&self) -> io::Result<OwnedFd> {
        if self.is_only_read {
            Ok(File::open(&self.path)?.into())
        } else {
            self.own_folder().map_err(io::Error::other)
        }
    }

    fn draft(&self, len: u64) -> Result<Draft<'_>, Reason> {
        if len > MAX_FILE_BYTES.min(self.max_bytes) {
            return Err(Reason::TooLarge);
        }
        let folder = self.own_folder().map_err(|_| Reason::StoreFailed)?;
        // Recorders in different pid namespaces can have one pid.
        let name =
            format!("{DRAFT_PREFIX}{}-{}", rustix::thread::gettid().as_raw_nonzero(), clock::now());
        self.drafts.insert(name.clone());
        let flags = OFlags::RDWR | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        let Ok(file) = openat(&folder, &name, flags, Mode::RUSR | Mode::WUSR) else {
            self.drafts.remove(&name);
            return Err(Reason::StoreFailed);
        };
        Ok(Draft { store: self, folder, name, file: file.into() })
    }

    fn account_for(&self, folder: &OwnedFd, added: u64) {
        let mut headroom = self.headroom.lock().unwrap_or_else(|poisoned| poisoned.into_inner());
        // Other recorders add too, so the folder is measured well before it could be full.
        *headroom = headroom
            .checked_sub(added)
            .unwrap_or_else(|| self.max_bytes.saturating_sub(self.evict(folder)) / 4);
    }

    /// Removes the least recently used entries that are over the cap, the drafts of recorders that
    /// were killed, and links to entries that have gone. Returns the bytes that are left.
    fn evict(&self, folder: &OwnedFd) -> u64 {
        let abandoned_before =
            clock::to_wall_clock(clock::now()) - ABANDONED_AFTER.as_nanos() as i64;
        let mut entries = Vec::new();
        for entry in Dir::read_from(folder).into_iter().flatten().flatten() {
            let name = entry.file_name().to_owned();
            let Ok(stat) = statat(folder, &name, AtFlags::SYMLINK_NOFOLLOW) else { continue };
            let used = clock::modified(&stat);
            // The user may have pointed us at a folder that holds other things.
            if name.to_str().is_ok_and(|name| blake3::Hash::from_hex(name).is_ok()) {
                entries.push((used, stat.st_size as u64, name));
            } else if (name.as_bytes().starts_with(DRAFT_PREFIX.as_bytes())
                && used < abandoned_before)
                || (name.as_bytes().starts_with(SOURCE_PREFIX.as_bytes())
                    && statat(folder, &name, AtFlags::empty()).is_err())
            {
                let _ = unlinkat(folder, &name, AtFlags::empty());
            }
        }
        entries.sort_unstable();
        let mut total: u64 = entries.iter().map(|(_, size, _)| size).sum();
        for (_, size, name) in entries {
            if total <= self.max_bytes {
                break;
            }
            let _ = unlinkat(folder, &name, AtFlags::empty());
            total -= size;
        }
        total
    }
}

impl Draft<'_> {
    /// The hash is of the copy, so a source that changes meanwhile cannot pass for another file.
    pub fn keep(self, progress: &dyn Fn()) -> Result<ContentHash, Reason> {
        let (hash, len) = hash_of(&self.file, progress).map_err(|_| Reason::StoreFailed)?;
        let existing = self.store.open_entry(hash).and_then(|entry| hash_of(&entry, progress));
        if existing.is_ok_and(|existing| existing == (hash, len)) && self.store.touch(hash) {
            return Ok(hash);
        }
        let folder = &self.folder;
        renameat(folder, &self.name, folder, hash.to_string()).map_err(|_| Reason::StoreFailed)?;
        self.store.account_for(folder, len);
        Ok(hash)
    }
}

impl Drop for Draft<'_> {
    fn drop(&mut self) {
        let _ = unlinkat(&self.folder, &self.name, AtFlags::empty());
        self.store.drafts.remove(&self.name);
    }
}

fn hash_of(mut file: &File, progress: &dyn Fn()) -> io::Result<(ContentHash, u64)> {
    file.rewind()?;
    let mut hasher = blake3::Hasher::new();
    loop {
        let before = hasher.count();
        if hasher.update_reader(file.take(COPY_STEP))?.count() - before < COPY_STEP {
            break;
        }
        progress();
    }
    Ok((ContentHash(*hasher.finalize().as_bytes()), hasher.count()))
}
