//! The name by which a function is the same one in two builds.

use rustc_hash::FxHashSet;

use crate::model::BuildId;
use crate::profile::{CodeKind, Function, names};

/// What compilers add to the copies that they make of a function.
const CLONE_SUFFIXES: [&str; 7] =
    ["cold", "constprop", "isra", "llvm", "lto_priv", "part", "__uniq"];

/// `in_both` are the files that both profiles have, whose offsets can be compared.
pub fn name(function: &Function, in_both: &FxHashSet<BuildId>) -> String {
    let module = &function.module;
    match (&function.name, module.kind) {
        (Ok(name), CodeKind::Jit) => name.to_string(),
        (Ok(name), _) => without_clone_suffixes(&name.inert()).into(),
        // Its file is named after a pid.
        (Err(_), CodeKind::Jit) => "[unknown] generated code".into(),
        (Err(_), _)
            if function.entry.0 == 0 || module.build_id.is_some_and(|id| in_both.contains(&id)) =>
        {
            names::function(function)
        }
        (Err(_), _) => format!("[unknown] {}", names::file(module)),
    }
}

fn without_clone_suffixes(name: &str) -> &str {
    let is_numbered = |rest: &str| {
        rest.split('.').all(|word| {
            CLONE_SUFFIXES.contains(&word) || word.bytes().all(|byte| byte.is_ascii_digit())
        })
    };
    let starts_suffixes = |&at: &usize| {
        let rest = &name[at + 1..];
        at > 0 && CLONE_SUFFIXES.iter().any(|suffix| rest.starts_with(suffix)) && is_numbered(rest)
    };
    &name[..name.match_indices('.').map(|(at, _)| at).find(starts_suffixes).unwrap_or(name.len())]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_compilers_suffixes_are_dropped() {
        for name in ["parse", "parse.isra.0", "parse.part.0.cold", "parse.llvm.1234567"] {
            assert_eq!(without_clone_suffixes(name), "parse");
        }
        for name in ["main.partition", "main.run.func1.2", "main.part.Read"] {
            assert_eq!(without_clone_suffixes(name), name);
        }
    }
}
