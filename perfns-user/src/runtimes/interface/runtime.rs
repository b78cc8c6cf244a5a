//! All that the recorder and the readers know about a runtime.

use std::borrow::Cow;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

use perfns_common::runtime::{CodeHead, WalkerId};

use super::inspection::{Inspected, Inspection};
use super::lookup::{CodeQuery, FoundCode};
use super::waits::{TaskKind, WaitRule};
use super::{Code, Described, Memory, NotRunning, OpenImage, OriginalSource, Process};
use crate::model::{
    CodeFile, FileOffset, FramePointers, Interpreter, Mapping, Reason, RuntimeFunction, WaitsFor,
};
use crate::sys::Text;

/// Each method's default is for a runtime that has nothing of that kind.
pub trait Runtime: Sync {
    /// As recordings and outputs spell it.
    fn language(&self) -> &'static str;

    /// The value of `profile.frame.type` in OpenTelemetry's semantic conventions.
    fn otlp_frame_type(&self) -> &'static str;

    /// How the names of its programs and libraries usually begin.
    fn file_names(&self) -> &'static [&'static str];

    /// Whether that is the name of one of them.
    fn has_file(&self, name: &[u8]) -> bool {
        self.file_names().iter().any(|start| name.starts_with(start.as_bytes()))
    }

    fn advice(&self) -> Advice;

    // Reading its frames.

    fn walker(&self) -> Option<WalkerId> {
        None
    }

    /// Finds the runtime in the copy of a file, by its content alone.
    fn recognise(&self, _file: &dyn CodeFile) -> Option<Recognised> {
        None
    }

    /// For a runtime that needs no description: a quick look, which spares other files a copy.
    fn may_be_in(&self, _image: &OpenImage<'_>) -> bool {
        false
    }

    /// For a runtime whose walker needs a description: a size that none of its files is below.
    fn smallest_described_file(&self) -> Option<u64> {
        None
    }

    /// Works out that description, ahead of the file's copy. `mapping` is one of the file's code in
    /// the process whose memory this is. `None` if the file is not this runtime's.
    fn describe(
        &self,
        _image: &OpenImage<'_>,
        _mapping: &Mapping,
        _memory: Memory<'_>,
    ) -> Result<Option<Described>, NotRunning> {
        Ok(None)
    }

    /// Takes a `CodeRecord` that its walker has sent.
    fn decode(&self, _head: &CodeHead, _text: &[u8]) -> Option<Arc<dyn Code>> {
        None
    }

    /// Runs in the fetcher, and answers what [`Code::unread`] has asked for.
    fn read_later(&self, _request: &[u8], _process: Process<'_>) -> Option<Vec<u8>> {
        None
    }

    /// Runs in the fetcher, and finds what is at these addresses: the code of a runtime that is described
    /// without a walker, or the types that its allocation hooks were called with.
    fn look_up_code(&self, _query: &CodeQuery, _process: Process<'_>) -> Vec<FoundCode> {
        Vec::new()
    }

    /// Looks in the user's folders for what leads from this function's script to its original source.
    fn original_source(
        &self,
        _function: &RuntimeFunction,
        _folders: &[PathBuf],
    ) -> Option<Result<Arc<dyn OriginalSource>, Reason>> {
        None
    }

    /// Whether a native library gives threads other stacks, each of which begins in that library.
    fn switches_stacks(&self, _path: &Text) -> bool {
        false
    }

    /// A name for the generated code that one of the language's functions in C runs.
    fn generated_under(&self, _function: &str) -> Option<&'static str> {
        None
    }

    // Telling the program's functions from the runtime's.

    /// What a native function in the runtime's file is to the program that runs.
    fn role(&self, _native_function: &str) -> Role {
        Role::Other
    }

    /// Whether no program that embeds the runtime would give a native function this name.
    fn is_reserved(&self, _native_function: &str) -> bool {
        true
    }

    /// Patterns, as in `WaitRule`, for the native functions under which it collects garbage.
    fn collector_functions(&self) -> &'static [&'static str] {
        &[]
    }

    /// Whether [`Self::inspect`] can be asked for the heap.
    fn keeps_heap_profile(&self) -> bool {
        false
    }

    /// The native functions that it calls now and then as it allocates, if it has a heap of its own.
    fn allocation_hooks(&self) -> Option<AllocationHooks> {
        None
    }

    /// Whether one of the language's functions is the runtime's own making.
    fn is_plumbing(&self, _function: &str) -> bool {
        false
    }

    /// Whether this is what the language calls functions that have no name.
    fn is_anonymous(&self, _function: &str) -> bool {
        false
    }

    /// Whether a source file is of the library that comes with the language.
    fn is_library(&self, _file: &[u8]) -> bool {
        false
    }

    /// The same for a native function, by its name.
    fn is_library_function(&self, _name: &str) -> bool {
        false
    }

    /// Parts of the paths of the source files that are someone else's packages.
    fn dependency_paths(&self) -> &'static [&'static str] {
        &[]
    }

    // What its threads and tasks wait for.

    fn wait_rules(&self) -> &'static [WaitRule] {
        &[]
    }

    /// What a condition variable stands for, if the runtime's own native code waits on it. The thread
    /// may be in none of the language's functions.
    fn condition_variable(&self, _has_frames: bool) -> WaitsFor {
        WaitsFor::Condition
    }

    fn task_kinds(&self) -> &'static [TaskKind] {
        &[]
    }

    /// Describes the variables in a file that lead to its tasks or to its threads' names.
    /// `interpreter` is what any runtime has recognised there.
    fn globals(&self, _file: &dyn CodeFile, _interpreter: Option<&Interpreter>) -> Option<Vec<u8>> {
        None
    }

    /// Runs in the fetcher, and reads those from a process that keeps running.
    fn inspect(&self, _inspection: &Inspection, _memory: Memory<'_>) -> Option<Inspected> {
        None
    }

    // Its generated code, where that is unwound as native code and named by a perf map.

    fn frame_pointers(&self) -> FramePointers {
        FramePointers::Unknown
    }

    /// For a runtime that keeps them only when told to: whether a process with these arguments and
    /// this environment, as /proc has them, was told.
    fn is_told_to_keep_frame_pointers(
        &self,
        _arguments: &[u8],
        _environment: &[u8],
    ) -> Option<bool> {
        None
    }

    /// For a runtime that puts a new version of a function below the frame of the old.
    fn replaces_on_stack(&self) -> Option<Replaces> {
        None
    }

    /// Whether a name in a perf map only repeats a frame that the walker has.
    fn is_listed_plumbing(&self, _name: &[u8]) -> bool {
        false
    }

    /// Takes out of a name in a perf map what must not go to disk. `None` if it has nothing of that.
    fn censor_listed_name<'a>(&self, _name: &'a [u8]) -> Option<Cow<'a, [u8]>> {
        None
    }

    /// Whether a perf map that begins so may have been written all at once.
    fn may_begin_snapshot(&self, _text: &[u8]) -> bool {
        false
    }

    /// Whether a perf map with this line has been.
    fn proves_snapshot(&self, _line: &[u8]) -> bool {
        false
    }
}

