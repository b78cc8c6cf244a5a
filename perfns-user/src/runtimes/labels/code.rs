//! Decodes the records that the walker of labels has sent.

use std::sync::{Arc, OnceLock};

use perfns_common::runtime::labels::{ContextHead, MAX_LABELS, MAX_TEXT_BYTES};
use serde::{Deserialize, Serialize};

use super::key_names;
use crate::model::{ProgramLabels, Trace};
use crate::runtimes::interface::{Call, CallSite, Code, Line, Memory, Process};
use crate::sys::Text;

#[derive(Serialize, Deserialize)]
enum Request {
    KeyNames,
    /// The address and the length of each.
    Strings(Vec<[u64; 2]>),
}

/// The texts that a request has brought.
type Answer = Arc<OnceLock<Vec<Option<Text>>>>;

pub fn read_later(request: &[u8], process: Process<'_>) -> Option<Vec<u8>> {
    let answer: Vec<_> = match postcard::from_bytes(request).ok()? {
        Request::KeyNames => key_names::read(process)?
            .iter()
            .map(|it| Some(bounded(it.as_bytes(), it.len())))
            .collect(),
        Request::Strings(all) => {
            all.into_iter().map(|string| read_string(process.memory, string)).collect()
        }
    };
    postcard::to_stdvec(&answer).ok()
}

fn read_string(memory: Memory<'_>, [address, len]: [u64; 2]) -> Option<Text> {
    let mut text = vec![0; (len as usize).min(MAX_TEXT_BYTES)];
    memory(address, &mut text).then(|| bounded(&text, len as usize))
}

/// A text that is cut says so. `len` is that of the whole.
fn bounded(text: &[u8], len: usize) -> Text {
    let rest = if len > MAX_TEXT_BYTES { "…" } else { "" };
    [&text[..text.len().min(MAX_TEXT_BYTES)], rest.as_bytes()].concat().as_slice().into()
}

fn take_answer(answer: &Answer, bytes: &[u8]) {
    answer.get_or_init(|| postcard::from_bytes(bytes).unwrap_or_default());
}

fn line_of(labels: ProgramLabels) -> Option<Line> {
    labels.to_function().map(|function| Line::somewhere_in(Arc::new(function)))
}

#[derive(Clone)]
pub struct GoLabels {
    /// Keys and values in turn, or the place of one among those that are unread.
    strings: Vec<Result<Text, usize>>,
    unread: Vec<[u64; 2]>,
    answer: Answer,
}

impl GoLabels {
    pub fn decode(mut record: &[u8]) -> Self {
        let (mut strings, mut unread) = (Vec::new(), Vec::new());
        while let Some(head) = record.split_off(..size_of::<[u64; 2]>()) {
            let string @ [address, len]: [u64; 2] = bytemuck::pod_read_unaligned(head);
            if address != 0 {
                strings.push(Err(unread.len()));
                unread.push(string);
                continue;
            }
            let Some(text) = record.split_off(..(len as usize).min(MAX_TEXT_BYTES)) else { break };
            strings.push(Ok(bounded(text, len as usize)));
        }
        Self { strings, unread, answer: Answer::default() }
    }

    /// One whose key or value could not be read is left out.
    pub fn labels(&self) -> ProgramLabels {
        let text = |string: &Result<Text, usize>| {
            string
                .clone()
                .or_else(|index| {
                    self.answer.get().and_then(|all| all.get(index)?.clone()).ok_or(())
                })
                .ok()
        };
        let pairs =
            self.strings.as_chunks().0.iter().filter_map(|[key, value]| text(key).zip(text(value)));
        ProgramLabels::new(pairs.take(MAX_LABELS as usize), None)
    }
}

impl Code for GoLabels {
    fn bytes(&self) -> usize {
        self.strings.len() * MAX_TEXT_BYTES
    }

    fn add_calls(&self, _: &CallSite<'_>, calls: &mut Vec<Call>) {
        calls.extend(match self.unread.is_empty() {
            true => line_of(self.labels()).map(Call::Named),
            false => {
                Some(self.clone()).map(|it| Call::Later(Box::new(move || line_of(it.labels()))))
            }
        });
    }

    fn unread(&self) -> Option<Vec<u8>> {
        postcard::to_stdvec(&Request::Strings(self.unread.clone()))
            .ok()
            .filter(|_| !self.unread.is_empty())
    }

    fn complete(&self, answer: &[u8]) {
        take_answer(&self.answer, answer);
    }
}

#[derive(Default)]
pub struct KeyNames(Answer);

impl Code for KeyNames {
    fn bytes(&self) -> usize {
        MAX_LABELS as usize * MAX_TEXT_BYTES
    }

    fn add_calls(&self, _: &CallSite<'_>, _: &mut Vec<Call>) {}

    fn unread(&self) -> Option<Vec<u8>> {
        postcard::to_stdvec(&Request::KeyNames).ok()
    }

    fn complete(&self, answer: &[u8]) {
        take_answer(&self.0, answer);
    }
}

#[derive(Clone)]
pub struct ThreadContext {
    key_names: u64,
    trace: Option<Trace>,
    attributes: Vec<(u8, Text)>,
}

impl ThreadContext {
    pub fn decode(mut record: &[u8]) -> Option<Self> {
        let key_names = bytemuck::pod_read_unaligned(record.split_off(..size_of::<u64>())?);
        let ContextHead { trace_id, span_id, .. } =
            bytemuck::pod_read_unaligned(record.split_off(..size_of::<ContextHead>())?);
        let next = || {
            let &[key, len] = record.split_off(..2)? else { return None };
            Some((key, bounded(record.split_off(..len.into())?, len.into())))
        };
        let trace = Trace { id: u128::from_be_bytes(trace_id), span: u64::from_be_bytes(span_id) };
        Some(Self {
            key_names,
            trace: (trace.id != 0).then_some(trace),
            attributes: std::iter::from_fn(next).collect(),
        })
    }

    /// An attribute whose name is not known is left out.
    fn labels(&self, names: &[Option<Text>]) -> ProgramLabels {
        let named = |(key, value): &(u8, Text)| {
            Some((names.get(usize::from(*key))?.clone()?, value.clone()))
        };
        ProgramLabels::new(
            self.attributes.iter().filter_map(named).take(MAX_LABELS as usize),
            self.trace,
        )
    }
}

impl Code for ThreadContext {
    fn bytes(&self) -> usize {
        self.attributes.len() * MAX_TEXT_BYTES
    }

    fn add_calls(&self, site: &CallSite<'_>, calls: &mut Vec<Call>) {
        let names = site.code::<KeyNames>(self.key_names).map(|names| names.0.clone());
        calls.extend(match names.map(|names| (self.clone(), names)) {
            Some((it, names)) => Some(Call::Later(Box::new(move || {
                line_of(it.labels(names.get().map_or(&[], Vec::as_slice)))
            }))),
            None => line_of(self.labels(&[])).map(Call::Named),
        });
    }
}
