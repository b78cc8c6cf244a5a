//! The thread, the source line and the labels of samples. They are no part of the tree, which they would multiply.

use super::data::Detail;
use super::tree::Tree;
use crate::model::{SourceLine, Trace};
use crate::profile::{FunctionId, Functions, Map, NamedSample, Set, StackCache};
use crate::sys::Text;

/// Later threads and lines are not told apart.
const MAX_THREADS: usize = 500;
const MAX_DETAILS: usize = u16::MAX as usize - MAX_THREADS;

/// In each set, the first stands for none.
pub struct Details {
    threads: Set<String>,
    thread_of_name: Map<Text, u16>,
    lines: Set<Option<(FunctionId, SourceLine)>>,
    line_of_stack: StackCache<u32>,
    labels: Set<Vec<String>>,
    labels_of_stack: StackCache<u32>,
    /// Rollups have none, and a part of the samples would mislead.
    keeps_labels: bool,
    all: Set<(u16, u32, u32)>,
}

impl Details {
    pub fn new(keeps_labels: bool) -> Self {
        let (thread_of_name, line_of_stack, labels_of_stack) = Default::default();
        let (threads, lines) = (Set::from_iter([String::new()]), Set::from_iter([None]));
        Self {
            threads,
            thread_of_name,
            lines,
            line_of_stack,
            labels: Set::from_iter([Vec::new()]),
            labels_of_stack,
            keeps_labels,
            all: Set::from_iter([(0, 0, 0)]),
        }
    }

    /// What the reader must be told, if some samples have gone without.
    pub fn warning(&self) -> Option<String> {
        (self.all.len() >= MAX_DETAILS).then(|| "There are too many lines and labels, so later samples lack them: choose a shorter time.".into())
    }

    fn labels(&mut self, sample: &NamedSample<'_>, has_room: bool) -> u32 {
        let Some(labels) = sample.labels.filter(|_| self.keeps_labels) else { return 0 };
        self.labels_of_stack.get(sample.stack_id).copied().unwrap_or_else(|| {
            // Each span would be a set of its own.
            let shown =
                labels.all().filter(|(key, _)| key.as_bytes() != Trace::SPAN_KEY.as_bytes());
            let set = Vec::from_iter(shown.map(|(key, value)| format!("{key}={value}")));
            let place = if has_room {
                Some(self.labels.insert_full(set).0)
            } else {
                self.labels.get_index_of(&set)
            };
            *self.labels_of_stack.insert(sample.stack_id, place.unwrap_or(0) as u32)
        })
    }

    /// The line is that of the innermost function that has one.
    pub fn of(&mut self, sample: &NamedSample<'_>) -> u16 {
        let has_room = self.all.len() < MAX_DETAILS;
        let line = self.line_of_stack.get(sample.stack_id).copied().unwrap_or_else(|| {
            let line = sample.frames.iter().find_map(|it| Some((it.function, it.line.clone()?)));
            let place = if has_room {
                Some(self.lines.insert_full(line).0)
            } else {
                self.lines.get_index_of(&line)
            };
            *self.line_of_stack.insert(sample.stack_id, place.unwrap_or(0) as u32)
        });
        let detail @ (thread, ..) =
            (self.thread(sample.best_name()), line, self.labels(sample, has_room));
        let known = self.all.get_index_of(&detail);
        known.unwrap_or_else(|| {
            self.all.insert_full(if has_room { detail } else { (thread, 0, 0) }).0
        }) as u16
    }

    fn thread(&mut self, name: &Text) -> u16 {
        if let Some(&known) = self.thread_of_name.get(name) {
            return known;
        }
        let pooled = without_number(&name.inert());
        let place = match self.threads.len() < MAX_THREADS {
            true => self.threads.insert_full(pooled).0,
            false => self.threads.get_index_of(&pooled).unwrap_or(0),
        };
        if self.thread_of_name.len() < MAX_DETAILS {
            self.thread_of_name.insert(name.clone(), place as u16);
        }
        place as u16
    }

    pub fn finish(self, tree: &Tree, functions: &Functions) -> (Vec<String>, Vec<Detail>) {
        let line = |line: &Option<(FunctionId, SourceLine)>| {
            let (function, SourceLine { file, number }) = line.as_ref()?;
            Some((tree.frame_of(&functions[*function])?, format!("{}:{number}", file.file_name())))
        };
        let lines = Vec::from_iter(self.lines.iter().map(line));
        let all = self.all.into_iter().map(|(thread, line, labels)| Detail {
            thread,
            line: lines[line as usize].clone(),
            labels: self.labels[labels as usize].clone(),
        });
        (self.threads.into_iter().collect(), all.collect())
    }
}

/// The threads of a pool differ in a number that stands by itself, as in `worker-12`.
fn without_number(name: &str) -> String {
    let end = name.rfind(|it: char| it.is_ascii_digit()).map_or(0, |last| last + 1);
    let front = name[..end].trim_end_matches(|it: char| it.is_ascii_digit());
    match front.ends_with(['-', '_', '#', ' ', '/', ':']) {
        true => format!("{front}*{}", &name[end..]),
        false => name.into(),
    }
}
