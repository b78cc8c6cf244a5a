//! Keeps the generated code of the processes that the fetcher follows.

use rustc_hash::{FxHashMap, FxHashSet};

use crate::capture::asking::protocol::JitRead;
use crate::capture::{Fetcher, Request, ThreadRef};
use crate::model::{
    Address, CgroupId, JitChange, JitCode, JitEntry, JitId, JitProgress, Mapping, PendingRenewals,
    PendingRewrites, Renewal, Rewrite,
};
use crate::sys::Pid;
use crate::sys::clock::{self, MILLISECOND, SECOND, Time};

/// A perf map has no times, so how often it is read is how well reuse of an address is dated.
pub(in crate::capture) const FASTEST_PACE: Time = 2 * MILLISECOND;
const SLOWEST_PACE: Time = 2 * SECOND;
/// By then, a process's files have been read for what they said at a sample's time.
const READ_WITHIN: Time = SLOWEST_PACE + SECOND / 2;
const SAMPLES_PER_READ: Time = 4;
const PACING_INTERVAL: Time = SECOND / 4;
/// Bound the memory that one process, and one cgroup, can make the recorder use.
const PROCESS_LIMIT: Size = Size { entries: 1 << 20, name_bytes: 64 << 20 };
const CGROUP_LIMIT: Size = Size { entries: 4 << 20, name_bytes: 256 << 20 };
/// A runtime that has both files writes a function to each within this time.
const SAME_FUNCTION_WITHIN: Time = 100 * MILLISECOND;
/// Following fails if the thread that it goes through has just exited.
const MAX_ATTEMPTS: u8 = 4;

#[derive(Clone, Copy, Default)]
struct Size {
    entries: usize,
    name_bytes: usize,
}

impl Size {
    /// Returns whether that is within `limit`.
    fn grow(&mut self, name_bytes: usize, limit: Self) -> bool {
        (self.entries, self.name_bytes) = (self.entries + 1, self.name_bytes + name_bytes);
        self.entries <= limit.entries && self.name_bytes <= limit.name_bytes
    }
}

#[derive(Default)]
struct Followed {
    code: JitCode,
    /// Until there is a source.
    renewals: PendingRenewals,
    rewrites: PendingRewrites,
    size: Size,
    cgroup: CgroupId,
    attempts: u8,
    has_been_read: bool,
    unread_since: Option<Time>,
    has_ended: bool,
    has_dump: bool,
    /// Others have inherited through it, so the ends of its names count even if it has no source.
    has_heirs: bool,
    /// The fetcher goes through a thread from before an exec.
    needs_thread: bool,
    /// Its fetcher was lost, so the process must be followed under a new id.
    is_lost: bool,
    /// Its runtime's frames are read from its memory, so it needs no perf map.
    is_read_directly: bool,
    samples: Time,
    pace: Time,
}

#[derive(Default)]
pub struct Jits {
    followed: FxHashMap<JitId, Followed>,
    /// As of the latest records, which the model has yet to reach.
    by_pid: FxHashMap<Pid, JitId>,
    sizes: FxHashMap<CgroupId, Size>,
    /// The sampled addresses that the fetcher has yet to be told.
    to_watch: FxHashMap<JitId, FxHashSet<Address>>,
    next_id: u32,
    paced_at: Time,
    /// How far apart a busy thread's samples are. A process is taken to have one until it is paced.
    pub sample_interval: Time,
}

impl Jits {
    /// Starts following the thread's process, unless that is being done.
    pub fn follow(&mut self, fetcher: &mut dyn Fetcher, thread: ThreadRef) -> JitId {
        let jit = *self.by_pid.entry(thread.ids.pid).or_insert_with(|| {
            self.next_id = self.next_id.wrapping_add(1);
            JitId(self.next_id)
        });
        let pace = self.first_pace();
        let followed = self.followed.entry(jit).or_insert_with(|| Followed {
            cgroup: thread.cgroup,
            needs_thread: true,
            pace,
            ..Followed::default()
        });
        if std::mem::take(&mut followed.needs_thread) {
            (followed.has_ended, followed.attempts) = (false, followed.attempts.saturating_add(1));
            fetcher.send(Request::Follow(jit, thread));
            if followed.pace != FASTEST_PACE {
                fetcher.send(Request::Pace(jit, followed.pace));
            }
        }
        jit
    }

