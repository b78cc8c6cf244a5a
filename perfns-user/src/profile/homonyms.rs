//! Gives each of a runtime's functions a name that no other in the same output has.
//!
//! Viewers join the frames that have one name. So a name gains as much as it takes: the end of its
//! file's path, its parameters' types, and its line and column.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::{Function, Functions, Map, Profile, Set, names};
use crate::model::RuntimeFunction;
use crate::runtimes::is_anonymous;
use crate::sys::Text;

/// Past this many folders, the whole path is shown.
const MAX_FOLDERS: usize = 8;

type Source = Arc<RuntimeFunction>;

/// The names that have gained something.
#[derive(Default)]
pub struct Homonyms(FxHashMap<Source, String>);

impl Homonyms {
    /// For an output that shows no files.
    pub fn among<'a>(functions: impl IntoIterator<Item = &'a Source>) -> Self {
        Self::new(functions, |_| String::new())
    }

    /// For an output that has [`names::file`] beside each name.
    pub fn beside_files<'a>(functions: impl IntoIterator<Item = &'a Source>) -> Self {
        Self::new(functions, |function| names::source_file(&function.file, 0))
    }

    pub fn in_profile(profile: &Profile, functions: &Functions) -> Self {
        Self::among(Self::sources(profile, functions))
    }

    /// The runtimes' functions in a profile.
    pub fn sources<'a>(
        profile: &Profile,
        functions: &'a Functions,
    ) -> impl Iterator<Item = &'a Source> {
        profile.sites.iter().filter_map(|site| functions[site.function].source.as_ref())
    }

    /// `beside` is what the output shows of a function besides its name.
    fn new<'a>(
        functions: impl IntoIterator<Item = &'a Source>,
        beside: fn(&RuntimeFunction) -> String,
    ) -> Self {
        let mut alike = Map::<_, Map<&Text, Set<&Source>>>::default();
        for function in functions {
            let shown =
                (&function.name, &function.enclosing, function.is_inlined_code, beside(function));
            alike.entry(shown).or_default().entry(&function.file).or_default().insert(function);
        }
        let mut homonyms = Self::default();
        for files in alike.values() {
            let short_paths = short_paths(&Vec::from_iter(files.keys().copied()));
            for (functions, path) in files.values().zip(short_paths) {
                homonyms.add_file(functions, &path, files.len() > 1);
            }
        }
        homonyms
    }

    /// `functions` have one name and one file.
    fn add_file(&mut self, functions: &Set<&Source>, path: &str, needs_path: bool) {
        let mut signatures = FxHashMap::<&Text, usize>::default();
        functions.iter().for_each(|it| *signatures.entry(&it.signature).or_default() += 1);
        for &function in functions {
            let signature = if signatures.len() > 1 { &function.signature.inert() } else { "" };
            let name = names::runtime_function(function, signature);
            // A function without a name has its place in every output, so that outputs agree on it.
            let name = if signatures[&function.signature] > 1 || is_anonymous(function) {
                format!("{name} ({path}{})", place(function))
            } else if needs_path {
                format!("{name} ({path})")
            } else if !signature.is_empty() {
                name
            } else {
                continue;
            };
            self.0.insert(function.clone(), name);
        }
    }

    pub fn name(&self, function: &Function) -> String {
        function.source.as_ref().map_or_else(|| names::function(function), |it| self.name_of(it))
    }

    pub fn name_of(&self, function: &RuntimeFunction) -> String {
        self.0.get(function).cloned().unwrap_or_else(|| names::runtime_function(function, ""))
    }

    /// The name and the file, unless the name has that already. `gap` goes between them.
    pub fn name_and_file(&self, function: &Function, gap: &str) -> String {
        let (name, file) = (self.name(function), names::file(&function.module));
        let has_file = function.source.as_ref().is_some_and(|it| self.0.contains_key(it))
            && name.contains(&file);
        if has_file { name } else { format!("{name}{gap}({file})") }
    }
}

fn place(function: &RuntimeFunction) -> String {
    match (function.first_line, function.column) {
        (0, 0) => String::new(),
        (line, 0) => format!(":{line}"),
        (0, character) => format!(", character {character}"),
        (line, column) => format!(":{line}:{column}"),
    }
}

/// The shortest end of each path that no other has.
fn short_paths(paths: &[&Text]) -> Vec<String> {
    let mut short = vec![None; paths.len()];
    for folders in 0..MAX_FOLDERS {
        let ends = Vec::from_iter(paths.iter().map(|path| names::source_file(path, folders)));
        let mut counts = FxHashMap::<&str, usize>::default();
        ends.iter().for_each(|end| *counts.entry(end).or_default() += 1);
        for (short, end) in short.iter_mut().zip(&ends).filter(|(_, end)| counts[&***end] == 1) {
            short.get_or_insert_with(|| end.clone());
        }
        if short.iter().all(Option::is_some) {
            break;
        }
    }
    short
        .into_iter()
        .zip(paths)
        .map(|(end, path)| end.unwrap_or_else(|| path.to_string()))
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn function(name: &str, file: &str, [first_line, column]: [u32; 2]) -> RuntimeFunction {
        let (language, name, file) = ("javascript".into(), name.into(), file.into());
        RuntimeFunction { language, name, file, first_line, column, ..RuntimeFunction::default() }
    }

    #[test]
    fn a_name_gains_only_what_tells_it_apart() {
        let overload = |signature: &str| RuntimeFunction {
            signature: signature.into(),
            ..function("T.add", "T.java", [0, 0])
        };
        let cases = [
            (function("main", "/app/main.js", [1, 5]), "main"),
            (function("(anonymous)", "/app/main.js", [2, 9]), "(anonymous) (main.js:2:9)"),
            (function("run", "/app/main.js", [3, 1]), "run (main.js)"),
            (function("run", "/app/a/util.js", [3, 1]), "run (a/util.js)"),
            (function("run", "/app/b/util.js", [3, 1]), "run (b/util.js)"),
            (function("e", "/min.js", [1, 7]), "e (min.js:1:7)"),
            (function("e", "/min.js", [0, 90_000]), "e (min.js, character 90000)"),
            (overload("(int)"), "T.add(int)"),
            (overload("(long)"), "T.add(long)"),
        ];
        let cases = cases.map(|(function, name)| (Arc::new(function), name));
        let homonyms = Homonyms::among(cases.iter().map(|(function, _)| function));
        cases.iter().for_each(|(function, name)| assert_eq!(homonyms.name_of(function), *name));
    }
}
