//! Works out unwind rules from files, and follows them through a copy of a thread's stack.
//!
//! The sample program follows the same rules with the same code. A step is taken only by a table, by
//! what the machine code does, or by frame pointer in code that is seen to keep one. Otherwise the stack ends.

mod arm_code;
mod dwarf;
mod frame_pointers;
mod generated;
mod go;
#[cfg(target_arch = "x86_64")]
mod machine_code;
mod rule_map;
mod shared_copy;

use std::cell::LazyCell;
use std::ops::Range;
use std::sync::Arc;
use std::task::Poll;

#[cfg(target_arch = "x86_64")]
use perfns_common::unwind::rule_kind::DIRECT;
use perfns_common::unwind::{Cursor, MAX_CHAIN, Rule, Span, StackMemory, Step};
use rustc_hash::{FxHashMap, FxHashSet};

pub use self::rule_map::RuleMap;
pub use self::shared_copy::SharedCopy;
use crate::model::{
    Address, AddressSpace, Addresses, Backing, CodeFile, FileOffset, FramePointers, Mapping,
    SampledCode,
};
use crate::sys::arch;

const MAX_CACHED_RULES: usize = 1 << 16;
/// Reading one rule can page in 64 KiB of its file, or more.
const READS_PER_RELEASE: usize = 64;
/// The start-up code of the dynamic loader and of musl has no table, and is no longer than this.
const START_CODE_SIZE: u64 = 128;

#[derive(Clone)]
pub enum Lookup {
    Ready(Arc<dyn CodeFile>),
    /// It is still being captured.
    Pending,
    /// It is not to be had now.
    Missing,
    /// The mapping has no program or library.
    NoFile,
}

/// Where the unwinder gets its files.
pub trait Files {
    fn open(&mut self, mapping: &Arc<Mapping>) -> Lookup;

    /// Asked at each frame. Only the one that the walk begins with can have any.
    fn take_sampled_code(&mut self) -> Option<SampledCode> {
        None
    }

    /// The interpreter that has generated the code in this mapping, if that tells what its frames are like.
    fn generator(&mut self, _: &AddressSpace, _generated: &Mapping) -> Generator {
        Generator::Unknown
    }

    /// The rule that a runtime has for its own code at this place, which does not hold in an epilogue.
    fn runtimes_rule(&mut self, _: Address) -> Poll<Option<Rule>> {
        Poll::Ready(None)
    }

    /// Told of the rule for the sampled code with this key.
    fn read_instructions(&mut self, _key: u64, _: Rule) {}

    /// Told of each rule that the unwinder follows.
    fn used(&mut self, _: &Mapping, _: &Lookup, _: FileOffset, _: Found) {}
}

pub enum Generator {
    Unknown,
    /// A file that may be one is still being captured.
    Pending,
    /// The code runs in the frame of the function at this place.
    Loop(Arc<dyn CodeFile>, Range<FileOffset>),
    /// Only the code in this mapping calls it.
    Caller(Arc<Mapping>),
}

/// The process whose stack is unwound.
#[derive(Clone, Copy)]
pub struct Process<'a> {
    pub space: &'a AddressSpace,
    /// Says what its runtime promises. That takes a search, which most stacks do not need.
    pub frame_pointers: fn(&AddressSpace) -> FramePointers,
}

/// The part of a stack that has yet to be unwound.
pub struct Remainder<'a, M> {
    /// At the last frame that is known.
    pub cursor: &'a mut Cursor,
    pub memory: &'a mut M,
    /// The spans of a runtime's frames that are still to be stepped over.
    pub spans: &'a [Span],
    /// Is given the low half of each caller's stack pointer.
    pub stack_pointers: Option<&'a mut Vec<u32>>,
}

impl<'a, M> Remainder<'a, M> {
    /// For a stack that has only native frames.
    pub fn new(cursor: &'a mut Cursor, memory: &'a mut M) -> Self {
        Self { cursor, memory, spans: &[], stack_pointers: None }
    }
}

