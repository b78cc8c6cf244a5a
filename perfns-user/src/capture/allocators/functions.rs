//! Which files have an allocator, and what each of its functions does with its arguments.

use std::collections::BTreeMap;
use std::fs::File;
use std::os::unix::fs::FileExt;

use bstr::ByteSlice;
use object::read::elf::ElfFile64;
use object::{Endianness, Object, ObjectSegment, ObjectSymbol, ReadCache, SymbolKind};
use perfns_common::memory::Probe;
use perfns_common::memory::effect::{
    ALLOCATES, DELEGATES, FREES, HAS_TYPE, IS_FOLLOWED, MULTIPLIES, STORES_RESULT,
};

use super::place::cheapest_place;
use crate::model::Mapping;
use crate::runtimes::RuntimeId;

/// The starts of their names. Other libraries that have a `malloc` pass its calls on to one of these.
const LIBRARIES: [&str; 7] =
    ["libc.so", "libc-", "libc.musl", "ld-musl", "libjemalloc", "libtcmalloc", "libmimalloc"];
/// jemalloc has one of these when it is built into a program.
const MAIN_PREFIXES: [&str; 3] = ["", "je_", "_rjem_"];
/// tcmalloc and mimalloc have their functions a second time under these.
const OTHER_PREFIXES: [&str; 2] = ["tc_", "mi_"];
/// Symbols are read into memory.
const MAX_FILE_BYTES: u64 = 1 << 30;

pub struct ProbedFunction {
    /// Of the probe, in the file.
    pub offset: u64,
    pub probe: Probe,
}

/// A function's effects, and which of its arguments is the size.
#[derive(Clone, Copy)]
struct Signature(u8, u8);

pub fn is_allocator_library(mapping: &Mapping) -> bool {
    let name = mapping.path.as_bytes().rsplit_str("/").next().unwrap_or_default();
    let of_runtimes = RuntimeId::all().filter_map(|runtime| Some(runtime.allocation_hooks()?.file));
    LIBRARIES.into_iter().chain(of_runtimes).any(|start| name.starts_with_str(start))
}

pub fn find(file: &File) -> Option<Vec<ProbedFunction>> {
    file.metadata().ok().filter(|metadata| metadata.len() <= MAX_FILE_BYTES)?;
    let cache = ReadCache::new(file);
    let elf = ElfFile64::<Endianness, _>::parse(&cache).ok()?;
    let symbols = elf.dynamic_symbols().chain(elf.symbols());
    let symbols = symbols.filter(|it| it.kind() == SymbolKind::Text && it.is_definition());
    let (mut of_allocator, mut found) = (Vec::new(), BTreeMap::new());
    for symbol in symbols {
        // A symbol table has a function's version after its name.
        let name = symbol.name().ok().and_then(|name| name.split('@').next()).unwrap_or_default();
        let place = (symbol.address(), symbol.size());
        of_allocator.extend(signature(name).map(|signature| (name, place, signature)));
        found.extend(of_a_runtime(name).map(|signature| (place.0, (place.1, signature))));
    }
    // A block is only followed where its end can be seen.
    let has = |prefix, name| of_allocator.iter().any(|it| it.0.strip_prefix(prefix) == Some(name));
    if MAIN_PREFIXES.into_iter().any(|prefix| has(prefix, "malloc") && has(prefix, "free")) {
        // The standard library's `new` calls `malloc`, whose block can be followed.
        let has_own_new = ["mallocx", "tc_new", "mi_new"].iter().any(|name| {
            elf.dynamic_symbols().any(|it| it.is_definition() && it.name() == Ok(name))
        });
        of_allocator.retain(|(name, ..)| has_own_new || !name.starts_with("_Zn"));
        // Where `new` is another name for `malloc`, it may throw.
        of_allocator.sort_by_key(|(.., Signature(effects, _))| effects & IS_FOLLOWED == 0);
        found.extend(of_allocator.iter().map(|&(_, (start, len), it)| (start, (len, it))));
    }
    let probed = |(start, (len, Signature(effects, size_argument))): (u64, (u64, Signature))| {
        let segment = elf.segments().find(|it| start.wrapping_sub(it.address()) < it.size())?;
        let offset = segment.file_range().0.checked_add(start - segment.address())?;
        let mut code = [0; 64];
        file.read_exact_at(&mut code, offset).ok()?;
        let skipped = cheapest_place(&code[..len.min(64) as usize], size_argument);
        let probe = Probe { effects, size_argument, skipped, function_len: len as u32 };
        Some(ProbedFunction { offset: offset + u64::from(skipped), probe })
    };
    found.into_iter().map(probed).collect()
}

fn signature(symbol: &str) -> Option<Signature> {
    const WRAPS: u8 = ALLOCATES | IS_FOLLOWED | DELEGATES;
    let mut prefixes = MAIN_PREFIXES[1..].iter().chain(&OTHER_PREFIXES);
    Some(match prefixes.find_map(|prefix| symbol.strip_prefix(prefix)).unwrap_or(symbol) {
        "malloc" => Signature(ALLOCATES | IS_FOLLOWED, 0),
        "mallocx" | "zalloc" | "malloc_aligned" | "valloc" => Signature(WRAPS, 0),
        "calloc" => Signature(WRAPS | MULTIPLIES, 1),
        "memalign" | "aligned_alloc" => Signature(WRAPS, 1),
        "posix_memalign" => Signature(WRAPS | STORES_RESULT, 2),
        "realloc" | "rallocx" | "reallocf" | "realloc_aligned" => Signature(WRAPS | FREES, 1),
        "reallocarray" | "reallocn" => Signature(WRAPS | FREES | MULTIPLIES, 2),
        "free" | "cfree" | "dallocx" | "sdallocx" | "free_sized" | "free_aligned_sized"
        | "free_size" | "free_aligned" | "free_size_aligned" => Signature(FREES, 0),
        // C++'s `new`. An exception cannot pass a return probe, so its blocks are only counted.
        "_Znwm" | "_Znam" | "_ZnwmSt11align_val_t" | "_ZnamSt11align_val_t" => {
            Signature(ALLOCATES | DELEGATES, 0)
        }
        _ => return None,
    })
}

/// The part of a function that the compiler has split off has a dot in its name.
fn of_a_runtime(symbol: &str) -> Option<Signature> {
    let mut hooks = RuntimeId::all().filter_map(|runtime| runtime.allocation_hooks());
    let hooks = hooks.find(|hooks| hooks.symbols.iter().any(|start| symbol.starts_with(start)))?;
    (!symbol.contains('.')).then_some(Signature(ALLOCATES | HAS_TYPE, hooks.size_argument))
}
