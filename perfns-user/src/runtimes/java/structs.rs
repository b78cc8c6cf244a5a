//! Reads the tables in which HotSpot describes its own structures.
//!
//! Its start-up code fills in their offsets, so they are read from a process and not from the file.

use bytemuck::Pod;
use rustc_hash::FxHashMap;

use crate::runtimes::Memory;
use crate::runtimes::interface::Pages;

/// How the names of the tables and their columns begin.
pub const EXPORTS: &str = "gHotSpotVM";
pub const TABLE: &str = "gHotSpotVMStructs";
/// The flag that has the JVM describe all of its compiled code.
pub const DEBUG_NON_SAFEPOINTS: &str = "DebugNonSafepoints";
/// Each kind of ZGC has a structure that points to its variables. These are it and the field for one.
pub const ZGC_MASKS: [[&str; 2]; 2] = [
    ["ZGlobalsForVMStructs::_instance_p", "ZGlobalsForVMStructs::_ZPointerLoadBadMask"],
    ["XGlobalsForVMStructs::_instance_p", "XGlobalsForVMStructs::_XAddressBadMask"],
];
const MAX_ENTRIES: u64 = 4096;
const MAX_NAME: usize = 256;
/// One of these is set once the JVM has made its code cache, long after it has filled the tables.
const SIGNS_OF_LIFE: [&str; 2] = ["CodeCache::_heaps", "CodeCache::_heap"];

/// The keys are `Type::field`, and `Type` for a size.
#[derive(Default)]
pub struct Structs {
    offsets: FxHashMap<String, u64>,
    addresses: FxHashMap<String, u64>,
    constants: FxHashMap<String, i32>,
    /// Before JDK 9, it is that of HotSpot itself.
    pub version: Option<u32>,
}

struct Reader<'a> {
    symbol: &'a dyn Fn(&str) -> Option<u64>,
    pages: Pages<'a>,
}

impl Structs {
    /// `symbol` gives addresses in the process. `None` until the JVM runs.
    pub fn read(symbol: &dyn Fn(&str) -> Option<u64>, memory: Memory<'_>) -> Option<Self> {
        let reader = || Reader { symbol, pages: Pages::new(memory) };
        let mut first_look = reader();
        let early = first_look.structs()?;
        let sign = SIGNS_OF_LIFE.iter().find_map(|name| early.address(name))?;
        first_look.value::<u64>(sign).filter(|&heaps| heaps != 0)?;
        // JDK 8 makes its heap before all else, and sets its version only later.
        (early.version != Some(0)).then_some(())?;
        let mut second_look = reader();
        let mut structs = second_look.structs()?;
        let flag = second_look.flag(&structs, DEBUG_NON_SAFEPOINTS);
        structs.addresses.extend(flag.map(|address| (DEBUG_NON_SAFEPOINTS.into(), address)));
        Some(structs)
    }

    pub fn offset(&self, name: &str) -> Option<u16> {
        (*self.offsets.get(name)?).try_into().ok()
    }

    pub fn constant(&self, name: &str) -> Option<i32> {
        self.constants.get(name).copied()
    }

    pub fn address(&self, name: &str) -> Option<u64> {
        self.addresses.get(name).copied()
    }
}

impl Reader<'_> {
    fn structs(&mut self) -> Option<Structs> {
        let mut structs = Structs::default();
        let columns = ["TypeName", "FieldName", "IsStatic", "Offset", "Address"];
        for [owner, field, is_static, offset, address] in self.table("Struct", columns)? {
            let name = format!("{}::{}", self.text(owner)?, self.text(field)?);
            match is_static as u32 {
                0 => structs.offsets.insert(name, offset),
                _ => structs.addresses.insert(name, address),
            };
        }
        for [name, size] in self.table("Type", ["TypeName", "Size"])? {
            structs.offsets.insert(self.text(name)?, size);
        }
        for [name, value] in self.table("IntConstant", ["Name", "Value"])? {
            structs.constants.insert(self.text(name)?, value as i32);
        }
        structs.version = structs
            .address("Abstract_VM_Version::_vm_major_version")
            .and_then(|address| self.value(address));
        for [instance, field] in ZGC_MASKS {
            let address = self.pointer_in(&structs, instance, field);
            structs.addresses.extend(address.map(|address| (field.into(), address)));
        }
        Some(structs)
    }

    /// The field of the structure that a variable points to.
    fn pointer_in(&mut self, structs: &Structs, variable: &str, field: &str) -> Option<u64> {
        let instance: u64 = self.value(structs.address(variable)?)?;
        self.value(instance.wrapping_add(structs.offset(field)?.into()))
    }

    /// The address of the value of one of the JVM's flags.
    fn flag(&mut self, structs: &Structs, wanted: &str) -> Option<u64> {
        let kind = if structs.offset("JVMFlag").is_some() { "JVMFlag" } else { "Flag" };
        let first: u64 = self.value(structs.address(&format!("{kind}::flags"))?)?;
        let count: u64 = self.value(structs.address(&format!("{kind}::numFlags"))?)?;
        let [size, name, value] = ["", "::_name", "::_addr"]
            .map(|it| structs.offset(&format!("{kind}{it}")).map(u64::from));
        for index in 0..count.min(MAX_ENTRIES) {
            let flag = first.wrapping_add(index * size?);
            let text = self.value(flag.wrapping_add(name?))?;
            if self.text(text)? == wanted {
                return self.value(flag.wrapping_add(value?));
            }
        }
        None
    }

    /// The rows up to the one whose first column is 0.
    fn table<const N: usize>(&mut self, kind: &str, columns: [&str; N]) -> Option<Vec<[u64; N]>> {
        let mut exported = |name: String| self.value::<u64>((self.symbol)(&name)?);
        let start = exported(format!("gHotSpotVM{kind}s"))?;
        let stride =
            exported(format!("gHotSpotVM{kind}EntryArrayStride")).filter(|&stride| stride != 0)?;
        let columns =
            columns.map(|column| exported(format!("gHotSpotVM{kind}Entry{column}Offset")));
        let mut rows = Vec::new();
        for index in 0..MAX_ENTRIES {
            let (address, mut row) = (start.wrapping_add(index.wrapping_mul(stride)), [0; N]);
            for (value, column) in row.iter_mut().zip(columns) {
                *value = self.value(address.wrapping_add(column?))?;
            }
            if row[0] == 0 {
                return Some(rows);
            }
            rows.push(row);
        }
        None
    }

    fn value<T: Pod>(&mut self, address: u64) -> Option<T> {
        self.pages.value(address)
    }

    fn text(&mut self, address: u64) -> Option<String> {
        self.pages.text(address, MAX_NAME)
    }
}
