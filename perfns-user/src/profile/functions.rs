//! The functions and files that frames refer to, each kept once.

use std::ops::Index;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use serde::Serialize;

use super::plumbing;
use crate::model::{Address, BuildId, FileOffset, Reason, Stored};
use crate::runtimes::Runtime;
use crate::runtimes::language::Role;
use crate::symbols::demangle;
use crate::sys::Text;
use crate::sys::arch::INTERRUPT_ENTRIES;

/// A stack that holds one of these goes all the way down.
const FIRST_FUNCTIONS: [&str; 14] = [
    "main",
    "_start",
    "__libc_start_main",
    "__libc_start_call_main",
    "_dl_start",
    "_dl_start_user",
    "start_thread",
    "thread_start",
    "clone",
    "clone3",
    "__clone",
    "__clone3",
    "runtime.goexit",
    "runtime.mstart",
];

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum CodeKind {
    User,
    Kernel,
    Jit,
}

/// A file, the kernel, one process's generated code, or a runtime's source file.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Module {
    /// As the thread saw it, so different files can have one path.
    pub path: Text,
    pub kind: CodeKind,
    pub build_id: Option<BuildId>,
    pub stored: Option<Stored>,
    /// For generated code, the runtime that its process has mapped.
    pub runtime: Option<Runtime>,
    /// For the source file of a runtime's frames.
    pub language: Option<Text>,
    /// The language whose interpreter is in this file.
    pub interprets: Option<Text>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct FunctionId(pub u32);

#[derive(Clone, Debug)]
pub struct Function {
    pub module: Arc<Module>,
    /// Demangled.
    pub name: Result<Text, Reason>,
    /// Where it starts in its file. Unnamed code is grouped by this: its range in the unwind
    /// tables, or else its own offset. For a runtime's function it is the first line. It is 0 where
    /// offsets mean nothing.
    pub entry: FileOffset,
    pub is_first: bool,
    /// The frame after it in a stack is where the kernel was interrupted, not a return address.
    pub is_interrupt_entry: bool,
    /// Set if it may be part of an interpreter.
    pub role: Option<Role>,
}

#[derive(Clone, Debug)]
pub struct NamedFrame {
    pub function: FunctionId,
    /// As sampled, so a caller's is a return address.
    pub address: Address,
    /// That address in the file. In the kernel and in generated code it is the address itself.
    pub offset: FileOffset,
    /// The symbol's range, in the same terms as `offset`. Empty where there is none.
    pub symbol_start: FileOffset,
    pub symbol_end: FileOffset,
    /// `PATH:LINE`, if source lines were asked for and found.
    pub line: Option<Text>,
    pub is_inlined: bool,
    /// It was looked up by the byte before its address.
    pub is_return: bool,
    pub signal_return: Option<SignalReturn>,
}

/// Where an address is, by the code that a signal handler returns to.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum SignalReturn {
    JustBefore,
    Within,
}

impl NamedFrame {
    /// One that has no place in a file.
    pub fn bare(function: FunctionId) -> Self {
        let none = FileOffset(0);
        Self {
            function,
            address: Address(0),
            offset: none,
            symbol_start: none,
            symbol_end: none,
            line: None,
            is_inlined: false,
            is_return: false,
            signal_return: None,
        }
    }

    /// A caller has been looked up by the byte before its address.
    pub fn is_in_signal_return(&self, is_caller: bool) -> bool {
        self.signal_return
            == Some(if is_caller { SignalReturn::JustBefore } else { SignalReturn::Within })
    }
}

type Key = (Arc<Module>, Result<Text, Reason>, FileOffset);

#[derive(Default)]
pub struct Functions {
    keeps_mangled: bool,
    all: Vec<Function>,
    ids: FxHashMap<Key, FunctionId>,
}

impl Functions {
    pub fn new(keeps_mangled: bool) -> Self {
        Self { keeps_mangled, ..Self::default() }
    }

    pub fn intern(
        &mut self,
        module: &Arc<Module>,
        name: Result<Text, Reason>,
        entry: FileOffset,
    ) -> FunctionId {
        *self.ids.entry((module.clone(), name, entry)).or_insert_with_key(|(_, name, _)| {
            let unversioned = |name: &Text| {
                name.as_bytes().split(|&byte| byte == b'@').next().unwrap_or_default().to_vec()
            };
            let is_native = module.language.is_none();
            let is_first = is_native
                && name.as_ref().is_ok_and(|name| {
                    let name = unversioned(name);
                    FIRST_FUNCTIONS.iter().any(|first| {
                        name.strip_suffix(b".abi0").unwrap_or(&name) == first.as_bytes()
                    })
                });
            let is_interrupt_entry = name.as_ref().is_ok_and(|name| {
                INTERRUPT_ENTRIES.iter().any(|start| name.as_bytes().starts_with(start.as_bytes()))
            });
            let name = name
                .clone()
                .map(|name| if is_native && !self.keeps_mangled { demangle(&name) } else { name });
            self.all.push(Function {
                module: module.clone(),
                role: plumbing::role_of(module, name.as_ref().ok()),
                name,
                entry,
                is_first,
                is_interrupt_entry,
            });
            FunctionId(self.all.len() as u32 - 1)
        })
    }
}

impl Index<FunctionId> for Functions {
    type Output = Function;

    fn index(&self, id: FunctionId) -> &Function {
        &self.all[id.0 as usize]
    }
}

impl Module {
    pub fn named(path: impl Into<Text>, kind: CodeKind) -> Self {
        Self {
            path: path.into(),
            kind,
            build_id: None,
            stored: None,
            runtime: None,
            language: None,
            interprets: None,
        }
    }
}
