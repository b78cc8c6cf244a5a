//! Columns in perf's style: a heading behind `#`, a dotted rule, and aligned rows.

use std::borrow::Cow;
use std::io;

use console::{Alignment, Style, measure_text_width, pad_str};

use super::screen::Screen;

const GAP: &str = "  ";
/// One long name does not push every row's next column further than this.
const MAX_PADDING: usize = 60;
const NARROWEST: usize = 8;

pub struct Table {
    titles: Vec<String>,
    widths: Vec<usize>,
    /// So many columns at the left are numbers.
    numbers: usize,
    /// The screen's width, if it has one.
    room: Option<usize>,
}

impl Table {
    pub fn new(
        titles: Vec<String>,
        numbers: usize,
        rows: &[Vec<String>],
        screen_width: Option<usize>,
    ) -> Self {
        let widest = |column: usize| {
            rows.iter().chain([&titles]).map(|row| measure_text_width(&row[column])).max()
        };
        let mut widths: Vec<_> =
            (0..titles.len()).map(|column| widest(column).unwrap_or(0).min(MAX_PADDING)).collect();
        while screen_width
            .is_some_and(|room| widths.iter().map(|width| width + GAP.len()).sum::<usize>() > room)
        {
            // The last column is mostly the function, which deserves more room than the others.
            let claim = |&column: &usize| {
                if column + 1 == widths.len() { widths[column] / 3 } else { widths[column] }
            };
            let Some(column) = (numbers..widths.len())
                .filter(|&column| widths[column] > NARROWEST)
                .max_by_key(claim)
            else {
                break;
            };
            widths[column] -= 1;
        }
        Self { titles, widths, numbers, room: screen_width }
    }

    pub fn write_heading(&self, screen: &mut Screen) -> io::Result<()> {
        let rule: Vec<_> = self.widths.iter().map(|&width| ".".repeat(width)).collect();
        self.write_comment(screen, &self.titles, &Style::new().bold())?;
        self.write_comment(screen, &rule, &Style::new())
    }

    pub fn write_comment(
        &self,
        screen: &mut Screen,
        row: &[String],
        style: &Style,
    ) -> io::Result<()> {
        screen.line(&format!("# {}", self.join(row)), style)
    }

    pub fn write_row(&self, screen: &mut Screen, row: &[String], style: &Style) -> io::Result<()> {
        screen.line(&format!("  {}", self.join(row)), style)
    }

    fn join(&self, row: &[String]) -> String {
        let cells = row.iter().zip(&self.widths).enumerate().map(|(column, (cell, &width))| {
            let alignment = if column < self.numbers { Alignment::Right } else { Alignment::Left };
            let is_last = column + 1 == row.len();
            let room = self.room.map(|room| match is_last {
                true => room.saturating_sub(
                    self.widths[..column].iter().map(|it| it + GAP.len()).sum::<usize>()
                        + GAP.len(),
                ),
                false => width,
            });
            let is_of_functions =
                ["Symbol", "Function"].iter().any(|it| self.titles[column].ends_with(it));
            let cell = room
                .filter(|_| is_of_functions)
                .map_or(cell.into(), |room| without_front(cell, room));
            let is_cut = room.is_some() && !is_last && measure_text_width(&cell) > width;
            pad_str(&cell, width, alignment, is_cut.then_some("…")).into_owned()
        });
        cells.collect::<Vec<_>>().join(GAP)
    }
}

/// A name that is too long keeps its end, which has the method. What follows the name goes first.
fn without_front(cell: &str, room: usize) -> Cow<'_, str> {
    let level = ["[.] ", "[k] "].into_iter().find(|level| cell.starts_with(level)).unwrap_or("");
    let name = &cell[level.len()..cell.find(GAP).unwrap_or(cell.len()).max(level.len())];
    if level.len() + measure_text_width(name) < room || measure_text_width(cell) <= room {
        return cell.into();
    }
    let mut left = room.saturating_sub(level.len() + 1);
    let fits = |&(_, letter): &(usize, char)| {
        let rest = left.checked_sub(measure_text_width(letter.encode_utf8(&mut [0; 4])));
        rest.inspect(|&rest| left = rest).is_some()
    };
    let start = name.char_indices().rev().take_while(fits).last().map_or(name.len(), |(at, _)| at);
    format!("{level}…{}", &name[start..]).into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_are_cut_only_to_fit_a_terminal_and_numbers_never() {
        let row = ["100.00%", "a-container-with-a-long-name", "the_function_that_is_hot"]
            .map(String::from)
            .to_vec();
        let line = |width| {
            Table::new(vec![String::new(); 3], 1, std::slice::from_ref(&row), width).join(&row)
        };
        assert_eq!(line(None), row.join(GAP));
        assert_eq!(line(Some(47)), "100.00%  a-contain…  the_function_that_is_hot");
    }
}
