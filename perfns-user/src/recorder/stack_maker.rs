//! Finishes a sample's stack: unwinds what eBPF has left, and adds the runtimes' frames.

use perfns_common::unwind::{Cursor, StackMemory, store};

use super::LiveMetadata;
use super::live_files::LiveFiles;
use super::rule_uploader::RuleUploader;
use super::runtime_frames::{self, CodeByKey, Context, DecodedWalks, Origin, Tally};
use crate::model::{CallGraph, FileId, FileStatus, SampledCode, SampledWalks};
use crate::profile::{Metadata, SampleInfo, Stack};
use crate::sys::Pid;
use crate::unwind::{Remainder, Unwinder};

#[derive(Default)]
pub struct StackMaker {
    /// The sample program reads runtimes' frames, so a sample that lacks them gets a reason.
    pub reads_runtimes: bool,
    unwinder: Unwinder,
    pub rule_uploader: Option<RuleUploader>,
    pub runtime_code: CodeByKey,
    pub tally: Tally,
}

/// A stack that is being made.
pub struct Draft {
    pub stack: Stack,
    pub walks: DecodedWalks,
    /// If not, it is finished with what there is.
    pub may_wait: bool,
    pub origin: Option<Origin>,
    /// It is kept until the unwinder has left that frame.
    pub lack: Lack,
    pid: Pid,
}

/// What the sample program has sent about the frame at which it stopped. See `UserStack`.
#[derive(Default)]
pub struct Lack {
    pub rule: Option<(u64, u64)>,
    pub code: Option<SampledCode>,
}

/// What a stack waits for.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Blocker {
    File(FileId),
    /// The answer to whether this file has a runtime.
    Description(FileId),
    /// The text that this process's samples have not copied.
    LaterReads(Pid),
    /// The lookup of code that has this number.
    Lookup(u64),
}

impl Blocker {
    pub fn is_over(self, metadata: &mut LiveMetadata) -> bool {
        match (self, &metadata.capture) {
            (Self::File(file), _) => !matches!(metadata.file(file), FileStatus::Pending),
            (Self::Description(file), Some(capture)) => !capture.descriptions.is_awaited(file),
            (Self::LaterReads(pid), Some(capture)) => !capture.later_reads.are_awaited(pid),
            (Self::Lookup(number), Some(capture)) => !capture.lookups.is_awaited(number),
            (_, None) => true,
        }
    }
}

impl StackMaker {
    /// Does what must be done at the sample's own time.
    pub fn begin(
        &self,
        mut stack: Stack,
        walks: Option<Box<SampledWalks>>,
        info: &SampleInfo,
        metadata: &mut LiveMetadata,
    ) -> Draft {
        let mut decoded = DecodedWalks::default();
        if let Some(capture) = &mut metadata.capture {
            if let Some(frames @ [_, ..]) = stack.addresses.get(..stack.kernel_frames) {
                stack.kernel = capture.files.kernel_for(stack.kernel, info.time, frames);
            }
            if let (Some(walks), Ok(code)) = (walks, &stack.code) {
                let described = capture.descriptions.in_space(&code.space).unwrap_or_default();
                decoded = DecodedWalks::new(*walks, &self.runtime_code, &described);
            }
        }
        Draft {
            stack,
            walks: decoded,
            may_wait: true,
            origin: None,
            lack: Lack::default(),
            pid: info.ids.pid,
        }
    }

