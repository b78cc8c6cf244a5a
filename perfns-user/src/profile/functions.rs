//! The functions and files that frames refer to, each kept once.

use std::collections::BTreeMap;
use std::ops::Index;
use std::sync::Arc;

use indexmap::IndexSet;
use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};
use serde::{Deserialize, Serialize};

use super::module::{CodeKind, Module};
use super::role::role_of;
use crate::model::{Address, FileOffset, Reason, RuntimeFunction, SourceLine};
use crate::runtimes::Role;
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

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct FunctionId(pub u32);

#[derive(Clone, Debug)]
pub struct Function {
    pub module: Arc<Module>,
    /// Demangled.
    pub name: Result<Text, Reason>,
    /// Where it starts in its file. Unnamed code is grouped by this: its range in the unwind
    /// tables, or else its own offset. It is 0 where offsets mean nothing.
    pub entry: FileOffset,
    /// The identity of a runtime's function.
    pub source: Option<Arc<RuntimeFunction>>,
    pub is_first: bool,
    /// The frame after it in a stack is where the kernel was interrupted, not a return address.
    pub is_interrupt_entry: bool,
    /// Set if it may be part of an interpreter.
    pub role: Option<Role>,
}

impl Function {
    /// Whether it only starts a program or a thread, as every other has it too.
    pub fn is_before_main(&self) -> bool {
        let is_called =
            |name: &str| self.name.as_ref().is_ok_and(|own| own.as_bytes() == name.as_bytes());
        (self.is_first && !is_called("main")) || is_called("runtime.main")
    }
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
    /// Set if source lines were asked for and found.
    pub line: Option<SourceLine>,
    /// Counted from 1, or 0 if it is not known.
    pub column: u32,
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
            column: 0,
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
    ids_by_source: FxHashMap<Arc<RuntimeFunction>, FunctionId>,
    first_lines: FxHashMap<FunctionId, Option<SourceLine>>,
    /// The versions that have been seen of each source file.
    file_digests: FxHashMap<Text, FxHashSet<u32>>,
    /// The scripts whose source map is not used, each with the reason.
    pub unused_source_maps: BTreeMap<Text, Reason>,
}

/// As a rollup holds them: what each was made from.
#[derive(Serialize, Deserialize)]
pub struct SavedFunctions {
    modules: Vec<Arc<Module>>,
    all: Vec<SavedFunction>,
    file_digests: FxHashMap<Text, FxHashSet<u32>>,
    unused_source_maps: BTreeMap<Text, Reason>,
}

#[derive(Serialize, Deserialize)]
enum SavedFunction {
    /// With the place of its module.
    Native(usize, Result<Text, Reason>, FileOffset),
    OfRuntime(Arc<RuntimeFunction>),
}

impl SavedFunctions {
    pub fn count(&self) -> usize {
        self.all.len()
    }