/// What a user can do, each as the end of a sentence.
#[derive(Default)]
pub struct Advice {
    /// To make it write a perf map of the code that it generates.
    pub perf_map: Option<&'static str>,
    /// To have its generated code named, in a recording that has not read runtimes' frames.
    pub recording: Option<&'static str>,
    /// To have it keep which function each part of its compiled code is of.
    pub inlined_code: Option<&'static str>,
    /// The language's name, if a profile without its frames has only the interpreter's functions, and so
    /// no unnamed samples that would show the lack.
    pub interpreted_language: Option<&'static str>,
    /// To have that language's functions in a perf map.
    pub interpreted_code: Option<&'static str>,
}

pub struct Recognised {
    pub interpreter: Interpreter,
    /// For functions that matter to a profile and may have been stripped, by where they begin.
    pub names: Vec<(FileOffset, &'static str)>,
    /// The code of others in the file, where only its symbol table tells that from the interpreter's.
    pub foreign_code: Option<Vec<Range<FileOffset>>>,
}

impl Recognised {
    /// For a runtime whose frames need nothing from the copy of its file.
    pub fn by_title(language: &'static str, title: &str) -> Self {
        let interpreter = Interpreter { language, title: title.into(), ..Interpreter::default() };
        Self { interpreter, names: Vec::new(), foreign_code: None }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// The interpreter's own machinery, as is all that it calls in the same file.
    Plumbing,
    /// Machinery that also calls native functions for the program.
    Gateway,
    /// Shown, together with all that it calls in the same file.
    Collector,
    /// Real work, unless plumbing called it.
    Other,
    /// Of a program or a library that shares the file. It is always shown.
    Foreign,
}

/// Whether the first of these names in a perf map is of a function that has replaced the second.
pub type Replaces = fn(&[u8], &[u8]) -> bool;

#[derive(Clone, Copy)]
pub struct AllocationHooks {
    /// The start of the library's name.
    pub file: &'static str,
    /// The starts of the functions' symbols.
    pub symbols: &'static [&'static str],
    /// Which argument has the bytes that a call stands for, counting from 0. The first has the type,
    /// which `Runtime::look_up_code` is asked for.
    pub size_argument: u8,
}

/// Whether a file's name is one of these, which a version or a suffix may follow, but no letter.
pub fn is_named_for(name: &[u8], starts: &[&str]) -> bool {
    let mut rests = starts.iter().filter_map(|start| name.strip_prefix(start.as_bytes()));
    rests.any(|rest| !rest.first().is_some_and(|next| next.is_ascii_alphabetic() || *next == b'_'))
}

/// The file of a language's function that is written in C.
pub const NATIVE_FILE: &str = "<native>";