    /// Adds the callers from `cursor` on. Returns what it must wait for, to be called again.
    pub fn unwind(
        &mut self,
        draft: &mut Draft,
        cursor: &mut Cursor,
        memory: &mut impl StackMemory,
        metadata: &mut LiveMetadata,
    ) -> Option<Blocker> {
        let Draft { stack, walks, may_wait, origin, lack, .. } = draft;
        let (Some(capture), Ok(code)) = (&mut metadata.capture, &stack.code) else { return None };
        let looks_up_code = origin.is_some()
            && match capture.descriptions.in_space(&code.space) {
                Err(file) if *may_wait => return Some(Blocker::Description(file)),
                found => found.unwrap_or_default().iter().any(|it| it.looked_up_as.is_some()),
            };
        // One rule serves all of a process's anonymous code, so none of that may be a file's.
        let has_copied_text = || code.space.mappings().iter().any(|mapping| mapping.is_copy);
        let mut files = LiveFiles {
            rule_uploader: self.rule_uploader.as_mut(),
            lacking: lack
                .rule
                .filter(|&(code, _)| !(store::is_anonymous(code) && has_copied_text())),
            code: lack.code.take(),
            lookups: origin.filter(|_| looks_up_code).map(|origin| (&capture.lookups, origin)),
            ..LiveFiles::new(&mut capture.files, *may_wait)
        };
        let mut pointers = std::mem::take(&mut walks.stack_pointers);
        let stack_pointers = Some(&mut pointers).filter(|pointers| !pointers.is_empty());
        let rest = Remainder { cursor, memory, spans: walks.spans(), stack_pointers };
        let has_ended = stack.unwind(rest, &mut self.unwinder, &mut files);
        walks.stack_pointers = pointers;
        *lack = Lack { rule: files.lacking, code: files.code };
        if files.awaits_lookup {
            let number =
                origin.as_mut().and_then(|it| it.ask_for_callers(stack, cursor, memory, capture));
            return number
                .map(Blocker::Lookup)
                .or_else(|| self.unwind(draft, cursor, memory, metadata));
        }
        (!has_ended).then_some(Blocker::File(files.awaited))
    }

    /// Completes a stack that has been unwound. Returns what it must wait for, to be called again.
    pub fn finish(&mut self, draft: &mut Draft, metadata: &mut LiveMetadata) -> Option<Blocker> {
        let Draft { stack, walks, may_wait, origin, pid, .. } = draft;
        // It was finished for an earlier part of the same wait.
        if stack.runtime_frames.is_some() {
            return None;
        }
        if !stack.by_frame_pointer {
            stack.settle_marks();
        } else if let Some(capture) = &mut metadata.capture {
            let mut files = LiveFiles::new(&mut capture.files, *may_wait);
            if !stack.mark_skipped_callers(&mut self.unwinder, &mut files) {
                return Some(Blocker::File(files.awaited));
            }
        }
        let generated = stack.jit().and_then(|jit| metadata.generated_code(jit));
        let has_perf_map = generated.is_some_and(|code| code.has_source);
        let is_for_leaf =
            metadata.header.run.as_ref().is_some_and(|run| run.call_graph == CallGraph::None);
        let (Some(capture), Ok(code)) = (&mut metadata.capture, &stack.code) else { return None };
        if let Some(jit) = code.jit.filter(|_| self.reads_runtimes && !has_perf_map)
            && let Ok(described) = capture.descriptions.in_space(&code.space)
            && described.iter().any(|it| it.names_generated_code())
        {
            capture.jits.note_read_directly(jit);
        } else {
            capture.watch_generated(code.jit, &code.space, &stack.addresses[stack.kernel_frames..]);
        }
        if !self.reads_runtimes {
            return None;
        }
        let described = match capture.descriptions.in_space(&code.space) {
            Err(file) if *may_wait => return Some(Blocker::Description(file)),
            found => found.unwrap_or_default(),
        };
        if *may_wait && capture.later_reads.are_awaited(*pid) && walks.awaits_later_reads() {
            return Some(Blocker::LaterReads(*pid));
        }
        if let Some(file) = walks.awaited_file(stack, &mut capture.files).filter(|_| *may_wait) {
            return Some(Blocker::File(file));
        }
        if let Some(number) =
            origin.as_mut().filter(|_| *may_wait).and_then(|it| it.ask_for_frames(stack, capture))
        {
            return Some(Blocker::Lookup(number));
        }
        let context = Context { described: &described, is_for_leaf, has_perf_map, origin: *origin };
        runtime_frames::complete(stack, walks, &context, capture, &mut self.tally);
        None
    }

    /// Lets go of the files and the code of earlier stacks.
    pub fn tidy(&mut self) {
        self.unwinder = Unwinder::default();
        self.runtime_code.forget_unused();
        self.rule_uploader.iter_mut().for_each(RuleUploader::tidy);
    }
}
