//! Draws folded stacks as an interactive SVG.

use std::hash::BuildHasher;
use std::io::Write;

use anyhow::{Result, ensure};
use inferno::flamegraph::color::{Color, PaletteMap};
use inferno::flamegraph::{self, Options, TextTruncateDirection};
use rustc_hash::FxBuildHasher;

use super::folded::{FoldedFrame, Measure, Stacks};
use crate::profile::CodeKind;

/// inferno adds counts up in 64 bits, and its script in floating point.
const MAX_TOTAL: u128 = 1 << 53;

/// Narrower frames cannot be seen, and only make the file large.
pub const DEFAULT_LEAST_PERCENT: f64 = 0.01;

pub fn write(
    stacks: &Stacks<u128>,
    event: &str,
    measure: Measure,
    least_percent: f64,
    out: &mut dyn Write,
) -> Result<()> {
    let mut palette = PaletteMap::default();
    // The frame for all samples.
    palette.insert("", Color::new(200, 200, 200));
    for frame in &stacks.frames {
        palette.insert(frame_text(frame), colour(frame));
    }
    let mut options = Options::default();
    options.title = format!("Flame graph of {event}");
    options.subtitle = Some(
        "blue: container and process · red: user code · green: JIT code · orange: kernel".into(),
    );
    options.count_name = if measure == Measure::Samples { "samples" } else { "events" }.into();
    options.min_width = least_percent;
    options.palette_map = Some(&mut palette);
    let divisor = stacks.counts.values().sum::<u128>().div_ceil(MAX_TOTAL).max(1);
    draw(
        options,
        stacks
            .sorted(frame_text)
            .map(|(stack, count)| format!("{stack} {}", count / divisor))
            .collect(),
        out,
    )
}

/// Each stack has its count before and after, on one scale.
pub fn write_difference(stacks: &Stacks<[f64; 2]>, event: &str, out: &mut dyn Write) -> Result<()> {
    let mut options = Options::default();
    options.title = format!("Change in {event}");
    options.subtitle =
        Some("widths are B's · red: a larger share than in A · blue: a smaller one".into());
    draw(
        options,
        stacks
            .sorted(frame_text)
            .map(|(stack, [before, after])| format!("{stack} {before:.0} {after:.0}"))
            .collect(),
        out,
    )
}

fn draw(mut options: Options<'_>, lines: Vec<String>, out: &mut dyn Write) -> Result<()> {
    ensure!(
        !lines.is_empty(),
        "there are no samples to draw: record for longer, or loosen the filters"
    );
    // This keeps our order, which it expects in reverse.
    options.flame_chart = true;
    options.text_truncate_direction = TextTruncateDirection::Right;
    Ok(flamegraph::from_lines(&mut options, lines.iter().rev().map(String::as_str), out)?)
}

/// inferno hides this suffix too, and it keeps a process's colour from a function of its name.
fn frame_text(frame: &FoldedFrame) -> String {
    frame.annotated() + if frame.kind.is_none() { "_[w]" } else { "" }
}

fn colour(frame: &FoldedFrame) -> Color {
    // Neighbours differ a little, and a function looks the same in every graph.
    let shade = (FxBuildHasher.hash_one(frame) % 40) as u8;
    match frame.kind {
        None => Color::new(125 + shade, 165 + shade, 230),
        Some(CodeKind::User) => Color::new(240, 95 + shade, 90 + shade),
        Some(CodeKind::Jit) => Color::new(90 + shade, 205, 90 + shade),
        Some(CodeKind::Kernel) => Color::new(245, 160 + shade, 50),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn periods_beyond_64_bits_are_drawn_in_proportion() {
        let mut stacks = Stacks::<u128>::default();
        for (name, periods) in [("one", 1), ("three", 3)] {
            let frame = stacks.intern(FoldedFrame::new(name, Some(CodeKind::User)));
            *stacks.count([frame].into_iter()) = periods * u128::from(u64::MAX);
        }
        let mut svg = Vec::new();
        write(&stacks, "cycles", Measure::Period, 0.0, &mut svg).unwrap();
        assert!(String::from_utf8(svg).unwrap().contains(" events, 75.00%)"));
    }
}
