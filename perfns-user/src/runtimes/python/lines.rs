//! The three forms of a code object's table of lines.

/// Where each stretch of instructions ends, in the unit that a frame counts in, and its line or 0.
pub fn decode(minor: u16, table: &[u8], first_line: u32, is_whole: bool) -> Box<[(u32, u32)]> {
    let mut lines = Lines { stretches: Vec::new(), line: first_line };
    match minor {
        ..=9 => lines.read_steps(table, is_whole),
        10 => lines.read_ranges(table),
        _ => drop(lines.read_locations(table)),
    }
    lines.stretches.into()
}

struct Lines {
    stretches: Vec<(u32, u32)>,
    line: u32,
}

impl Lines {
    /// Up to 3.9: pairs of the bytes that the line goes on for, and the change of line after them.
    fn read_steps(&mut self, table: &[u8], is_whole: bool) {
        for &[bytes, change] in table.as_chunks().0 {
            self.add(bytes.into(), true);
            self.go(change.cast_signed().into());
        }
        // The last line goes on to the end.
        if is_whole {
            self.add(u32::MAX, true);
        }
    }

    /// 3.10: the change comes first. Its frames count instructions, of two bytes each.
    fn read_ranges(&mut self, table: &[u8]) {
        for &[bytes, change] in table.as_chunks().0 {
            let change = Some(change.cast_signed()).filter(|&change| change != i8::MIN);
            self.go(change.unwrap_or(0).into());
            self.add(u32::from(bytes) / 2, change.is_some());
        }
    }

    /// From 3.11: entries of several forms, of which only the first byte has its top bit set.
    fn read_locations(&mut self, table: &[u8]) -> Option<()> {
        const NO_LOCATION: u8 = 15;
        for entry in table.chunk_by(|_, next| next & 0x80 == 0) {
            let (&first, rest) = entry.split_first()?;
            let form = first >> 3 & 15;
            self.go(match form {
                10..=12 => i32::from(form) - 10,
                13 | 14 => signed_number(rest)?,
                _ => 0,
            });
            self.add(2 * (u32::from(first & 7) + 1), form != NO_LOCATION);
        }
        Some(())
    }

    fn go(&mut self, change: i32) {
        self.line = self.line.wrapping_add_signed(change);
    }

    fn add(&mut self, len: u32, has_line: bool) {
        let line = if has_line { self.line } else { 0 };
        let end = self.stretches.last().map_or(0, |&(end, _)| end).saturating_add(len);
        self.stretches.pop_if(|(_, last)| *last == line);
        self.stretches.push((end, line));
    }
}

/// Six bits a byte, the lowest first, while bit 6 is set. The lowest bit of all is the sign.
fn signed_number(bytes: &[u8]) -> Option<i32> {
    let last = bytes.iter().take(5).position(|byte| byte & 0x40 == 0)?;
    let number = bytes[..=last].iter().rev().fold(0, |sum, byte| sum << 6 | i32::from(byte & 0x3f));
    Some(if number & 1 == 0 { number >> 1 } else { -(number >> 1) })
}
