//! Has the fetcher read the stack of a thread that is waiting, whose process may never have been sampled.

use std::sync::Arc;

use bytemuck::Zeroable;
use perfns_common::mix;
use perfns_common::runtime::{Placement, Start};

use crate::capture::asking::access::FileAccess;
use crate::capture::asking::protocol::{FileInNamespace, WantedStack};
use crate::capture::{Capture, Request};
use crate::model::{
    Address, AddressSpace, Backing, Claim, Event, ListedWait, Mapping, Merge, Model,
};
use crate::sys::arch;
use crate::sys::clock::Time;

/// No thread's own data is further above its stack pointer.
const LARGEST_STACK: u64 = 16 << 20;
/// For a stack whose end is not in sight.
const BLIND_COPY: u64 = 32 << 10;

impl Capture {
    /// Returns false if a runtime of the process has yet to be described. The keys of its code
    /// depend on `seed`.
    pub fn ask_for_stack(
        &mut self,
        model: &mut Model,
        upcoming: &Merge<Event>,
        time: Time,
        listed: &ListedWait,
        seed: u64,
    ) -> bool {
        let ids = listed.ids();
        let (thread, process) = model.entry(ids);
        let namespace = thread.nsinfo().map_or(0, |nsinfo| nsinfo.mount_ns_id);
        let access = self.access_rules.access(ids, Some(listed.identity), thread.nsinfo(), time);
        if process.has_new_mappings {
            self.capture_new_mappings(model, upcoming, time, ids, access);
        }
        let space = model.entry(ids).1.space.clone();
        self.look_for_runtimes(&space, namespace, access);
        // A file that is mapped twice can have two ids, and the walker needs both mappings.
        let mut files = space.mappings().iter().filter_map(|mapping| mapping.file);
        let is_ready =
            !files.any(|file| self.descriptions.is_awaited_in(FileInNamespace { file, namespace }));
        let Some(thread) = access.thread.filter(|_| is_ready) else { return false };

        let leader =
            model.thread(ids.pid).and_then(|leader| leader.identity).unwrap_or(listed.identity);
        let mut start = Start { thread_pointer: listed.thread_pointer, ..Start::zeroed() };
        start.go_to(&listed.cursor, arch::IS_ARM);
        start.set_seeds(
            mix(seed, &namespace),
            [leader.start_time, leader.exec_count].iter().fold(ids.pid.0 as u64, mix),
            mix(ids.tid.0 as u64, &listed.identity.start_time),
        );
        let to_end =
            [listed.thread_pointer, listed.stack_start].map(|end| end.wrapping_sub(start.at.sp));
        let len =
            to_end.into_iter().min().filter(|&len| len <= LARGEST_STACK).unwrap_or(BLIND_COPY);
        let starts = self.starts(start, &space, namespace).map(|it| bytemuck::bytes_of(&it).into());
        let since = listed.wait.since;
        self.fetcher.send(Request::Stack(WantedStack { thread, since, starts, len: len as usize }));
        true
    }

    /// In the files that the sample program has not seen.
    fn look_for_runtimes(&mut self, space: &AddressSpace, namespace: u64, access: FileAccess) {
        let is_unseen = |mapping: &&Arc<Mapping>| {
            mapping.sighted_inode.is_none() && mapping.claim != Claim::None
        };
        for mapping in space.mappings().iter().filter(is_unseen) {
            if let Some(file) = mapping.file {
                let wanted = || self.files.wanted(file, Mapping::clone(mapping), access);
                self.descriptions.ask(
                    &mut *self.fetcher,
                    FileInNamespace { file, namespace },
                    0,
                    wanted,
                );
            }
        }
    }

    /// One for each `Placement`, as the sample program makes them from a process's mappings.
    fn starts(
        &self,
        start: Start,
        space: &AddressSpace,
        namespace: u64,
    ) -> [Start; Placement::COUNT] {
        let mut starts = [start; _];
        for mapping in space.mappings() {
            let subject = mapping.file.map(|file| FileInNamespace { file, namespace });
            if let Some(description) = subject.and_then(|it| self.descriptions.description(it)) {
                let start = &mut starts[usize::from(description.placement) % Placement::COUNT];
                start.description = description;
                start.mapped.note(1, mapping.load_bias().wrapping_add(description.landmark));
            }
        }
        let start = &mut starts[Placement::OnStack as usize];
        let anonymous =
            || space.mappings().iter().filter(|mapping| mapping.backing() == Backing::Anonymous);
        let builtin_bytes = u64::from(start.description.builtin_bytes);
        if let Some(copy) =
            anonymous().rfind(|mapping| mapping.end.0 - mapping.start.0 == builtin_bytes)
        {
            start.mapped.note_anonymous(copy.start.0, builtin_bytes);
            start.mapped.adopt_copy(start.description.builtin_bytes);
        }
        let is_generated =
            anonymous().any(|mapping| mapping.range().contains(&Address(start.at.pc)));
        start.has_arrived = (is_generated || start.is_builtin(start.at.pc)).into();
        starts
    }
}
