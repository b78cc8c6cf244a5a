//! Draws folded stacks as an interactive SVG.

use std::hash::BuildHasher;
use std::io::Write;

use anyhow::{Result, ensure};
use inferno::flamegraph::color::{Color, PaletteMap};
use inferno::flamegraph::{self, Options, TextTruncateDirection};
use rustc_hash::FxBuildHasher;

use super::folded::{FoldedFrame, Stacks};
use crate::model::WaitReason;
use crate::profile::CodeKind;

/// inferno adds counts up in 64 bits, and its script in floating point.
const MAX_TOTAL: u128 = 1 << 53;

const CODE_LEGEND: &str =
    "blue: container and process · red: user code · green: JIT code · orange: kernel";
const STATE_LEGEND: &str = "by where most of a function's time went · red: running · blue: sleep · green: io · yellow: runqueue · purple: throttled";

/// Narrower frames cannot be seen, and only make the file large.
pub const DEFAULT_LEAST_PERCENT: f64 = 0.01;

/// `unit` is what the counts are.
pub fn write(
    stacks: &Stacks<u128>,
    event: &str,
    unit: &str,
    least_percent: f64,
    out: &mut dyn Write,
) -> Result<()> {
    let mut palette = PaletteMap::default();
    // The frame for all samples.
    palette.insert("", Color::new(200, 200, 200));
    let has_waits = stacks.frames.iter().any(|frame| frame.wait.is_some());
    for (frame, state) in stacks.frames.iter().zip(main_states(stacks)) {
        palette.insert(
            frame_text(frame),
            if has_waits { state_colour(frame, state) } else { colour(frame) },
        );
    }
    let mut options = Options::default();
    options.title = format!("Flame graph of {event}");
    options.subtitle = Some(if has_waits { STATE_LEGEND } else { CODE_LEGEND }.into());
    options.count_name = unit.into();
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

/// For each frame, why its threads waited for most of its time, or `None` if they ran.
fn main_states(stacks: &Stacks<u128>) -> Vec<Option<WaitReason>> {
    let mut times = vec![[0; 1 + WaitReason::ALL.len()]; stacks.frames.len()];
    for (stack, count) in &stacks.counts {
        let wait = stack.last().and_then(|&leaf| stacks.frames[leaf as usize].wait);
        let state = wait.map_or(0, |reason| 1 + reason as usize);
        stack.iter().for_each(|&frame| times[frame as usize][state] += count);
    }
    let states = || [None].into_iter().chain(WaitReason::ALL.map(Some));
    times.iter().map(|times| states().zip(times).max_by_key(|(_, time)| **time)?.0).collect()
}

/// Neighbours differ a little, and a function looks the same in every graph.
fn shade(frame: &FoldedFrame) -> u8 {
    (FxBuildHasher.hash_one(frame) % 40) as u8
}

fn state_colour(frame: &FoldedFrame, state: Option<WaitReason>) -> Color {
    let shade = shade(frame);
    match state {
        _ if frame.kind.is_none() && frame.wait.is_none() => {
            Color::new(180 + shade, 180 + shade, 180 + shade)
        }
        None => Color::new(240, 95 + shade, 90 + shade),
        Some(WaitReason::Sleep) => Color::new(125 + shade, 165 + shade, 230),
        Some(WaitReason::Io) => Color::new(90 + shade, 205, 90 + shade),
        Some(WaitReason::Runqueue) => Color::new(240, 195 + shade, 60),
        Some(WaitReason::Throttled) => Color::new(185 + shade, 115 + shade, 225),
    }
}

fn colour(frame: &FoldedFrame) -> Color {
    let shade = shade(frame);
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
        write(&stacks, "cycles", "events", 0.0, &mut svg).unwrap();
        assert!(String::from_utf8(svg).unwrap().contains(" events, 75.00%)"));
    }
}
