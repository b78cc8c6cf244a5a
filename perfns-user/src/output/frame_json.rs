//! A frame, as `script` and `dump` have it in JSON.

use std::borrow::Cow;
use std::num::NonZero;

use serde::Serialize;

use crate::profile::{CodeKind, Functions, NamedFrame};
use crate::sys::Text;

#[derive(Serialize)]
pub struct FrameJson<'a> {
    symbol: Option<Cow<'a, str>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    enclosing: Option<Cow<'a, str>>,
    file: Cow<'a, str>,
    ip: u64,
    offset: u64,
    kind: CodeKind,
    #[serde(skip_serializing_if = "Option::is_none")]
    language: Option<Cow<'a, str>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    reason: Option<&'static str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    srcline: Option<Cow<'a, str>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    column: Option<NonZero<u32>>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    inlined: bool,
}

impl<'a> FrameJson<'a> {
    pub fn new(frame: &'a NamedFrame, functions: &'a Functions) -> Self {
        let function = &functions[frame.function];
        // Like a frame that stands for missing ones, this is no function of the language.
        let is_inlined_code = function.source.as_ref().is_some_and(|it| it.is_inlined_code);
        Self {
            symbol: function.name.as_ref().ok().map(Text::for_json),
            enclosing: function
                .source
                .as_ref()
                .map(|it| it.enclosing.for_json())
                .filter(|it| !it.is_empty()),
            file: function.module.path.for_json(),
            ip: frame.address.0,
            offset: frame.offset.0,
            kind: function.module.kind,
            language: function
                .module
                .language
                .as_ref()
                .filter(|_| !is_inlined_code)
                .map(Text::for_json),
            reason: function.name.as_ref().err().map(|reason| reason.explanation().0),
            srcline: frame.line.as_ref().map(|line| line.text().for_json().into_owned().into()),
            column: NonZero::new(frame.column),
            inlined: frame.is_inlined,
        }
    }
}
