//! Looks up the kernel's structure layout in its BTF.

use anyhow::{Result, anyhow};
use btf_rs::{Btf, Struct, Type};
use perfns_common::{ABSENT, Layout};

pub fn resolve(btf: &Btf) -> Result<Layout> {
    Layout::resolve(|spellings| {
        spellings.iter().find_map(|spelling| find(btf, spelling)).ok_or_else(|| {
            anyhow!(
                "this kernel's BTF has no `{}`; the tracker needs Linux 6.1 or later",
                spellings[0]
            )
        })
    })
}

fn find(btf: &Btf, spelling: &str) -> Option<u32> {
    if spelling == "absent" {
        Some(ABSENT)
    } else if let Some(name) = spelling.strip_prefix("sizeof ") {
        structs(btf, name).next().map(|found| found.size() as u32)
    } else if let Some((name, value)) = spelling.split_once("::") {
        enum_value(btf, name, value)
    } else if let Some(path) = spelling.strip_prefix("bit ") {
        bit_offset(btf, path)
    } else {
        Some(bit_offset(btf, spelling)? / 8)
    }
}

fn structs(btf: &Btf, name: &str) -> impl Iterator<Item = Struct> {
    let types = btf.resolve_types_by_name(name).unwrap_or_default();
    types
        .into_iter()
        .filter_map(|found| if let Type::Struct(found) = found { Some(found) } else { None })
}

fn enum_value(btf: &Btf, name: &str, value: &str) -> Option<u32> {
    btf.resolve_types_by_name(name).ok()?.into_iter().find_map(|found| {
        let Type::Enum(found) = found else { return None };
        let is_it = |member: &&_| {
            btf.resolve_name(*member as &btf_rs::EnumMember).is_ok_and(|name| name == value)
        };
        found.members.iter().find(is_it).map(|member| member.val())
    })
}

fn bit_offset(btf: &Btf, path: &str) -> Option<u32> {
    let (name, members) = path.split_once('.')?;
    structs(btf, name).find_map(|outer| {
        let step = |(base, outer): (u32, Option<Struct>), name| {
            let (offset, inner) = member(btf, &outer?, name)?;
            Some((base + offset, inner))
        };
        Some(members.split('.').try_fold((0, Some(outer)), step)?.0)
    })
}

/// The member's offset in bits, and its type if that has members too.
fn member(btf: &Btf, outer: &Struct, name: &str) -> Option<(u32, Option<Struct>)> {
    outer.members.iter().find_map(|candidate| {
        let inner = || {
            let is_alias = |found: &Type| {
                matches!(found, Type::Typedef(_) | Type::Const(_) | Type::Volatile(_))
            };
            match btf.chained_type_iter(candidate).find(|found| !is_alias(found))? {
                Type::Struct(inner) | Type::Union(inner) => Some(inner),
                _ => None,
            }
        };
        match btf.resolve_name(candidate).unwrap_or_default() {
            own if own == name => Some((candidate.bit_offset(), inner())),
            // The members of an anonymous member count as its parent's.
            own if own.is_empty() => {
                let (offset, found) = member(btf, &inner()?, name)?;
                Some((candidate.bit_offset() + offset, found))
            }
            _ => None,
        }
    })
}
