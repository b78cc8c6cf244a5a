//! The description that .NET 10 has of its own structures, for debuggers: its contract descriptor.

use rustc_hash::FxHashMap;
use serde::Deserialize;
use serde_json::Value;

use crate::runtimes::interface::Pages;

pub const SYMBOL: &str = "DotNetRuntimeContractDescriptor";
const MAGIC: [u8; 8] = *b"DNCCDAC\0";
const MAX_BYTES: u32 = 1 << 20;
/// How many times larger it is parsed than as text.
const GROWTH: usize = 8;

#[derive(Deserialize)]
pub struct Contract {
    /// The version of each algorithm that goes with the structures.
    contracts: FxHashMap<String, Value>,
    /// A field has its offset, and the name `!` the size of the whole.
    types: FxHashMap<String, FxHashMap<String, Value>>,
    globals: FxHashMap<String, Value>,
    /// Of the array in which the addresses of variables are.
    #[serde(skip)]
    pointers: u64,
    /// About how much memory this takes.
    #[serde(skip)]
    pub bytes: usize,
}

impl Contract {
    pub fn read(memory: &mut Pages<'_>, address: u64) -> Option<Self> {
        memory.value(address).filter(|magic| *magic == MAGIC).map(|_: [u8; 8]| ())?;
        let len = memory
            .value(address + 12)
            .filter(|len| *len <= MAX_BYTES)
            .map(|len: u32| len as usize)?;
        let text = memory.word(address, 16u8)?;
        let contract = serde_json::from_slice(&memory.bytes(text, len)?).ok()?;
        Some(Self { pointers: memory.word(address, 32u8)?, bytes: GROWTH * len, ..contract })
    }

    pub fn version(&self, algorithm: &str) -> Option<u64> {
        number(self.contracts.get(algorithm)?)
    }

    /// `field` is `Type.Field`.
    pub fn offset(&self, field: &str) -> Option<u64> {
        let (structure, name) = field.split_once('.')?;
        number(self.types.get(structure)?.get(name)?)
    }

    pub fn constant(&self, name: &str) -> Option<u64> {
        number(self.globals.get(name)?)
    }

    /// The address of a variable.
    pub fn variable(&self, memory: &mut Pages<'_>, name: &str) -> Option<u64> {
        memory.pointer(self.pointers, self.constant(name)?.checked_mul(8)?)
    }
}

/// A number may be in hex, and may come first in an array that also has its type.
fn number(value: &Value) -> Option<u64> {
    match value {
        Value::Array(items) => number(items.first()?),
        Value::String(text) => u64::from_str_radix(text.strip_prefix("0x")?, 16).ok(),
        other => other.as_u64(),
    }
}
