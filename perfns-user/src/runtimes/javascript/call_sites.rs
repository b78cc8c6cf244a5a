//! The places of the calls in Maglev's code, which has no table of positions.
//!
//! Each call that can run JavaScript has an exit to the interpreter. The safepoints give that exit's
//! number, and the relocations give its position.

use std::collections::HashMap;

use super::tables::Position;

/// Each is where a call returns to, in order. After deoptimisation that is its exit.
pub struct CallSites(Box<[(u32, Position)]>);

impl CallSites {
    pub fn decode(safepoints: &[u8], relocations: &[u8]) -> Self {
        let positions: HashMap<_, _> = exits(relocations).collect();
        let mut sites = Vec::new();
        for (returns, exit) in calls(safepoints).into_iter().flatten() {
            sites.extend(positions.get(&exit).iter().flat_map(|&&at| returns.map(|to| (to, at))));
        }
        sites.sort_unstable_by_key(|&(offset, _)| offset);
        Self(sites.into())
    }

    pub fn bytes(&self) -> usize {
        size_of_val(&*self.0)
    }

    /// That of the call that ends with this byte, or has just returned to it.
    pub fn at(&self, offset: u32) -> Option<Position> {
        let &(end, position) = self.0.get(self.0.partition_point(|&(end, _)| end < offset))?;
        (end - offset <= 1).then_some(position)
    }
}

/// The two places that each may return to, and the number of its exit.
fn calls(safepoints: &[u8]) -> Option<impl Iterator<Item = ([u32; 2], u32)>> {
    let (header, rows) = safepoints.split_first_chunk::<16>()?;
    let [_, count, format, _] = bytemuck::cast::<_, [u32; 4]>(*header);
    let [register_bytes, offset_bytes, exit_bytes] =
        [1, 4, 7].map(|shift| (format >> shift) as usize % 8);
    let has_exits = format & 1 != 0;
    let rows = rows.chunks_exact(2 * offset_bytes + exit_bytes + 1 + register_bytes);
    Some(rows.take(if has_exits { count as usize } else { 0 }).filter_map(move |row| {
        let (end, rest) = row.split_at(offset_bytes);
        let (exit, rest) = rest.split_at(exit_bytes);
        // Both are stored plus 1, and are 0 for a call that has no exit.
        let exit_offset = number(&rest[..offset_bytes]).checked_sub(1)?;
        Some(([number(end), exit_offset], number(exit).checked_sub(1)?))
    }))
}

fn number(bytes: &[u8]) -> u32 {
    bytes.iter().rfold(0, |number, &byte| number << 8 | u32::from(byte))
}

/// Relocations are written backwards, so the start of a long table cannot be decoded in order. But
/// an exit has four in a row, of consecutive kinds and at one address, each with a value.
fn exits(relocations: &[u8]) -> impl Iterator<Item = (u32, Position)> {
    const HAS_KIND: u8 = 3;
    const NEXT_KIND: u8 = 4;
    relocations.windows(21).filter_map(|row| {
        let value = |at: usize| row[at..].first_chunk().map(|&bytes| u32::from_be_bytes(bytes));
        let (exit, inlining, in_script) = (value(0)?, value(9)?, value(15)?);
        let first = row[20];
        let is_exit = first & HAS_KIND == HAS_KIND
            && [13, 7, 4]
                .into_iter()
                .zip(1..)
                .all(|(at, later)| row[at..at + 2] == [0, first.wrapping_add(later * NEXT_KIND)]);
        is_exit.then(|| (exit, Position::new(in_script, inlining)))
    })
}
