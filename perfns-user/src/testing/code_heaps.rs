//! A JIT's nameless file, whose times change with every page that it writes.

use bytemuck::Zeroable;
use perfns_common::FileVersion;
use tempfile::TempDir;

use super::script::ScriptedFetcher;
use crate::capture::Files;
use crate::format::store::{Store, StoreConfig};
use crate::model::{Address, FileOffset, Ids, Reason, SeenMapping};
use crate::sys::{Waker, clock};

#[test]
fn only_a_deleted_file_that_is_not_elf_is_spared_a_fetch_when_it_changes() {
    let folder = TempDir::new().unwrap();
    let config =
        StoreConfig { path: folder.path().join("store").as_path().into(), max_bytes: 1 << 20 };
    for (links, reason, fetches) in
        [(0, Reason::NotElf, 1), (1, Reason::NotElf, 5), (0, Reason::Mismatch, 5)]
    {
        let mut files = Files::new(Store::open(&config).unwrap(), &Waker::default());
        let mut fetcher = ScriptedFetcher::default();
        for time in 1..=5 {
            let version =
                FileVersion { links, mtime_ns: time, ctime_ns: time, ..FileVersion::zeroed() };
            let seen = SeenMapping {
                ids: Ids::new(1, 1),
                start: Address(0x1000),
                end: Address(0x2000),
                offset: FileOffset(0),
                version,
                path: None,
                in_layer: false,
                build_id: None,
            };
            let file = files.for_sighting(&mut fetcher, clock::now(), &seen, Default::default);
            files.arrived(file, Err(reason));
        }
        assert_eq!(fetcher.requests.lock().unwrap().len(), fetches, "{links} links, {reason:?}");
    }
}