    pub fn add_dump(&mut self, fetcher: &mut dyn Fetcher, jit: JitId, mapping: &Mapping) {
        if let Some(followed) = self.followed.get_mut(&jit).filter(|followed| !followed.has_dump) {
            followed.has_dump = true;
            fetcher.send(Request::FollowDump(jit, mapping.clone()));
        }
    }

    /// The new program may add to the same perf map, so that is still followed, and read at once.
    pub fn saw_exec(&mut self, fetcher: &mut dyn Fetcher, pid: Pid) {
        let pace = self.first_pace();
        if let Some(&jit) = self.by_pid.get(&pid)
            && let Some(followed) = self.followed.get_mut(&jit)
        {
            followed.needs_thread = followed.code.cut_off.is_none();
            (followed.has_dump, followed.is_read_directly, followed.pace) = (false, false, pace);
            fetcher.send(Request::Pace(jit, pace));
        }
    }

    /// The pid now stands for another process.
    pub fn unfollow(&mut self, fetcher: &mut dyn Fetcher, pid: Pid) {
        if let Some(jit) = self.by_pid.remove(&pid) {
            fetcher.send(Request::Unfollow(jit));
        }
    }

    /// Has every file read one last time.
    pub fn unfollow_all(&mut self, fetcher: &mut dyn Fetcher) {
        self.by_pid.drain().for_each(|(_, jit)| fetcher.send(Request::Unfollow(jit)));
    }

    pub fn arrived(&mut self, fetcher: &mut dyn Fetcher, jit: JitId, read: JitRead) {
        let Some(followed) = self.followed.get_mut(&jit) else { return };
        if followed.code.cut_off.is_some() {
            return;
        }
        let cgroup = self.sizes.entry(followed.cgroup).or_default();
        (followed.has_been_read, followed.unread_since) = (true, read.unread_since);
        followed.code.has_source |= read.has_source;
        followed.code.is_snapshot |= read.is_snapshot;
        if let Some(time) = read.rewritten_by {
            followed.renew(Renewal::of_everything(time), cgroup);
        }
        followed.code.lacks_frame_pointers = !read.keeps_frame_pointers;
        let renamed =
            read.patches.into_iter().filter(|patch| followed.renames(patch, &read.entries));
        let rewrites: Vec<_> = renamed.chain(read.rewrites).collect();
        rewrites.into_iter().for_each(|rewrite| followed.rewrites.push(rewrite));
        if followed.may_have_names() {
            for rewrite in followed.rewrites.take() {
                if followed.has_room(0, rewrite.not_before, cgroup) {
                    followed.code.change(JitChange::Rewritten(rewrite));
                }
            }
        }
        for entry in read.entries {
            followed.add(entry, cgroup);
        }
        if followed.code.has_source {
            followed
                .renewals
                .take()
                .into_iter()
                .for_each(|renewal| followed.renew(renewal, cgroup));
        }
        if followed.code.cut_off.is_some() {
            tracing::warn!(
                "a perf map or jitdump is past the limit of a million entries or 64 MiB of names, so its code has no names from here on"
            );
            fetcher.send(Request::Unfollow(jit));
        }
    }

    pub fn renew(&mut self, jit: JitId, renewals: Vec<Renewal>) {
        let Some(followed) = self.followed.get_mut(&jit) else { return };
        for renewal in renewals {
            if followed.may_have_names() {
                followed.renew(renewal, self.sizes.entry(followed.cgroup).or_default());
            } else if !followed.has_been_read {
                followed.renewals.push_while_reading(renewal);
            } else if renewal.replaced_code || renewal.ends_inherited {
                followed.renewals.push(renewal);
            }
        }
    }

    /// Gives a process its ancestors, the nearest first.
    pub fn inherit(&mut self, jit: JitId, ancestors: Vec<(JitId, Time)>) {
        let followed = self.followed.get_mut(&jit);
        let Some(followed) =
            followed.filter(|followed| followed.code.ancestors.is_empty() && !ancestors.is_empty())
        else {
            return;
        };
        followed.code.ancestors.clone_from(&ancestors);
        for member in ancestors.into_iter().map(|(from, _)| from).chain([jit]) {
            let Some(followed) = self.followed.get_mut(&member) else { continue };
            followed.has_heirs |= member != jit;
            let waiting = followed.renewals.take();
            self.renew(member, waiting);
        }
    }

