//! Stacks as lines of `frame;frame;frame COUNT`, which flame graphs are drawn from.

use std::io::{self, Write};

use clap::ValueEnum;

use super::events::Shown;
use crate::model::{WaitReason, WaitsFor};
use crate::profile::{CodeKind, Functions, Homonyms, Key, Map, Profile, Set, names};

/// What a profile must keep for [`Stacks::by_process`].
pub const KEYS: [Key; 1] = [Key::ProcessName];

/// What a stack's count is.
#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub enum Measure {
    Samples,
    Period,
}

/// What becomes of waits.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum WaitFrames {
    /// A thread's is topped by its reason, which programs look for in the last frame.
    Reason,
    /// What it waits for goes on top of that.
    Kind,
    /// The same, and idle ones are left out.
    KindUnlessIdle,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct FoldedFrame {
    name: String,
    /// `None` for a container, a process or a reason.
    pub kind: Option<CodeKind>,
    /// Set for the frame that tops each stack of a wait.
    pub wait: Option<WaitReason>,
}

impl FoldedFrame {
    /// `name` is inert already. This escapes what the format's readers would take for syntax.
    pub fn new(name: &str, kind: Option<CodeKind>) -> Self {
        let mut name =
            if name.trim().is_empty() { "[unnamed]".into() } else { name.replace(';', ":") };
        let is_count = |word: &str| word.bytes().all(|byte| byte.is_ascii_digit() || byte == b'.');
        let comment = name.starts_with([' ', '#']).then_some(0);
        let count = name.rfind(' ').filter(|&at| is_count(&name[at + 1..]));
        let annotation = name.rfind("_[").filter(|&at| at + 4 == name.len() && name.ends_with(']'));
        for at in
            [count.or(annotation).filter(|&at| Some(at) != comment), comment].into_iter().flatten()
        {
            name.replace_range(at..=at, &format!("\\x{:02x}", name.as_bytes()[at]));
        }
        Self { name, kind, wait: None }
    }

    fn of_wait(reason: WaitReason) -> Self {
        Self { name: names::wait(reason), kind: None, wait: Some(reason) }
    }

    /// A task has no reason, and is drawn like a sleep.
    fn of_kind(kind: WaitsFor, reason: Option<WaitReason>) -> Self {
        Self { name: names::waits_for(kind), kind: None, wait: reason.or(Some(WaitReason::Sleep)) }
    }

    /// With the suffix by which flame graph tools know kernel and JIT code.
    pub fn annotated(&self) -> String {
        let suffix = match self.kind {
            Some(CodeKind::Kernel) => "_[k]",
            Some(CodeKind::Jit) => "_[j]",
            Some(CodeKind::User) | None => "",
        };
        format!("{}{suffix}", self.name)
    }
}

/// Each distinct stack, root first, with a count of type `C`.
#[derive(Default)]
pub struct Stacks<C> {
    pub frames: Set<FoldedFrame>,
    pub counts: Map<Box<[u32]>, C>,
}

impl<C: Default> Stacks<C> {
    pub fn intern(&mut self, frame: FoldedFrame) -> u32 {
        self.frames.insert_full(frame).0 as u32
    }

    pub fn count(&mut self, stack: impl Iterator<Item = u32>) -> &mut C {
        self.counts.entry(stack.collect()).or_default()
    }

    /// Sorted frame by frame, which keeps `f;g` next to `f` where `f.cold` would come between them.
    pub fn sorted(
        &self,
        frame_text: impl Fn(&FoldedFrame) -> String,
    ) -> impl Iterator<Item = (String, &C)> {
        let texts: Vec<_> = self.frames.iter().map(frame_text).collect();
        let mut stacks: Vec<_> = self.counts.iter().collect();
        stacks.sort_unstable_by(|(a, _), (b, _)| {
            let first_difference = a.iter().zip(b.iter()).find(|(a, b)| a != b);
            first_difference.map_or(a.len().cmp(&b.len()), |(&a, &b)| {
                self.frames[a as usize].cmp(&self.frames[b as usize])
            })
        });
        stacks.into_iter().map(move |(stack, count)| {
            (
                stack.iter().map(|&frame| &*texts[frame as usize]).collect::<Vec<_>>().join(";"),
                count,
            )
        })
    }
}

impl Stacks<u128> {
    /// Rooted at the container, and then at the process's name. The wall clock's periods are nanoseconds.
    pub fn by_process(
        profile: &Profile,
        functions: &Functions,
        shown: Shown,
        measure: Measure,
        waits: WaitFrames,
    ) -> Self {
        let mut stacks = Self::default();
        let mut intern = |name: String, kind| stacks.intern(FoldedFrame::new(&name, kind));
        let roots = profile.labels.iter().map(|labels| {
            [Key::Container, Key::ProcessName]
                .map(|key| intern(labels.text(key).unwrap_or_default(), None))
        });
        let roots: Vec<_> = roots.collect();
        let sites = profile.sites.iter().map(|site| &functions[site.function]);
        let homonyms = Homonyms::in_profile(profile, functions);
        let frames: Vec<_> = sites
            .map(|function| intern(homonyms.name(function), Some(function.module.kind)))
            .collect();
        for entry in profile.entries() {
            let labels = &profile.labels[entry.labels];
            let period = match shown {
                Shown::Event(event) => (labels.event == event).then_some(entry.weight.period),
                Shown::WallClock => profile.nanoseconds(&entry),
            };
            let is_left_out = labels.is_idle_wait && waits == WaitFrames::KindUnlessIdle;
            let Some(period) = period.filter(|_| !is_left_out) else { continue };
            let kind =
                labels.waits_for.filter(|_| waits != WaitFrames::Reason || labels.wait.is_none());
            let kind = kind.map(|kind| stacks.intern(FoldedFrame::of_kind(kind, labels.wait)));
            let reason = labels.wait.map(|reason| stacks.intern(FoldedFrame::of_wait(reason)));
            let stack = roots[entry.labels]
                .into_iter()
                .chain(entry.stack.iter().rev().map(|&site| frames[site as usize]));
            *stacks.count(stack.chain(reason).chain(kind)) += match measure {
                Measure::Samples => entry.weight.samples.into(),
                Measure::Period => period,
            };
        }
        stacks
    }

    pub fn write(&self, out: &mut dyn Write) -> io::Result<()> {
        self.sorted(FoldedFrame::annotated)
            .try_for_each(|(stack, count)| writeln!(out, "{stack} {count}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_is_never_syntax() {
        for (name, expected) in [
            ("Ljava/Map;::get x", "Ljava/Map:::get x"),
            ("worker 12", r"worker\x2012"),
            ("# 1", r"\x23\x201"),
            (" 1", r"\x201"),
            ("fake_[k]", r"fake\x5f[k]"),
            ("", "[unnamed]"),
        ] {
            assert_eq!(FoldedFrame::new(name, Some(CodeKind::User)).annotated(), expected);
        }
    }

    #[test]
    fn a_frames_stacks_stay_together() {
        let mut stacks = Stacks::<u128>::default();
        for stack in [&["f", "g"][..], &["f.cold"], &["f"]] {
            let frames: Vec<_> =
                stack.iter().map(|name| stacks.intern(FoldedFrame::new(name, None))).collect();
            *stacks.count(frames.into_iter()) += 1;
        }
        let mut text = Vec::new();
        stacks.write(&mut text).unwrap();
        assert_eq!(text, b"f 1\nf;g 1\nf.cold 1\n");
    }
}
