//! The tables that all profiles of one request share.

use std::hash::Hash;

use super::proto;
use crate::model::Trace;
use crate::profile::{CodeKind, Functions, Homonyms, Module, Set, Site};
use crate::runtimes::RuntimeId;

/// Addresses are offsets in files, so a mapping holds any.
const WHOLE_FILE: u64 = i64::MAX as u64;

#[derive(Default)]
pub struct Dictionary {
    mappings: Table<proto::Mapping>,
    locations: Table<proto::Location>,
    functions: Table<proto::Function>,
    links: Table<proto::Link>,
    strings: Table<String>,
    attributes: Table<proto::Attribute>,
    stacks: Table<proto::Stack>,
}

struct Table<T>(Set<T>);

impl<T: Default + Eq + Hash> Default for Table<T> {
    fn default() -> Self {
        Self(Set::from_iter([T::default()]))
    }
}

impl<T: Eq + Hash> Table<T> {
    fn add(&mut self, entry: T) -> i32 {
        self.0.insert_full(entry).0 as i32
    }

    fn into_vec(self) -> Vec<T> {
        self.0.into_iter().collect()
    }
}

impl Dictionary {
    pub fn value_type(&mut self, name: &str, unit: &str) -> proto::ValueType {
        proto::ValueType {
            name: self.strings.add(name.into()),
            unit: self.strings.add(unit.into()),
        }
    }

    pub fn attribute(&mut self, key: &str, text: String) -> i32 {
        let (key, value) =
            (self.strings.add(key.into()), Some(proto::AnyValue { text: Some(text) }));
        self.attributes.add(proto::Attribute { key, value })
    }

    pub fn link(&mut self, Trace { id, span }: Trace) -> i32 {
        self.links.add(proto::Link {
            trace_id: id.to_be_bytes().into(),
            span_id: span.to_be_bytes().into(),
        })
    }

    pub fn stack(&mut self, locations: Vec<i32>) -> i32 {
        self.stacks.add(proto::Stack { locations })
    }

    pub fn location(&mut self, site: &Site, functions: &Functions, homonyms: &Homonyms) -> i32 {
        let (function, (file, line)) = (&functions[site.function], site.source(functions));
        let name = self.strings.add(homonyms.name(function));
        let named = self.functions.add(proto::Function { name, file_name: self.strings.add(file) });
        let location = proto::Location {
            mapping: self.mapping(&function.module),
            address: site.offset.filter(|offset| offset.0 < WHOLE_FILE).unwrap_or_default().0,
            lines: vec![proto::Line { function: named, line }],
            attributes: vec![
                self.attribute("profile.frame.type", frame_type(&function.module).into()),
            ],
        };
        self.locations.add(location)
    }

    pub fn finish(self) -> proto::Dictionary {
        proto::Dictionary {
            mappings: self.mappings.into_vec(),
            locations: self.locations.into_vec(),
            functions: self.functions.into_vec(),
            links: self.links.into_vec(),
            strings: self.strings.into_vec(),
            attributes: self.attributes.into_vec(),
            stacks: self.stacks.into_vec(),
        }
    }

    /// A runtime's source file is mapped nowhere.
    fn mapping(&mut self, module: &Module) -> i32 {
        if module.language.is_some() {
            return 0;
        }
        let id = module
            .build_id
            .map(|id| self.attribute("process.executable.build_id.gnu", id.to_string()));
        let file_name = self.strings.add(module.path.to_string());
        self.mappings.add(proto::Mapping {
            memory_limit: WHOLE_FILE,
            file_name,
            attributes: Vec::from_iter(id),
        })
    }
}

/// As OpenTelemetry's semantic conventions call it.
fn frame_type(module: &Module) -> &'static str {
    let runtime = module.language.as_ref().and_then(|name| RuntimeId::named(name.as_bytes()));
    match (runtime, module.kind) {
        (Some(runtime), _) => runtime.otlp_frame_type(),
        (_, CodeKind::Kernel) => "kernel",
        _ => "native",
    }
}
