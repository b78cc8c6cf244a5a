//! Finds the eBPF programs in kernel stacks. They come and go, and take each other's places, so a
//! program names a sample only if it was loaded before that and was still there afterwards.

use std::collections::BTreeMap;

use btf_rs::Btf;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::model::{Address, FileOffset, Symbol};
use crate::sys::bpf::{self, Function, Program};
use crate::sys::clock::{self, Time};

#[derive(Default)]
pub struct KernelPrograms {
    by_id: FxHashMap<u32, Program>,
    /// Each function's end and program, by its start.
    by_address: BTreeMap<u64, (u64, u32)>,
    listed_at: Time,
    /// By program. Their names take a parse of its BTF.
    symbols: FxHashMap<u32, Vec<Symbol>>,
}

impl KernelPrograms {
    /// The id of the program that was at `address`.
    pub fn find(&mut self, address: Address, time: Time) -> Option<u32> {
        if time > self.listed_at {
            self.list();
        }
        let id = self.last_listed_in(address.0, address.0.saturating_add(1))?;
        (self.by_id.get(&id)?.loaded_at <= time).then_some(id)
    }

    /// With the names that kallsyms and perf give them.
    pub fn symbols(&mut self, id: u32) -> Vec<Symbol> {
        let Some(program) = self.by_id.get(&id) else { return Vec::new() };
        self.symbols.entry(id).or_insert_with(|| Self::read_symbols(program)).clone()
    }

    fn read_symbols(program: &Program) -> Vec<Symbol> {
        let btf = bpf::btf(program.btf_id).ok().and_then(|bytes| Btf::from_bytes(&bytes).ok());
        let in_btf = |function: &Function| {
            let btf = btf.as_ref()?;
            let found = btf.resolve_type_by_id(function.type_id).ok()?;
            Some(btf.resolve_name(found.as_btf_type()?).ok()?.into_bytes())
        };
        let symbol = |function: &Function| {
            let own = in_btf(function).unwrap_or_else(|| program.name.clone());
            let prefix =
                format!("bpf_prog_{:016x}{}", function.tag, if own.is_empty() { "" } else { "_" });
            let name = [prefix.as_bytes(), &own, b"\t[bpf]"].concat();
            let [start, end] = [function.addresses.start, function.addresses.end].map(FileOffset);
            Symbol { start, end, entry: start, name: Some(name.as_slice().into()) }
        };
        program.functions.iter().map(symbol).collect()
    }

    fn list(&mut self) {
        self.listed_at = clock::now();
        let ids: FxHashSet<_> = bpf::program_ids().collect();
        if ids.len() == self.by_id.len() && ids.iter().all(|id| self.by_id.contains_key(id)) {
            return;
        }
        self.by_id.retain(|id, _| ids.contains(id));
        self.symbols.retain(|id, _| ids.contains(id));
        for id in ids {
            let Some(Ok(mut program)) = (!self.by_id.contains_key(&id)).then(|| bpf::program(id))
            else {
                continue;
            };
            // The kernel notes the time before it verifies, so the last one here may have run later.
            let mut places = program.functions.iter().map(|function| &function.addresses);
            if places.any(|place| self.last_listed_in(place.start, place.end).is_some()) {
                program.loaded_at = clock::now();
            }
            self.by_id.insert(id, program);
        }
        self.by_address.clear();
        for (&id, program) in &self.by_id {
            let places = program.functions.iter().map(|function| &function.addresses);
            self.by_address.extend(places.map(|place| (place.start, (place.end, id))));
        }
    }

    fn last_listed_in(&self, start: u64, end: u64) -> Option<u32> {
        let (_, &(function_end, id)) = self.by_address.range(..end).next_back()?;
        (function_end > start).then_some(id)
    }
}
