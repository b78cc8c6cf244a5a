//! Chooses stacks by the names of their functions.

use regex_lite::Regex;

use super::{FunctionId, Functions, NamedFrame, names};

#[derive(Clone, Debug, Default)]
pub struct Focus {
    /// A stack must have a function that matches this.
    pub wanted: Option<Regex>,
    /// It must have none that matches this.
    pub ignored: Option<Regex>,
}

/// For each function so far, whether it is wanted and whether it is ignored.
#[derive(Default)]
pub struct FocusMatches(Vec<[bool; 2]>);

impl Focus {
    pub fn is_set(&self) -> bool {
        self.wanted.is_some() || self.ignored.is_some()
    }

    pub fn accepts(
        &self,
        frames: &[NamedFrame],
        functions: &Functions,
        known: &mut FocusMatches,
    ) -> bool {
        if !self.is_set() {
            return true;
        }
        for id in known.0.len()..functions.count() {
            let name = names::function(&functions[FunctionId(id as u32)]);
            let matches =
                |pattern: &Option<Regex>| pattern.as_ref().is_some_and(|it| it.is_match(&name));
            known.0.push([matches(&self.wanted), matches(&self.ignored)]);
        }
        let mut all = frames.iter().map(|frame| known.0[frame.function.0 as usize]);
        (self.wanted.is_none() || all.clone().any(|[is_wanted, _]| is_wanted))
            && !all.any(|[_, is_ignored]| is_ignored)
    }
}
