//! Says which files have no source lines or inlined functions, and what to do about it.

use std::collections::{BTreeMap, BTreeSet};

use super::SymbolOptions;
use crate::profile::{Module, names};

const MAX_NAMED: usize = 4;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Lack {
    Copy,
    Companion,
    DebugInformation,
}

/// A sentence for each cause.
pub fn describe<'a>(
    all: impl Iterator<Item = (Lack, &'a Module)>,
    options: &SymbolOptions,
) -> Vec<String> {
    let mut files = BTreeMap::<_, BTreeSet<_>>::new();
    // Most libraries have no debug information, which is no news.
    let is_asked_for = options.inline || !options.lines_are_unasked;
    for (lack, module) in all.filter(|(lack, _)| is_asked_for || *lack == Lack::Copy) {
        files.entry(lack).or_default().insert(names::file(module));
    }
    let sentence = |(lack, files): (Lack, BTreeSet<String>)| {
        let mut list = Vec::from_iter(files.iter().take(MAX_NAMED).cloned()).join(", ");
        if files.len() > MAX_NAMED {
            list += &format!(" and {} more", files.len() - MAX_NAMED);
        }
        match lack {
            Lack::Copy => format!(
                "no source lines or inlined functions for {list}, as no store here has a copy: give --store or --symbol-dir, or record with --lines"
            ),
            Lack::Companion => format!(
                "inlined functions are missing for {list}, as a .dwo, .dwp or dwz file was not found: give --symbol-dir"
            ),
            Lack::DebugInformation => format!(
                "no source lines or inlined functions for {list}, for lack of debug information: build with -g, give --symbol-dir, or set DEBUGINFOD_URLS"
            ),
        }
    };
    files.into_iter().map(sentence).collect()
}