#[derive(Clone, Copy)]
pub struct Found {
    pub rule: Rule,
    /// No table has it, so it holds for this one address.
    pub is_from_code: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum End {
    /// The chain reaches the thread's first function.
    Whole,
    Cut,
    /// The walk can go on once the last file that was asked for has come.
    Pending,
}

#[derive(Default)]
pub struct Unwinder {
    /// By the file's address in our memory, which is unique while the file is kept here.
    rules: FxHashMap<(usize, FileOffset), Found>,
    files: FxHashMap<usize, Arc<dyn CodeFile>>,
    /// Those that have been read since their pages were last released.
    paged_in: FxHashSet<usize>,
    /// Whether the function at each place has a frame pointer, by the epoch of its address space.
    has_frame: FxHashMap<(u64, Address), bool>,
}

impl Unwinder {
    /// Adds callers to `chain`, which ends with the cursor's frame and has user frames from `first` on.
    pub fn unwind(
        &mut self,
        chain: &mut Addresses,
        first: usize,
        Remainder { cursor, memory, mut spans, mut stack_pointers }: Remainder<
            '_,
            impl StackMemory,
        >,
        Process { space, frame_pointers }: Process<'_>,
        files: &mut impl Files,
    ) -> End {
        let runtime = LazyCell::new(|| frame_pointers(space));
        let mut last: Option<(&Arc<Mapping>, Lookup)> = None;
        loop {
            let place = Address(cursor.place);
            last.take_if(|(mapping, _)| !mapping.contains(place));
            let (mapping, lookup) = match &last {
                Some(same) => same,
                None => match space.find(place) {
                    Some(mapping) => last.insert((mapping, files.open(mapping))),
                    None => {
                        chain.truncate((chain.len() - 1).max(first + 1));
                        return End::Cut;
                    }
                },
            };
            let is_generated = mapping.backing() == Backing::Anonymous;
            let step = if spans.first().is_some_and(|span| cursor.step_over(span, is_generated)) {
                spans = &spans[1..];
                Step::Caller
            } else {
                let offset = mapping.offset_of(place);
                let found = match lookup {
                    Lookup::Ready(file) => self.find(file, offset, cursor.has_called != 0),
                    Lookup::Pending => return End::Pending,
                    _ if mapping.lacks_tables() => {
                        let rule = match files.generator(space, mapping) {
                            Generator::Pending => return End::Pending,
                            Generator::Loop(file, code) => {
                                self.find(
                                    &file,
                                    FileOffset(code.start.0.midpoint(code.end.0)),
                                    true,
                                )
                                .rule
                            }
                            Generator::Caller(code) if !arch::IS_ARM => {
                                Rule::called_from(code.start.0..code.end.0)
                            }
                            _ => generated::general_rule(*runtime),
                        };
                        Found { rule, is_from_code: false }
                    }
                    _ => Found { rule: Rule::STOP, is_from_code: false },
                };
                let listed = match cursor.needs_code(&found.rule) {
                    false => Poll::Ready(None),
                    true if *runtime == FramePointers::IntoCaller => {
                        Poll::Ready(generated::rule_from_arguments(cursor, memory, space))
                    }
                    true => files.runtimes_rule(place),
                };
                let Poll::Ready(listed) = listed else { return End::Pending };
                files.used(mapping, lookup, offset, found);
                let rule = match files.take_sampled_code() {
                    _ if !cursor.needs_code(&found.rule) => found.rule,
                    Some(code) => {
                        let rule =
                            generated::rule_from_instructions(&code, cursor, *runtime, listed);
                        files.read_instructions(code.key, rule);
                        rule
                    }
                    None => listed.filter(|_| cursor.has_called != 0).unwrap_or_else(|| {
                        generated::rule_from_stack(cursor, memory, space, *runtime)
                    }),
                };
                cursor.step(&rule, memory)
            };
            match step {
                Step::Caller => {}
                Step::First => return End::Whole,
                Step::Stop => return End::Cut,
            }
            let mark = Some(cursor.mark).filter(|&mark| mark != 0);
            if chain.len() - first + usize::from(mark.is_some()) >= MAX_CHAIN {
                return End::Cut;
            }
            chain.extend(mark.map(Address));
            if cursor.as_caller() == 0 {
                return End::Cut;
            }
            stack_pointers.iter_mut().for_each(|all| all.push(cursor.sp() as u32));
            chain.push(Address(cursor.as_caller()));
        }
    }

    fn find(&mut self, file: &Arc<dyn CodeFile>, offset: FileOffset, has_called: bool) -> Found {
        let id = Arc::as_ptr(file).addr();
        if let Some(&known) = self.rules.get(&(id, offset)) {
            return known;
        }
        if self.rules.len() >= MAX_CACHED_RULES {
            *self = Self::default();
        }
        let found = match RuleMap::of_tables(&**file, offset.0..offset.0.saturating_add(1)).first()
        {
            Rule::UNKNOWN => {
                Found { rule: rule_from_code(&**file, offset, has_called), is_from_code: true }
            }
            rule => Found { rule, is_from_code: false },
        };
        self.files.entry(id).or_insert_with(|| file.clone());
        self.rules.insert((id, offset), found);
        self.paged_in.insert(id);
        if self.rules.len().is_multiple_of(READS_PER_RELEASE) {
            self.paged_in.drain().for_each(|id| self.files[&id].release_pages());
        }
        found
    }
}

/// For a place that no table describes.
pub fn rule_from_code(file: &dyn CodeFile, offset: FileOffset, has_called: bool) -> Rule {
    let is_start_code = |entry: FileOffset| offset.0.wrapping_sub(entry.0) < START_CODE_SIZE;
    let first = file.description().entry.is_some_and(is_start_code).then_some(Rule::FIRST);
    if arch::IS_ARM {
        let code = arm_code::Analysis::new(file.bytes(), offset.0, has_called);
        let by_entry = || code.by_entry(arm_code::function_at(file, offset));
        return code.by_return().or(first).or_else(by_entry).unwrap_or(Rule::STOP);
    }
    #[cfg(target_arch = "x86_64")]
    let first = {
        let mut code = machine_code::Analysis::new(file, offset, has_called);
        if code.is_end_of_fiber() {
            return Rule::FIRST;
        }
        code.by_return().or(first).or_else(|| {
            // Without a symbol, where a function begins is a guess, which a prologue is not.
            let by_frame_pointer = code.by_frame_pointer();
            let certain = by_frame_pointer.filter(|rule| rule.kind == DIRECT);
            certain.or_else(|| code.by_entry()).or(by_frame_pointer)
        })
    };
    first.unwrap_or(Rule::STOP)
}
