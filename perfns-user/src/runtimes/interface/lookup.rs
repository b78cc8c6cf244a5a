//! For a runtime whose generated code is unwound as native code, and whose own tables say what is there.

use std::ops::Range;
use std::sync::Arc;

use perfns_common::unwind::Rule;
use perfns_common::unwind::store::Cell;
use serde::{Deserialize, Serialize};

use crate::model::{Address, Mapping, RuntimeFunction};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CodeQuery {
    /// It tells the process's program from any other.
    pub program: u64,
    /// Those of the runtime's `Described`.
    pub tables: Vec<u8>,
    /// Moves an offset in the runtime's code to its address.
    pub bias: u64,
    pub places: Vec<(Mapping, Vec<Address>)>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct FoundCode {
    pub range: Range<Address>,
    /// `None` if the runtime cannot tell what is anywhere in the range.
    pub function: Option<Arc<RuntimeFunction>>,
    /// Where each stretch of the code begins, counted from its start, and its line or 0.
    pub lines: Vec<(u32, u32)>,
    /// The same for the rules that lead to its caller, outside its epilogues. It may have none.
    pub rules: Vec<(u32, Cell)>,
    /// The runtime may free it, and put other code there.
    pub is_reusable: bool,
    /// A new version of its function may run below its frame, and then takes that over.
    pub is_replaceable: bool,
}

impl FoundCode {
    /// Code that stays for as long as its process.
    pub fn lasting(range: Range<u64>, function: Option<RuntimeFunction>) -> Self {
        let (range, function) = (Address(range.start)..Address(range.end), function.map(Arc::new));
        Self {
            range,
            function,
            lines: Vec::new(),
            rules: Vec::new(),
            is_reusable: false,
            is_replaceable: false,
        }
    }

    /// 0 if it has none.
    pub fn line_at(&self, address: Address) -> u32 {
        self.at(&self.lines, address).unwrap_or(0)
    }

    pub fn rule_at(&self, address: Address) -> Option<Rule> {
        self.at(&self.rules, address).map(bytemuck::cast)
    }

    fn at<T: Copy>(&self, stretches: &[(u32, T)], address: Address) -> Option<T> {
        let offset = address.0.wrapping_sub(self.range.start.0);
        let before = stretches.partition_point(|&(start, _)| u64::from(start) <= offset);
        Some(stretches[..before].last()?.1)
    }
}