    /// The process has run exec, and so no longer shares its memory with ancestors or descendants.
    pub fn end_sharing(&mut self, jit: JitId, time: Time) {
        for (&heir, followed) in &mut self.followed {
            let parted =
                followed.code.ancestors.iter_mut().filter(|(from, _)| heir == jit || *from == jit);
            parted.for_each(|(_, until)| *until = time.min(*until));
        }
    }

    pub fn ended(&mut self, jit: JitId) {
        if let Some(followed) = self.followed.get_mut(&jit) {
            (followed.has_ended, followed.has_dump) = (true, false);
            followed.needs_thread = !followed.has_been_read && followed.attempts < MAX_ATTEMPTS;
        }
    }

    /// Ends all names where reading may have stopped. The fetcher was last at work at `time`.
    pub fn lose_followers(&mut self, time: Time) {
        for followed in self.followed.values_mut().filter(|followed| !followed.has_ended) {
            let read_until = followed.unread_since.take().unwrap_or(time);
            followed.is_lost = followed.code.cut_off.is_none();
            followed.code.change(JitChange::CutOff(read_until.saturating_sub(followed.pace)));
            (followed.has_ended, followed.needs_thread) = (true, false);
        }
        self.by_pid.retain(|_, jit| self.followed.get(jit).is_some_and(|it| !it.is_lost));
    }

    /// Which id a process has from now on, if it had `known` and is being followed as `current`.
    pub fn take_over(&mut self, known: Option<JitId>, current: Option<JitId>) -> Option<JitId> {
        let old = known.and_then(|jit| self.followed.get_mut(&jit)).filter(|old| old.is_lost);
        let Some((old, current)) = old.zip(current) else { return known.or(current) };
        // The files are read from their start again, with the entries of memory that is gone.
        let mut renewals = old.renewals.take();
        renewals.extend(old.code.renewals.all().iter().map(|renewal| {
            let mut entries = old.code.entries.overlapping(renewal.range.clone());
            let ended_a_name = entries.any(|(_, entry)| entry.by <= renewal.time);
            Renewal { replaced_code: renewal.replaced_code || ended_a_name, ..renewal.clone() }
        }));
        let mut rewrites = old.rewrites.take();
        rewrites.extend_from_slice(old.code.rewrites.all());
        if let Some(new) = self.followed.get_mut(&current) {
            rewrites.into_iter().for_each(|rewrite| new.rewrites.push(rewrite));
        }
        self.renew(current, renewals);
        Some(current)
    }

    /// Notes a sample, and returns whether the process should be followed anew.
    pub fn sampled(&mut self, jit: JitId) -> bool {
        self.followed.get_mut(&jit).is_some_and(|followed| {
            followed.samples += 1;
            followed.is_lost || (followed.needs_thread && followed.has_ended)
        })
    }

    pub fn note_read_directly(&mut self, jit: JitId) {
        self.followed.entry(jit).and_modify(|followed| followed.is_read_directly = true);
    }

    pub fn watch(&mut self, jit: JitId, addresses: impl Iterator<Item = Address>) {
        for address in addresses {
            self.to_watch.entry(jit).or_default().insert(address);
        }
    }

    pub fn send_watched(&mut self, fetcher: &mut dyn Fetcher) {
        for (jit, addresses) in self.to_watch.drain() {
            fetcher.send(Request::Watch(jit, addresses.into_iter().collect()));
        }
    }

    /// Reads each process's file about as often as the process is sampled, and no more.
    pub fn pace(&mut self, fetcher: &mut dyn Fetcher) {
        let elapsed = clock::now() - self.paced_at;
        if elapsed < PACING_INTERVAL {
            return;
        }
        self.paced_at += elapsed;
        for (&jit, followed) in self.followed.iter_mut().filter(|(_, followed)| !followed.has_ended)
        {
            let pace = match std::mem::take(&mut followed.samples) {
                _ if followed.is_read_directly && !followed.code.has_source => SLOWEST_PACE,
                0 => followed.pace * 4,
                samples => SAMPLES_PER_READ * elapsed.min(SECOND) / samples,
            }
            .clamp(FASTEST_PACE, SLOWEST_PACE);
            if pace.max(followed.pace) >= 2 * pace.min(followed.pace) {
                followed.pace = pace;
                fetcher.send(Request::Pace(jit, pace));
            }
        }
    }

