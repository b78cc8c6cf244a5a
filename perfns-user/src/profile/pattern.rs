//! The patterns by which runtimes name functions: `NAME`, or `NAME in FILE`.

use wildmatch::WildMatch;

use crate::profile::Function;

pub struct Patterns(Vec<(WildMatch, Option<WildMatch>)>);

impl Patterns {
    pub fn new(patterns: &[&str]) -> Self {
        let parse = |pattern: &&str| match pattern.split_once(" in ") {
            Some((name, file)) => (WildMatch::new(name), Some(WildMatch::new(file))),
            None => (WildMatch::new(pattern), None),
        };
        Self(patterns.iter().map(parse).collect())
    }

    /// `name` is the function's [`plain_name`].
    pub fn match_any(&self, name: &str, function: &Function) -> bool {
        self.0.iter().any(|(of_name, of_file)| {
            of_name.matches(name)
                && of_file.as_ref().is_none_or(|it| it.matches(&function.module.path.inert()))
        })
    }
}

/// Without a symbol's version, or what a compiler has added for a part or a copy. It is empty if the
/// function has no name.
pub fn plain_name(function: &Function) -> String {
    let name = function.name.as_ref().map(ToString::to_string).unwrap_or_default();
    let suffixes = [
        "@",
        ".abi0",
        ".cold",
        ".constprop.",
        ".isra.",
        ".llvm.",
        ".lto_priv.",
        ".part.",
        " [clone",
    ];
    let end = suffixes.iter().filter_map(|suffix| name.find(suffix)).min();
    end.filter(|_| function.module.language.is_none())
        .map_or(name.clone(), |end| name[..end].into())
}
