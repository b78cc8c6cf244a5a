//! A file of the store, or one that the user has named, in our memory. Never a container's own.
#![expect(unsafe_code, reason = "a mapped file could change under us")]

use std::fs::File;
use std::io;
use std::ops::Deref;
use std::sync::Arc;

use memmap2::{Mmap, UncheckedAdvice};

/// A smaller file is not worth a descriptor.
const LARGE_FILE_BYTES: usize = 4 << 20;
const ITEMS_PER_RELEASE: usize = 1 << 14;

#[derive(Clone)]
pub struct MappedFile {
    map: Arc<Mmap>,
    large_file: Option<Arc<File>>,
}

impl MappedFile {
    pub fn new(file: File) -> io::Result<Self> {
        // SAFETY: the store never changes a file in place. Of other files we take the user's word.
        let map = Arc::new(unsafe { Mmap::map(&file) }?);
        Ok(Self { large_file: (map.len() >= LARGE_FILE_BYTES).then(|| Arc::new(file)), map })
    }

    /// For reading a few bytes here and there, which through the map would page in far more.
    pub fn large_file(&self) -> Option<&Arc<File>> {
        self.large_file.as_ref()
    }

    /// Takes the file's pages out of our resident memory. They come back if they are read again.
    pub fn release_pages(&self) {
        // SAFETY: a read-only mapping of a file reads the same afterwards.
        let _ = unsafe { self.map.unchecked_advise(UncheckedAdvice::DontNeed) };
    }

    /// The items of a table in the file, of which only a stretch is resident at a time.
    pub fn stream<T>(&self, items: impl Iterator<Item = T>) -> impl Iterator<Item = T> {
        items.zip(1..).map(|(item, count): (T, usize)| {
            if count.is_multiple_of(ITEMS_PER_RELEASE) {
                self.release_pages();
            }
            item
        })
    }

    pub fn hash(&self) -> blake3::Hash {
        let mut hasher = blake3::Hasher::new();
        for part in self.chunks(LARGE_FILE_BYTES) {
            hasher.update(part);
            self.release_pages();
        }
        hasher.finalize()
    }
}

impl Deref for MappedFile {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.map
    }
}
