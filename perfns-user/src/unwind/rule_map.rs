//! The rule for each byte of a stretch of a file, as far as its tables tell.

use std::ops::Range;

use perfns_common::unwind::Rule;
use perfns_common::unwind::store::{Cell, GRANULE_BYTES, Granule};

use super::{dwarf, go};
use crate::model::{CodeFile, CodeSegment, SignalReturns, TableFormat};
use crate::sys::arch;

pub struct RuleMap {
    /// The offset in the file of the first byte.
    start: u64,
    /// Indices into `rules`.
    by_byte: Vec<u16>,
    rules: Vec<Rule>,
}

impl RuleMap {
    pub fn uniform(offsets: Range<u64>, rule: Rule) -> Self {
        let by_byte = vec![0; (offsets.end - offsets.start) as usize];
        Self { start: offsets.start, by_byte, rules: vec![rule] }
    }

    pub fn of_tables(file: &dyn CodeFile, offsets: Range<u64>) -> Self {
        if file.bytes().is_empty() {
            return Self::uniform(offsets, Rule::STOP);
        }
        let mut map = Self::uniform(offsets.clone(), Rule::UNKNOWN);
        for segment in &file.description().segments {
            map.add_segment(file, segment, &offsets);
        }
        // A handler returns to the first byte, so its caller is looked up by the byte before.
        for start in file.signal_returns().starts() {
            map.set(
                start.0.saturating_sub(1)..start.0 + SignalReturns::SHORTEST,
                arch::SIGNAL_RULE,
            );
        }
        map
    }

    pub fn first(&self) -> Rule {
        self.by_byte.first().map_or(Rule::STOP, |&index| self.rules[usize::from(index)])
    }

    /// As a chunk in the kernel's store.
    pub fn to_cells(&self) -> Vec<Cell> {
        let granules = self.by_byte.chunks(GRANULE_BYTES as usize);
        let (mut cells, mut last) = (vec![Cell::default(); granules.len()], None);
        for (granule, bytes) in granules.enumerate() {
            let (mut starts, rule_before) = (0, cells.len() as u64 - 1);
            let mut byte = 0;
            for run in bytes.chunk_by(u16::eq) {
                let rule = self.rules[usize::from(run[0])];
                if last.replace(rule) != Some(rule) {
                    starts |= 1 << byte;
                    cells.push(bytemuck::cast(rule));
                }
                byte += run.len();
            }
            cells[granule] = bytemuck::cast(Granule { starts, rule_before });
        }
        cells
    }

    fn add_segment(&mut self, file: &dyn CodeFile, segment: &CodeSegment, offsets: &Range<u64>) {
        let within = |offset: u64| offset.saturating_sub(segment.offset.0).min(segment.size);
        let address = |offset| segment.address.saturating_add(within(offset));
        let wanted = address(offsets.start)..address(offsets.end);
        let mut add = |row: Range<u64>, rule| {
            let offset = |address: u64| {
                segment
                    .offset
                    .0
                    .saturating_add(address.clamp(wanted.start, wanted.end) - segment.address)
            };
            self.set(offset(row.start)..offset(row.end), rule);
        };
        for table in file.frame_tables().iter().filter(|_| !wanted.is_empty()) {
            match table.format {
                TableFormat::Go => go::rows(file, table, &wanted, &mut add),
                _ => dwarf::rows(table, file.bytes(), &wanted, &mut add),
            }
        }
    }

    fn set(&mut self, offsets: Range<u64>, rule: Rule) {
        let index = |offset: u64| offset.saturating_sub(self.start).min(self.by_byte.len() as u64);
        let bytes = index(offsets.start) as usize..index(offsets.end) as usize;
        if let (false, Ok(number)) = (bytes.is_empty(), u16::try_from(self.rules.len())) {
            self.by_byte[bytes].fill(number);
            self.rules.push(rule);
        }
    }
}
