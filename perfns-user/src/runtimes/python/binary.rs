//! Finds CPython in a program or a library, and works out its version.

use std::ops::Range;

use bstr::ByteSlice;
use object::{File, Object, ObjectSection, ObjectSegment, ObjectSymbol, ReadRef};
use perfns_common::runtime::python::{LAYOUTS, Layout};

use super::{embedding, plumbing, stripped};
use crate::model::{CodeFile, CodeSegment, Interpreter};
use crate::runtimes::interface::stripped::other_part;
use crate::runtimes::{Image, Recognised};

const LOOP: &str = "_PyEval_EvalFrameDefault";
const COLD_LOOP: &str = "_PyEval_EvalFrameDefault.cold";
/// From 3.10 the interpreter's state has a section of its own, which stripping keeps.
const STATE_SECTION: &str = ".PyRuntime";
/// From 3.13 that begins with this, the version, and whether the build is free-threaded.
const DEBUG_COOKIE: &[u8] = b"xdebugpy";
/// In the last byte but one of a version. Layouts still change in alphas and betas.
const RELEASE_CANDIDATE: u64 = 0xc0;

#[derive(Clone, Copy, PartialEq)]
struct Version {
    minor: u16,
    is_released: bool,
    is_free_threaded: bool,
}

/// A quick look, which spares other files a copy.
pub fn may_have_python<'a>(image: &Image<'a, impl ReadRef<'a>>) -> bool {
    image.section(STATE_SECTION).is_some() || image.exports(&[LOOP]).find(LOOP).is_some()
}

pub fn recognise(code: &dyn CodeFile) -> Option<Recognised> {
    let file = File::parse(code.bytes()).ok()?;
    let evaluation = symbol(code, &file, LOOP);
    if evaluation.is_none() && file.section_by_name(STATE_SECTION).is_none() {
        return None;
    }
    let version = version(code, &file);
    let id = version.and_then(|version| {
        LAYOUTS.iter().position(|layout| version.has(layout) && agrees(code, &file, layout))
    });
    let segments = &code.description().segments;
    let offset = |address| CodeSegment::offset_of(segments, address);
    let cold = evaluation.as_ref().and_then(|hot| other_part(code, hot));
    let mut names = Vec::new();
    if code.description().is_stripped {
        names.extend(cold.as_ref().map(|cold| (cold.start, COLD_LOOP)));
        names.extend(stripped::collector(code, &file).map(|start| (start, plumbing::COLLECTOR)));
    }
    let in_file = |range: Range<u64>| Some(offset(range.start)?..offset(range.end - 1)?);
    let interpreter = Interpreter {
        language: NAME,
        title: version.map_or("Python".into(), |version| format!("Python 3.{}", version.minor)),
        layout: id.map(|id| id as u32),
        loops: [evaluation, cold].into_iter().flatten().filter_map(in_file).collect(),
        has_a_call_per_frame: version.is_some_and(|version| version.minor <= 10),
        ..Interpreter::default()
    };
    let names = names.into_iter().filter_map(|(start, name)| Some((offset(start)?, name)));
    let foreign_code =
        embedding::foreign_code(&file).map(|all| all.into_iter().filter_map(in_file).collect());
    Some(Recognised { interpreter, names: names.collect(), foreign_code })
}

impl Version {
    fn from_number(number: u64, is_free_threaded: bool) -> Option<Self> {
        let (minor, is_released) = ((number >> 16) as u8, number & 0xf0 >= RELEASE_CANDIDATE);
        (number >> 24 == 3).then_some(Self { minor: minor.into(), is_released, is_free_threaded })
    }

    fn has(self, layout: &Layout) -> bool {
        self.is_released
            && (self.minor, self.is_free_threaded) == (layout.minor, layout.is_free_threaded())
    }
}

fn version(code: &dyn CodeFile, file: &File<'_>) -> Option<Version> {
    let state = file.section_by_name(STATE_SECTION).and_then(|section| section.data().ok());
    if let Some(offsets) = state.and_then(|state| state.strip_prefix(DEBUG_COOKIE)) {
        return Version::from_number(word(offsets)?, word(offsets.get(8..)?)? != 0);
    }
    if let Some(number) = symbol(code, file, "Py_Version") {
        return Version::from_number(word(loaded(file, number.start)?)?, false);
    }
    // That symbol is new in 3.11, and a program that embeds the interpreter may not keep it.
    let texts = file.section_by_name(".rodata")?.data().ok()?;
    let possible = if state.is_some() { 10..=12 } else { 6..=10 };
    let mut minors: Vec<_> = possible.filter(|&minor| has_release(texts, minor)).collect();
    if minors.len() > 1 {
        // The others may be some library's.
        minors.retain(|minor| texts.contains_str(format!("python3.{minor}")));
    }
    let [minor] = minors[..] else { return None };
    Some(Version { minor, is_released: true, is_free_threaded: false })
}

/// Whether one of the texts ends in a version such as 3.9.23.
fn has_release(texts: &[u8], minor: u16) -> bool {
    let start = format!("3.{minor}.");
    texts.find_iter(&start).any(|at| {
        let rest = &texts[at + start.len()..];
        let digits = rest.iter().take(2).take_while(|byte| byte.is_ascii_digit()).count();
        digits > 0 && matches!(rest[digits..], [0, ..] | [b'+', 0, ..] | [b'r', b'c', ..])
    })
}

/// Whether code objects have the layout's size, as far as the file says. Debug options change that.
fn agrees(code: &dyn CodeFile, file: &File<'_>, layout: &Layout) -> bool {
    symbol(code, file, "PyCode_Type").is_none_or(|code_type| {
        let size = loaded(file, code_type.start.saturating_add(layout.type_size.into()));
        size.and_then(word) == Some(layout.code_size.into())
    })
}

/// The addresses of a symbol that the file defines. They are never empty.
fn symbol(code: &dyn CodeFile, file: &File<'_>, name: &str) -> Option<Range<u64>> {
    // Most files are no interpreter, and this is far quicker than a look at each symbol.
    let has_text = |section| {
        file.section_by_name(section)
            .is_some_and(|names| names.data().is_ok_and(|names| has_name(code, names, name)))
    };
    let exported = has_text(".dynstr").then(|| file.dynamic_symbols());
    let all = std::iter::once(()).filter(|()| has_text(".strtab")).flat_map(|()| file.symbols());
    let mut symbols = exported.into_iter().flatten().chain(all);
    let found = symbols.find(|symbol| symbol.is_definition() && symbol.name() == Ok(name))?;
    Some(found.address()..found.address().checked_add(found.size().max(1))?)
}

/// Only a stretch of a large table is resident at a time.
fn has_name(code: &dyn CodeFile, names: &[u8], name: &str) -> bool {
    const STRETCH: usize = 4 << 20;
    (0..names.len()).step_by(STRETCH).any(|start| {
        if start > 0 {
            code.release_pages();
        }
        names[start..names.len().min(start + STRETCH + name.len())].contains_str(name)
    })
}

fn loaded<'a>(file: &File<'a>, address: u64) -> Option<&'a [u8]> {
    file.segments().find_map(|segment| segment.data_range(address, 8).ok()?)
}

fn word(bytes: &[u8]) -> Option<u64> {
    bytes.first_chunk().copied().map(u64::from_le_bytes)
}

pub(super) const NAME: &str = "python";
