//! Names each stack once, or once for each stretch of time in which its generated code stays.

use std::ops::Range;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::files::FileViews;
use super::generated::{self, GeneratedNames};
use super::runtime_names::RuntimeNames;
use super::{FileSearch, Naming, SymbolOptions, lacks};
use crate::format::file::Header;
use crate::model::{Address, ContentHash, FileOffset, Mapping, ProgramLabels, Reason};
use crate::profile::stack::{Place, StackId};
use crate::profile::waits::{WaitClassifier, WaitStack};
use crate::profile::{
    CodeKind, Ending, Frame, FunctionId, Functions, MappedSample, Metadata, Module, NamedFrame,
    Stack, StackCache, plumbing,
};
use crate::sys::MappedFile;
use crate::sys::clock::Time;

#[derive(Default)]
pub struct NamedStack {
    pub id: StackId,
    /// Leaf first, and never empty.
    pub frames: Vec<NamedFrame>,
    /// It goes all the way down, with no frame missing.
    pub is_complete: bool,
    pub ending: Option<Ending>,
    pub labels: Option<Arc<ProgramLabels>>,
    /// Set once a sample of a wait has had it.
    pub wait: Option<WaitStack>,
    /// The times of the samples that it holds for.
    times: Range<Time>,
}

pub struct Namer {
    naming: Naming,
    files: FileViews,
    generated: GeneratedNames,
    unmapped: FxHashMap<Reason, FunctionId>,
    of_runtimes: RuntimeNames,
    stacks: StackCache<NamedStack>,
    waits: WaitClassifier,
}

/// One stack that is being named.
struct Job<'a> {
    stack: &'a Stack,
    time: Time,
    is_of_a_wait: bool,
    metadata: &'a mut dyn Metadata,
    named: NamedStack,
}

impl Namer {
    pub fn new(options: SymbolOptions) -> Self {
        let (files, generated, unmapped, of_runtimes, stacks, waits) = Default::default();
        let naming = Naming {
            functions: Functions::new(options.keeps_mangled),
            search: FileSearch::new(&options),
            options,
        };
        Self { naming, files, generated, unmapped, of_runtimes, stacks, waits }
    }

    /// Every function that a stack has referred to so far.
    pub fn functions(&self) -> &Functions {
        &self.naming.functions
    }

    pub fn functions_mut(&mut self) -> &mut Functions {
        &mut self.naming.functions
    }

    /// Which files had no source lines and why, in sentences.
    pub fn lacking_lines(&self) -> Vec<String> {
        let views = self.files.all().iter();
        lacks::describe(
            views.filter_map(|view| Some((view.lack()?, &*view.module))),
            &self.naming.options,
        )
    }

    pub fn stored_file(&self, hash: ContentHash) -> Option<MappedFile> {
        self.naming.search.stored(hash)
    }

    /// Forgets what goes by the ids of the last recording.
    pub fn begin(&mut self, header: &Header) {
        if let Some(run) = &header.run {
            self.naming.search.add_store(run.store.as_path());
        }
        self.files.begin();
        self.generated = GeneratedNames::default();
    }

    /// Looks a frame up again, this time with the searches that `is_quick` leaves out.
    pub fn look_up_fully(
        &mut self,
        function: FunctionId,
        offset: FileOffset,
        is_return: bool,
    ) -> Option<NamedFrame> {
        self.naming.options.is_quick = false;
        let view = self.files.of_module(&self.naming.functions[function].module)?;
        view.resolve(FileOffset(offset.0.wrapping_sub(is_return.into())), &mut self.naming)
            .frames
            .pop()
    }

    pub fn name(
        &mut self,
        sample: &MappedSample<'_>,
        metadata: &mut dyn Metadata,
    ) -> (&NamedStack, &Functions) {
        let (id, time) = (sample.stack_id, sample.info.time);
        let event = metadata.header().events.get(sample.info.event);
        let is_of_a_wait = event.is_some_and(|event| event.counter.measure.is_waiting());
        let serves =
            |it: &NamedStack| it.times.contains(&time) && (it.wait.is_some() || !is_of_a_wait);
        if !self.stacks.get(id).is_some_and(serves) {
            let spare = self.stacks.evict(id).filter(|_| !id.may_recur());
            let mut frames = spare.map_or_else(
                || Vec::with_capacity(sample.stack.addresses.len()),
                |spare| spare.frames,
            );
            frames.clear();
            let named = NamedStack {
                id: id.derived(),
                frames,
                is_complete: false,
                ending: None,
                labels: sample.stack.labels().map(Arc::new),
                wait: None,
                times: 0..Time::MAX,
            };
            let named =
                self.name_frames(Job { stack: sample.stack, time, is_of_a_wait, metadata, named });
            return (self.stacks.insert(id, named), &self.naming.functions);
        }
        (self.stacks.get(id).expect("it was just found"), &self.naming.functions)
    }

