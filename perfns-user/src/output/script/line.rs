//! Builds text from padded columns, several times as fast as `format!` does.

use std::io::{self, Write};

use itoa::{Buffer, Integer};

#[derive(Default)]
pub struct Line(Vec<u8>);

impl Line {
    pub fn text(&mut self, text: &str) -> &mut Self {
        self.0.extend_from_slice(text.as_bytes());
        self
    }

    pub fn bytes(&mut self, bytes: &[u8]) {
        self.0.extend_from_slice(bytes);
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    /// What has been added since it had this length.
    pub fn since(&self, len: usize) -> &[u8] {
        &self.0[len..]
    }

    pub fn right(&mut self, text: &str, width: usize) -> &mut Self {
        let len = if text.is_ascii() { text.len() } else { text.chars().count() };
        self.pad(b' ', width, len).text(text)
    }

    pub fn number(&mut self, number: impl Integer, width: usize) -> &mut Self {
        self.padded_with(b' ', Buffer::new().format(number), width)
    }

    pub fn zero_padded(&mut self, number: impl Integer, width: usize) -> &mut Self {
        self.padded_with(b'0', Buffer::new().format(number), width)
    }

    pub fn number_on_left(&mut self, number: impl Integer, width: usize) -> &mut Self {
        let start = self.0.len();
        let len = self.number(number, 0).0.len() - start;
        self.pad(b' ', width, len)
    }

    /// `width` is at most 16.
    pub fn hex(&mut self, number: u64, width: usize) -> &mut Self {
        let (mut column, len) = ([b' '; 16], (number | 1).ilog2() as usize / 4 + 1);
        for (place, digit) in column.iter_mut().rev().take(len).enumerate() {
            *digit = b"0123456789abcdef"[(number >> (4 * place)) as usize % 16];
        }
        self.0.extend_from_slice(&column[16 - len.max(width)..]);
        self
    }

    /// Writes the text out, and starts afresh.
    pub fn move_to(&mut self, out: &mut impl Write) -> io::Result<()> {
        let written = out.write_all(&self.0);
        self.0.clear();
        written
    }

    fn padded_with(&mut self, filler: u8, digits: &str, width: usize) -> &mut Self {
        self.pad(filler, width, digits.len()).text(digits)
    }

    fn pad(&mut self, filler: u8, width: usize, used: usize) -> &mut Self {
        self.0.resize(self.0.len() + width.saturating_sub(used), filler);
        self
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::Line;
    use crate::sys::seeded::seeded;

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn columns_are_those_of_format(bits: u64, shift in 0..64, id: i16, text in ".{0,20}") {
            let (number, mut line) = (bits >> shift, Line::default());
            line.hex(number, 16).hex(number, 0).zero_padded(number, 6).right(&text, 16);
            line.number(id, 5).number_on_left(id, 5);
            let expected = format!("{number:16x}{number:x}{number:06}{text:>16}{id:5}{id:<5}");
            prop_assert_eq!(line.0, expected.into_bytes());
        }
    }
}
