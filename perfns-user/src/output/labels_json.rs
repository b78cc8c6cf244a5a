//! A program's labels, as fields of a sample or of a stack in JSON.

use std::borrow::Cow;
use std::collections::BTreeMap;

use serde::Serialize;

use crate::model::{ProgramLabels, Trace};

#[derive(Serialize)]
pub struct LabelsJson<'a> {
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    labels: BTreeMap<Cow<'a, str>, Cow<'a, str>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    trace_id: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    span_id: Option<String>,
}

impl<'a> LabelsJson<'a> {
    pub fn new(ProgramLabels { pairs, trace }: &'a ProgramLabels) -> Self {
        let (trace_id, span_id) = trace.map(|it| Trace::hex(it).into()).unzip();
        Self {
            labels: pairs.iter().map(|(key, value)| (key.for_json(), value.for_json())).collect(),
            trace_id,
            span_id,
        }
    }
}
