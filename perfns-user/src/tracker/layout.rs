//! Looks up the kernel's structure layout in its BTF.

use anyhow::{Result, anyhow};
use btf_rs::{Btf, Member, Struct, Type};
use perfns_common::{ABSENT, Layout};
use rustc_hash::FxHashMap;

pub fn resolve(btf: &Btf) -> Result<Layout> {
    let mut types = Types { btf, known: FxHashMap::default() };
    Layout::resolve(|spellings| {
        spellings.iter().find_map(|spelling| types.find(spelling)).ok_or_else(|| {
            anyhow!(
                "this kernel's BTF has no `{}`; the tracker needs Linux 6.1 or later",
                spellings[0]
            )
        })
    })
}

struct Types<'a> {
    btf: &'a Btf,
    /// A search by name reads every type, so those that members lead to are remembered too.
    known: FxHashMap<String, Vec<Type>>,
}

impl Types<'_> {
    fn find(&mut self, spelling: &str) -> Option<u32> {
        if spelling == "absent" {
            Some(ABSENT)
        } else if let Some(name) = spelling.strip_prefix("sizeof ") {
            self.structs(name).first().map(|found| found.size() as u32)
        } else if let Some((name, value)) = spelling.split_once("::") {
            self.enum_value(name, value)
        } else if let Some(path) = spelling.strip_prefix("bit ") {
            self.bit_offset(path)
        } else {
            Some(self.bit_offset(spelling)? / 8)
        }
    }

    fn named(&mut self, name: &str) -> Vec<Type> {
        self.known
            .entry(name.into())
            .or_insert_with(|| self.btf.resolve_types_by_name(name).unwrap_or_default())
            .clone()
    }

    fn structs(&mut self, name: &str) -> Vec<Struct> {
        self.named(name)
            .into_iter()
            .filter_map(|found| if let Type::Struct(found) = found { Some(found) } else { None })
            .collect()
    }

    fn enum_value(&mut self, name: &str, value: &str) -> Option<u32> {
        self.named(name).into_iter().find_map(|found| {
            let Type::Enum(found) = found else { return None };
            let mut members = found.members.iter();
            members
                .find(|member| self.btf.resolve_name(*member).is_ok_and(|name| name == value))
                .map(|member| member.val())
        })
    }

    fn bit_offset(&mut self, path: &str) -> Option<u32> {
        let (name, members) = path.split_once('.')?;
        self.structs(name).into_iter().find_map(|outer| {
            let step = |(base, outer): (u32, Option<Struct>), name| {
                let (offset, inner) = self.member(&outer?, name)?;
                Some((base + offset, inner))
            };
            Some(members.split('.').try_fold((0, Some(outer)), step)?.0)
        })
    }

    /// The member's offset in bits, and the structure that it is or points to.
    fn member(&mut self, outer: &Struct, name: &str) -> Option<(u32, Option<Struct>)> {
        outer.members.iter().find_map(|candidate| {
            match self.btf.resolve_name(candidate).unwrap_or_default() {
                own if own == name => Some((candidate.bit_offset(), self.struct_behind(candidate))),
                // The members of an anonymous member count as its parent's.
                own if own.is_empty() => {
                    let inner = self.struct_behind(candidate)?;
                    let (offset, found) = self.member(&inner, name)?;
                    Some((candidate.bit_offset() + offset, found))
                }
                _ => None,
            }
        })
    }

    fn struct_behind(&mut self, member: &Member) -> Option<Struct> {
        let (Type::Struct(inner) | Type::Union(inner)) =
            self.btf.chained_type_iter(member).last()?
        else {
            return None;
        };
        if let Ok(name) = self.btf.resolve_name(&inner) {
            self.known.entry(name).or_insert_with(|| vec![Type::Struct(inner.clone())]);
        }
        Some(inner)
    }
}