    fn first_pace(&self) -> Time {
        (SAMPLES_PER_READ * self.sample_interval).clamp(FASTEST_PACE, PACING_INTERVAL)
    }

    pub fn code(&self, jit: JitId) -> Option<&JitCode> {
        self.followed.get(&jit).map(|followed| &followed.code)
    }

    pub fn progress(&self, jit: JitId) -> JitProgress {
        let Some(followed) = self.followed.get(&jit) else { return JitProgress::COMPLETE };
        let read_until =
            if followed.has_ended { Time::MAX } else { clock::now().saturating_sub(READ_WITHIN) };
        JitProgress { read_until, unread_since: followed.unread_since }
    }

    /// Forgets the processes that have ended, and are neither among `live` nor their ancestors.
    pub fn tidy(&mut self, mut live: FxHashSet<JitId>) {
        let ancestors =
            live.iter().filter_map(|&jit| self.code(jit)).flat_map(|code| &code.ancestors);
        live.extend(ancestors.map(|&(jit, _)| jit).collect::<Vec<_>>());
        self.followed.retain(|jit, followed| !followed.has_ended || live.contains(jit));
        self.by_pid.retain(|_, jit| self.followed.contains_key(jit));
        self.sizes.clear();
        for followed in self.followed.values() {
            let size = self.sizes.entry(followed.cgroup).or_default();
            size.entries += followed.size.entries;
            size.name_bytes += followed.size.name_bytes;
        }
    }
}

impl Followed {
    fn may_have_names(&self) -> bool {
        self.code.has_source || self.has_heirs || !self.code.ancestors.is_empty()
    }

    /// Whether the patched code has been listed again under another name. It was then another
    /// function, with the same instructions.
    fn renames(&self, patch: &Rewrite, new: &[JitEntry]) -> bool {
        let known = self.code.entries.overlapping(patch.range.clone()).map(|(_, entry)| entry);
        let old = known.filter(|old| old.by <= patch.not_before).max_by_key(|old| old.serial);
        old.is_some_and(|old| {
            new.iter().any(|new| patch.overlaps(&(new.start..new.end())) && new.name != old.name)
        })
    }

    fn add(&mut self, entry: JitEntry, cgroup: &mut Size) {
        // The dump is read first, and its time is exact.
        let is_in_dump = || {
            let near = entry.not_before.saturating_sub(SAME_FUNCTION_WITHIN)
                ..entry.by.saturating_add(SAME_FUNCTION_WITHIN);
            self.code.entries.covering(entry.start).any(|(_, known)| {
                known.start == entry.start && known.has_exact_time() && near.contains(&known.by)
            })
        };
        let is_repeat = self.has_dump && !entry.has_exact_time() && is_in_dump();
        if !is_repeat && self.has_room(entry.name.as_bytes().len(), entry.not_before, cgroup) {
            self.code.entries.add(entry);
        }
    }

    fn renew(&mut self, renewal: Renewal, cgroup: &mut Size) {
        // Most new memory is data, in a place that has no name to lose.
        let ends_a_name = || {
            self.code.entries.overlapping(renewal.range.clone()).any(|(_, entry)| {
                let mut earlier = self.code.renewals.covering(entry.start.max(renewal.range.start));
                entry.by <= renewal.time
                    && !earlier.any(|(_, earlier)| {
                        (entry.by..=renewal.time).contains(&earlier.time)
                            && entry.end() <= earlier.range.end
                    })
            })
        };

        if (renewal.replaced_code || renewal.ends_inherited || ends_a_name())
            && self.has_room(0, renewal.time, cgroup)
        {
            self.code.change(JitChange::Renewed(renewal));
        }
    }

    /// Past a limit, the names end at `time`.
    fn has_room(&mut self, name_bytes: usize, time: Time, cgroup: &mut Size) -> bool {
        let fits = self.code.cut_off.is_none()
            && self.size.grow(name_bytes, PROCESS_LIMIT)
            && cgroup.grow(name_bytes, CGROUP_LIMIT);
        if !fits {
            self.code.change(JitChange::CutOff(time));
        }
        fits
    }
}
