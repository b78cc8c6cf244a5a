//! What a program has published about the request that a sample is of.
//!
//! Among a stack's runtime frames, and so in a recording, it is one outermost frame that is no function.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::runtime_frame::{RuntimeFrame, RuntimeFunction};
use crate::sys::Text;

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct ProgramLabels {
    pub pairs: BTreeMap<Text, Text>,
    pub trace: Option<Trace>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Trace {
    pub id: u128,
    pub span: u64,
}

impl Trace {
    pub const KEY: &str = "trace_id";
    pub const SPAN_KEY: &str = "span_id";

    pub fn hex(self) -> [String; 2] {
        [format!("{:032x}", self.id), format!("{:016x}", self.span)]
    }
}

impl ProgramLabels {
    /// That frame's.
    pub const LANGUAGE: &str = "labels";

    pub fn new(pairs: impl Iterator<Item = (Text, Text)>, trace: Option<Trace>) -> Self {
        // A null byte parts the texts in the frame.
        let is_plain = |(key, value): &(Text, Text)| {
            !(key.as_bytes().contains(&0) || value.as_bytes().contains(&0))
        };
        Self { pairs: pairs.filter(is_plain).collect(), trace }
    }

    /// With the trace's ids, which readers take like any other labels.
    pub fn all(&self) -> impl Iterator<Item = (Text, Text)> {
        let ids = self
            .trace
            .into_iter()
            .flat_map(|trace| [Trace::KEY, Trace::SPAN_KEY].into_iter().zip(trace.hex()));
        let pairs = self.pairs.iter().map(|(key, value)| (key.clone(), value.clone()));
        ids.map(|(key, value)| (key.into(), value.into())).chain(pairs)
    }

    pub fn get(&self, key: &str) -> Option<Text> {
        self.all().find(|(own, _)| own.as_bytes() == key.as_bytes()).map(|(_, value)| value)
    }

    pub fn is_empty(&self) -> bool {
        self.pairs.is_empty() && self.trace.is_none()
    }

    /// `None` if there are none.
    pub fn to_function(&self) -> Option<RuntimeFunction> {
        let texts = Vec::from_iter(
            self.pairs.iter().flat_map(|(key, value)| [key.as_bytes(), value.as_bytes()]),
        );
        (!self.is_empty()).then(|| RuntimeFunction {
            language: Self::LANGUAGE.into(),
            name: texts.join(&0).as_slice().into(),
            signature: self.trace.map(|trace| trace.hex().join("-")).unwrap_or_default().into(),
            ..RuntimeFunction::default()
        })
    }

    pub fn of_function(function: &RuntimeFunction) -> Self {
        let texts = Vec::from_iter(function.name.as_bytes().split(|&byte| byte == 0));
        let trace = || {
            let ids = function.signature.inert();
            let (id, span) = ids.split_once('-')?;
            Some(Trace {
                id: u128::from_str_radix(id, 16).ok()?,
                span: u64::from_str_radix(span, 16).ok()?,
            })
        };
        Self::new(
            texts.as_chunks().0.iter().map(|&[key, value]| (key.into(), value.into())),
            trace(),
        )
    }

    /// `position` is the number of the stack's addresses.
    pub fn frame(function: RuntimeFunction, position: usize) -> RuntimeFrame {
        RuntimeFrame {
            position: position as u32,
            function: function.into(),
            ..RuntimeFrame::default()
        }
    }

    /// Parts a stack's runtime frames into those of functions, and that of its labels.
    pub fn split(frames: &[RuntimeFrame]) -> (&[RuntimeFrame], Option<&RuntimeFunction>) {
        match frames.split_last() {
            Some((last, rest))
                if last.function.language.as_bytes() == Self::LANGUAGE.as_bytes() =>
            {
                (rest, Some(&last.function))
            }
            _ => (frames, None),
        }
    }
}