    pub fn is_sound(&self) -> bool {
        let lacks_module = |it: &SavedFunction| matches!(it, SavedFunction::Native(module, ..) if *module >= self.modules.len());
        !self.all.iter().any(lacks_module)
            && self.modules.iter().all(|module| module.runtime.is_none_or(|it| it.exists()))
    }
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
            let is_first = name.as_ref().is_ok_and(|name| {
                let name = unversioned(name);
                FIRST_FUNCTIONS
                    .iter()
                    .any(|first| name.strip_suffix(b".abi0").unwrap_or(&name) == first.as_bytes())
            });
            let is_interrupt_entry = name.as_ref().is_ok_and(|name| {
                INTERRUPT_ENTRIES.iter().any(|start| name.as_bytes().starts_with(start.as_bytes()))
            });
            let name =
                name.clone().map(|name| if self.keeps_mangled { name } else { demangle(&name) });
            self.all.push(Function {
                module: module.clone(),
                role: role_of(module, name.as_ref().ok(), entry),
                name,
                entry,
                source: None,
                is_first,
                is_interrupt_entry,
            });
            FunctionId(self.all.len() as u32 - 1)
        })
    }

    pub fn intern_of_runtime(&mut self, function: &RuntimeFunction) -> FunctionId {
        let RuntimeFunction { language, file, file_digest, missing, .. } = function;
        if let Some(reason) = *missing {
            let module = Arc::new(Module::named(file.clone(), CodeKind::User));
            return self.intern(&module, Err(reason), FileOffset(0));
        }
        if *file_digest != 0 {
            self.file_digests.entry(file.clone()).or_default().insert(*file_digest);
        }
        if let Some(reason) = function.unused_source_map {
            self.unused_source_maps.insert(file.clone(), reason);
        }
        let source = Arc::new(RuntimeFunction {
            file_digest: 0,
            line_file: Text::default(),
            unused_source_map: None,
            ..function.clone()
        });
        *self.ids_by_source.entry(source).or_insert_with_key(|source| {
            let module = Arc::new(Module {
                language: Some(language.clone()),
                ..Module::named(file.clone(), CodeKind::Jit)
            });
            // The program's functions may have been inlined in one that the runtime has made.
            let (name, role) = match source.is_inlined_code {
                true => (RuntimeFunction::INLINED_CODE.into(), None),
                false => (source.name.clone(), role_of(&module, Some(&source.name), FileOffset(0))),
            };
            self.all.push(Function {
                role,
                module,
                name: Ok(name),
                entry: FileOffset(0),
                source: Some(source.clone()),
                is_first: false,
                is_interrupt_entry: false,
            });
            FunctionId(self.all.len() as u32 - 1)
        })
    }

    pub fn count(&self) -> usize {
        self.all.len()
    }

    /// Each keeps its id.
    pub fn saved(&self) -> SavedFunctions {
        let mut modules = IndexSet::<_, FxBuildHasher>::default();
        let native = self.ids.iter().map(|((module, name, entry), &id)| {
            (id, SavedFunction::Native(modules.insert_full(module.clone()).0, name.clone(), *entry))
        });
        let of_runtimes =
            self.ids_by_source.iter().map(|(it, &id)| (id, SavedFunction::OfRuntime(it.clone())));
        let mut all = Vec::from_iter(native.chain(of_runtimes));
        all.sort_unstable_by_key(|(id, _)| *id);
        SavedFunctions {
            all: all.into_iter().map(|(_, function)| function).collect(),
            modules: modules.into_iter().collect(),
            file_digests: self.file_digests.clone(),
            unused_source_maps: self.unused_source_maps.clone(),
        }
    }

    /// Gives the id that one of `saved` has here.
    pub fn adopt(&mut self, saved: &SavedFunctions, id: FunctionId) -> FunctionId {
        match &saved.all[id.0 as usize] {
            SavedFunction::Native(module, name, entry) => {
                self.intern(&saved.modules[*module], name.clone(), *entry)
            }
            SavedFunction::OfRuntime(source) => {
                let file = &source.file;
                if let Some(digests) = saved.file_digests.get(file) {
                    self.file_digests.entry(file.clone()).or_default().extend(digests);
                }
                self.unused_source_maps
                    .extend(saved.unused_source_maps.get(file).map(|&it| (file.clone(), it)));
                self.ids_by_source
                    .get(source)
                    .copied()
                    .unwrap_or_else(|| self.intern_of_runtime(source))
            }
        }
    }

    /// Notes where a function of a file begins in its source.
    pub fn set_first_line(&mut self, id: FunctionId, find: impl FnOnce() -> Option<SourceLine>) {
        self.first_lines.entry(id).or_insert_with(find);
    }

    /// It is known only if `file` is the one that the function is written in.
    pub fn first_line(&self, id: FunctionId, file: &str) -> Option<u32> {
        match &self[id].source {
            Some(source) => (source.file.inert() == file).then_some(source.first_line),
            None => self
                .first_lines
                .get(&id)?
                .as_ref()
                .filter(|it| it.file.inert() == file)
                .map(|it| it.number),
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = &Function> {
        self.all.iter()
    }

    /// Those of a source file's versions that have been seen. `None` if its runtime gives none.
    pub fn file_digests(&self, file: &Text) -> Option<&FxHashSet<u32>> {
        self.file_digests.get(file)
    }
}

impl Index<FunctionId> for Functions {
    type Output = Function;

    fn index(&self, id: FunctionId) -> &Function {
        &self.all[id.0 as usize]
    }
}
