//! The stream that the recorder and a replay both make, and what names its stacks.

mod cover;
mod ending;
mod filter;
mod focus;
mod functions;
mod homonyms;
mod labels;
mod loads;
mod loss;
mod marks;
pub mod memory;
mod memory_sink;
mod module;
mod name_pattern;
mod named_sample;
pub mod names;
mod naming;
mod naming_sink;
mod own_code;
mod pattern;
mod plumbing;
mod rare_stacks;
mod role;
mod rollup;
mod sample;
mod sink;
mod stack;
mod steps;
mod summary;
mod sums;
mod waits;
mod weight;

pub use self::cover::Cover;
pub use self::ending::{Cause, Ending};
pub use self::filter::Filter;
pub use self::focus::Focus;
pub use self::functions::{Function, FunctionId, Functions, NamedFrame};
pub use self::homonyms::Homonyms;
pub use self::labels::{Key, Labels};
pub use self::loads::{LoadKey, Loads};
pub use self::loss::Loss;
pub use self::marks::Mark;
pub use self::module::{CodeKind, Module};
pub use self::name_pattern::NamePattern;
pub use self::named_sample::NamedSample;
pub use self::naming::{
    ElfFiles, FileSearch, Namer, Need, SymbolOptions, fits, in_perf_cache, open_regular,
};
pub use self::naming_sink::{NamingSink, Visitor};
pub use self::own_code::is_own;
pub use self::rare_stacks::{RARE_CALLERS, RARE_CALLERS_NAME};
pub use self::rollup::{RollupFile, RollupReader, StackSums};
pub use self::sample::SampleInfo;
pub use self::sink::{
    Awaited, Discard, ForeignCode, ForeignFile, Item, MappedSample, Metadata, Sink, Ticket,
};
pub use self::stack::{Frame, ProcessCode, Stack, StackCache, StackId, StackTable};
pub use self::steps::Steps;
pub use self::summary::{CpuLimit, Summary};
pub use self::sums::{Entry, Map, Profile, Set, Site};
pub use self::waits::{WakingThread, WokenBy, unread_tasks, waiter};
pub use self::weight::{Weight, percent, running_event};
