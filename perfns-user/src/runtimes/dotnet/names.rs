//! Names a method as its author knows it: `Namespace.Type.Method`, whichever tier has compiled it.

use super::frames;
use super::metadata::{Metadata, table};
use super::signature::Signature;
use crate::model::RuntimeFunction;
use crate::runtimes::interface::{FoundCode, Pages};

pub const NAME: &str = "dotnet";
/// Code that only passes a call on.
pub const STUB: &str = "[stub]";
/// The file of what the runtime or the program has made while it ran.
pub const GENERATED: &str = "<generated>";
const MAX_NESTING: usize = 16;

pub fn stub(address: u64) -> FoundCode {
    FoundCode {
        rules: frames::of_stub(),
        ..FoundCode::lasting(address..address + 1, Some(dynamic(STUB)))
    }
}

pub fn dynamic(name: &str) -> RuntimeFunction {
    RuntimeFunction {
        language: NAME.into(),
        name: name.into(),
        file: GENERATED.into(),
        ..RuntimeFunction::default()
    }
}

/// Its file is its assembly's.
pub fn method(metadata: &Metadata, memory: &mut Pages<'_>, row: u32) -> Option<RuntimeFunction> {
    let mut name = metadata.name(memory, table::METHOD_DEF, row, 3)?;
    let owner = metadata.last_row_up_to(memory, table::TYPE_DEF, 5, row)?;
    let mut parts = enclosing_types(metadata, memory, owner)?;
    // An async method or an iterator is the `MoveNext` of a type such as `<Run>d__3`.
    let state_machine = parts.last().and_then(|it| it.strip_prefix('<')?.rsplit_once(">d"));
    if let Some((original, _)) = state_machine.filter(|_| name == "MoveNext") {
        name = original.into();
        parts.pop();
    }
    // The compiler puts lambdas in types such as `<>c__DisplayClass1_0`.
    parts.retain(|part| !part.starts_with("<>c"));
    parts.push(name);
    let blob = metadata
        .cell(memory, table::METHOD_DEF, row, 4)
        .and_then(|it| metadata.blob(memory, it))?;
    let file = metadata.name(memory, table::MODULE, 1, 1)?;
    let name_of = &mut |coded: u32| {
        let table = *[table::TYPE_DEF, table::TYPE_REF].get(coded as usize % 4)?;
        Some(without_arity(&metadata.name(memory, table, coded >> 2, 1)?).into())
    };
    let signature =
        Signature { rest: &blob, name_of: Some(name_of) }.parameters(0).unwrap_or_default();
    Some(RuntimeFunction {
        language: NAME.into(),
        name: parts.join(".").into(),
        file: file.into(),
        signature: signature.into(),
        ..RuntimeFunction::default()
    })
}

/// The namespace if there is one, and the types from the outermost to this one.
fn enclosing_types(
    metadata: &Metadata,
    memory: &mut Pages<'_>,
    mut row: u32,
) -> Option<Vec<String>> {
    let mut parts = Vec::new();
    while parts.len() < MAX_NESTING {
        parts.push(type_name(metadata, memory, row)?);
        let nesting = metadata.last_row_up_to(memory, table::NESTED_CLASS, 0, row);
        match nesting.filter(|&it| metadata.cell(memory, table::NESTED_CLASS, it, 0) == Some(row)) {
            Some(nesting) => row = metadata.cell(memory, table::NESTED_CLASS, nesting, 1)?,
            None => break,
        }
    }
    parts.extend(metadata.name(memory, table::TYPE_DEF, row, 2).filter(|it| !it.is_empty()));
    parts.reverse();
    Some(parts)
}

/// Such as `Dictionary<TKey,TValue>`. A nested type has its outer types' parameters before its own.
fn type_name(metadata: &Metadata, memory: &mut Pages<'_>, row: u32) -> Option<String> {
    let name = metadata.name(memory, table::TYPE_DEF, row, 1)?;
    let Some(count) = name.rsplit_once('`').and_then(|(_, count)| count.parse::<u8>().ok()) else {
        return Some(name);
    };
    let last = metadata.last_row_up_to(memory, table::GENERIC_PARAM, 2, row << 1)?;
    let own = (last + 1).saturating_sub(count.into())..=last;
    let parameters: Option<Vec<_>> =
        own.map(|it| metadata.name(memory, table::GENERIC_PARAM, it, 3)).collect();
    Some(format!("{}<{}>", without_arity(&name), parameters?.join(",")))
}

fn without_arity(name: &str) -> &str {
    name.rsplit_once('`').map_or(name, |(plain, _)| plain)
}
