//! .NET. Its code is unwound as native code, and named from the runtime's own tables and its assemblies'
//! metadata. Before .NET 10, only a perf map names what the JIT has compiled.

mod assembly;
mod contract;
mod frames;
mod jit;
mod metadata;
mod names;
mod pdb;
mod pe;
mod positions;
mod ready_to_run;
mod signature;
mod waits;

use bstr::ByteSlice;

use self::assembly::Assemblies;
use self::jit::Jit;
use self::names::NAME;
use super::interface::{
    Advice, CodeQuery, Described, FoundCode, Image, Memory, NotRunning, OpenImage, Pages, Process,
    Recognised, Replaces, Role, Runtime, Symbols, TaskKind, WaitRule,
};
use crate::model::{CodeFile, FramePointers, Mapping};

const TITLE: &str = ".NET";
/// The runtime's library exports the first, and a program that has the runtime inside it the second.
const MARKS: [&str; 2] = ["coreclr_initialize", "DotNetRuntimeInfo"];
/// How the names begin of the functions that only run the program's own.
const PLUMBING: [&str; 7] = [
    names::STUB,
    "IL_STUB_",
    "System.Runtime.CompilerServices.AsyncMethodBuilderCore.Start",
    "System.Runtime.CompilerServices.AsyncTaskMethodBuilder",
    "System.Runtime.CompilerServices.AsyncValueTaskMethodBuilder",
    "System.Threading.ExecutionContext.Run",
    "System.Threading.Tasks.AwaitTaskContinuation.",
];

pub struct DotNet;

impl Runtime for DotNet {
    fn language(&self) -> &'static str {
        NAME
    }

    fn otlp_frame_type(&self) -> &'static str {
        "dotnet"
    }

    fn file_names(&self) -> &'static [&'static str] {
        &["libcoreclr.", "dotnet"]
    }

    fn advice(&self) -> Advice {
        Advice { perf_map: Some("set DOTNET_PerfMapEnabled=1"), ..Advice::default() }
    }

    fn recognise(&self, file: &dyn CodeFile) -> Option<Recognised> {
        is_runtime(&Image::in_memory(file.bytes())?.exports(&MARKS))
            .then(|| Recognised::by_title(NAME, TITLE))
    }

    fn smallest_described_file(&self) -> Option<u64> {
        Some(4 << 20)
    }

    /// Its tables have where the contract descriptor is, counted as the code's offsets are.
    fn describe(
        &self,
        image: &OpenImage<'_>,
        _: &Mapping,
        _: Memory<'_>,
    ) -> Result<Option<Described>, NotRunning> {
        let exports = image.exports(&[MARKS[0], MARKS[1], contract::SYMBOL]);
        let descriptor = exports.find(contract::SYMBOL).zip(image.code_start());
        let offset = descriptor.map(|((address, _), (code, offset))| {
            address.wrapping_sub(code).wrapping_add(offset.0)
        });
        let tables = offset.into_iter().flat_map(u64::to_le_bytes).collect();
        Ok(is_runtime(&exports).then(|| Described::without_walker(NAME, TITLE.into(), tables)))
    }

    fn look_up_code(&self, query: &CodeQuery, process: Process<'_>) -> Vec<FoundCode> {
        let (memory, assemblies) =
            (&mut Pages::new(process.memory), Assemblies::new(query.program, process));
        let descriptor =
            query.tables.first_chunk().map(|it| u64::from_le_bytes(*it).wrapping_add(query.bias));
        let contract = descriptor
            .and_then(|it| assemblies.contract(memory, it))
            .filter(|it| Jit::can_read(it));
        let mut found: Vec<FoundCode> = Vec::new();
        for (mapping, addresses) in &query.places {
            for address in addresses {
                if found.last().is_some_and(|last| last.range.contains(address)) {
                    continue;
                }
                found.extend(match &contract {
                    _ if mapping.is_portable_executable() => {
                        assemblies.find_precompiled(memory, mapping, address.0)
                    }
                    Some(contract) => {
                        Jit { contract, memory }.find(mapping, address.0, &assemblies)
                    }
                    None => Some(FoundCode::lasting(mapping.start.0..mapping.end.0, None)),
                });
            }
        }
        found
    }

    fn role(&self, name: &str) -> Role {
        if name.contains("gc_heap::garbage_collect") { Role::Collector } else { Role::Plumbing }
    }

    fn is_plumbing(&self, function: &str) -> bool {
        PLUMBING.iter().any(|start| function.starts_with(start))
    }

    fn is_library(&self, file: &[u8]) -> bool {
        file == names::GENERATED.as_bytes()
            || ([&b"System."[..], b"Microsoft."].iter().any(|start| file.starts_with(start))
                && file.ends_with(b".dll"))
    }

    fn wait_rules(&self) -> &'static [WaitRule] {
        waits::RULES
    }

    fn task_kinds(&self) -> &'static [TaskKind] {
        waits::TASK_KINDS
    }

    fn frame_pointers(&self) -> FramePointers {
        FramePointers::AtCalls
    }

    fn replaces_on_stack(&self) -> Option<Replaces> {
        // The tier comes last, as in `void [App] Shop::Run()[OptimizedTier1OSR]`, unless it is turned off.
        Some(|replacement, first| match replacement.rsplit_once_str(")[") {
            Some((method, tier)) => tier.ends_with(b"OSR]") && first.starts_with(method),
            None => replacement == first,
        })
    }
}

fn is_runtime(exports: &Symbols) -> bool {
    MARKS.iter().any(|mark| exports.find(mark).is_some())
}