    fn name_frames(&mut self, mut job: Job<'_>) -> NamedStack {
        let (stack, mut lacks_a_frame) = (job.stack, false);
        let mut frames = stack.frames().peekable();
        while let Some(frame) = frames.next() {
            match frame {
                Frame::Kernel(place) => self.add_kernel_frames(&mut job, place),
                Frame::Runtime(frame) => {
                    job.named.frames.push(self.of_runtimes.frame(frame, &mut self.naming));
                    lacks_a_frame |= frame.function.missing.is_some();
                }
                Frame::Gap => {
                    self.add_gap(&mut job);
                    lacks_a_frame = true;
                }
                Frame::Native(place, mapping) => {
                    let is_signal_return = self.add_native_frames(&mut job, place, mapping);
                    // The next frame pointer is the interrupted function's, and leads to its caller.
                    if is_signal_return && stack.by_frame_pointer && frames.peek().is_some() {
                        job.named.frames.push(self.unmapped(Reason::Interrupted));
                        lacks_a_frame = true;
                    }
                    if generated::is_replaced_version(&job.named.frames, &self.naming.functions) {
                        job.named.frames.pop();
                        self.add_gap(&mut job);
                        lacks_a_frame = true;
                    }
                    let last =
                        job.named.frames.last().map(|last| &self.naming.functions[last.function]);
                    lacks_a_frame |= last.is_some_and(generated::may_hide_a_caller);
                    if last.is_some_and(|last| generated::hides_callers(last, stack, job.metadata))
                    {
                        lacks_a_frame = true;
                        break;
                    }
                }
            }
        }
        let has_first =
            || job.named.frames.iter().any(|frame| self.naming.functions[frame.function].is_first);
        let is_complete = !lacks_a_frame && (stack.unwound_fully || has_first());
        let is_wanted = self.naming.options.finds_endings && !is_complete;
        let ending = is_wanted
            .then(|| Ending::of(stack, &job.named.frames, &self.naming.functions))
            .flatten();
        if job.is_of_a_wait && !job.named.frames.is_empty() {
            job.named.wait =
                Some(self.waits.classify(&mut job.named.frames, &self.naming.functions));
        }
        if self.naming.options.hides_plumbing && stack.has_runtime_frames() {
            plumbing::hide(&mut job.named.frames, &self.naming.functions);
        }
        NamedStack { is_complete, ending, ..job.named }
    }

    fn add_gap(&mut self, job: &mut Job<'_>) {
        let gap = self.unmapped(Reason::Frameless);
        if job.named.frames.last().is_none_or(|last| last.function != gap.function) {
            job.named.frames.push(gap);
        }
    }

    fn add_kernel_frames(&mut self, job: &mut Job<'_>, mut place: Place) {
        let frames = &mut job.named.frames;
        let is_interrupt_entry =
            |inner: &NamedFrame| self.naming.functions[inner.function].is_interrupt_entry;
        place.is_return &= !frames.last().is_some_and(is_interrupt_entry);
        let (address, first) = (place.lookup_address(), frames.len());
        let view = self.files.of_kernel(job.stack.kernel, address, job.metadata);
        frames.extend_from_slice(view.frames(FileOffset(address.0), &mut self.naming));
        locate(&mut frames[first..], place, None);
    }

    /// Returns whether they are in the code that a signal handler returns to.
    fn add_native_frames(
        &mut self,
        job: &mut Job<'_>,
        mut place: Place,
        mapping: Option<&Arc<Mapping>>,
    ) -> bool {
        let first = job.named.frames.len();
        let is_of_file = self.add_frames_at(job, place.lookup_address(), mapping);
        let is_signal_return = job.named.frames[first..]
            .last()
            .is_some_and(|frame| frame.is_in_signal_return(place.is_return));
        // A handler returns to the first byte of that code, not to the byte after a call.
        if is_signal_return && place.is_return {
            place.is_return = false;
            job.named.frames.truncate(first);
            self.add_frames_at(job, place.address, job.stack.mapping_at(place.address));
        }
        locate(&mut job.named.frames[first..], place, mapping.filter(|_| is_of_file));
        is_signal_return
    }

    /// Returns whether the frames are of the mapping's file, and not of generated code.
    fn add_frames_at(
        &mut self,
        job: &mut Job<'_>,
        address: Address,
        mapping: Option<&Arc<Mapping>>,
    ) -> bool {
        let frames = &mut job.named.frames;
        let (Ok(code), Some(mapping)) = (&job.stack.code, mapping) else {
            frames
                .push(self.unmapped(*job.stack.code.as_ref().err().unwrap_or(&Reason::NoMapping)));
            return false;
        };
        let first = frames.len();
        if let Some(view) = self.files.of_mapping(mapping, job.metadata) {
            frames.extend_from_slice(view.frames(mapping.offset_of(address), &mut self.naming));
        }
        let functions = &mut self.naming.functions;
        let in_file = frames[first..].last().map(|frame| &functions[frame.function].name);
        if in_file.is_some_and(|name| name.is_ok() || mapping.build_id().is_some()) {
            return true;
        }
        let must_be_generated = in_file
            .is_none_or(|name| *name == Err(Reason::NotElf) && mapping.may_hold_generated_code());
        let (generated, times) =
            self.generated.frame(code, address, job.time, job.metadata, functions);
        job.named.times =
            job.named.times.start.max(times.start)..job.named.times.end.min(times.end);
        if !must_be_generated && functions[generated.function].name.is_err() {
            return true;
        }
        frames.splice(first.., [generated]);
        false
    }

    fn unmapped(&mut self, reason: Reason) -> NamedFrame {
        NamedFrame::bare(*self.unmapped.entry(reason).or_insert_with(|| {
            let module = Arc::new(Module::named(Mapping::UNKNOWN_PATH, CodeKind::User));
            self.naming.functions.intern(&module, Err(reason), FileOffset(0))
        }))
    }
}

/// Without a mapping, the offset is the address itself.
fn locate(
    frames: &mut [NamedFrame],
    Place { address, is_return }: Place,
    mapping: Option<&Arc<Mapping>>,
) {
    let offset = mapping.map_or(FileOffset(address.0), |mapping| mapping.offset_of(address));
    for frame in frames {
        (frame.address, frame.offset, frame.is_return) = (address, offset, is_return);
    }
}
