//! The wire types, which never change, and their conversions from and to the model's.
//!
//! Fields are in the order in which postcard writes them. Version 1 and version 2 share them.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use bstr::BString;
use serde::{Deserialize, Serialize};

use crate::model::{
    Address, BuildId, CallGraph, CgroupId, CgroupInfo, CodeSegment, Container, ContentHash,
    Counter, Description, FileId, FileOffset, Identity, Ids, JitEntry, JitId, Losses, Namespaces,
    NsInfo, NsPid, Origin, Rate, Reason, RunInfo, RuntimeFunction, SourceFrame, SourceLine, Stored,
    Symbol, Usage,
};
use crate::sys::{Pid, Text};

/// A type of the model that notes hold.
pub trait Wire {
    type Form: Serialize + for<'a> Deserialize<'a>;

    fn to_wire(&self) -> Self::Form;
    fn from_wire(form: Self::Form) -> Self;
}

/// Each line is `Type as Form = |value| form, |form| value`.
macro_rules! conversions {
    ($($type:ty as $form:ty = $to:expr, $from:expr;)*) => {$(
        impl Wire for $type {
            type Form = $form;

            fn to_wire(&self) -> $form {
                let convert: fn(&Self) -> $form = $to;
                convert(self)
            }

            fn from_wire(form: $form) -> Self {
                let convert: fn($form) -> Self = $from;
                convert(form)
            }
        }
    )*};
}

/// Declares the wire type of a structure. What follows `..` gives the fields that are not written,
/// and what follows `=>` works them out.
macro_rules! structures {
    ($($type:ident as $form:ident { $($field:ident: $wire:ty,)* $(..$rest:expr)? } $(=> $complete:expr;)?)*) => {$(
        #[derive(Serialize, Deserialize)]
        pub struct $form {
            $($field: $wire,)*
        }

        conversions! {
            $type as $form =
                |value| $form { $($field: value.$field.to_wire(),)* },
                |form| $($complete)?($type { $($field: Wire::from_wire(form.$field),)* $(..$rest)? });
        }
    )*};
}

structures! {
    RunInfo as RunInfoForm {
        counters: Vec<CounterForm>,
        call_graph: CallGraphForm,
        time: u64,
        wall_offset: i64,
        boot_id: String,
        hostname: BString,
        kernel_release: BString,
        arch: String,
        perfns_version: String,
        has_tracker: bool,
        sees_every_task: bool,
        store: BString,
        ..RunInfo::default()
    }
    SourceFrame as SourceFrameForm {
        function: Option<BString>,
        line: Option<BString>,
    }
    Counter as CounterForm {
        name: String,
        kind: u32,
        config: u64,
        rate: RateForm,
        counts_user: bool,
        counts_kernel: bool,
        precision: u8,
        ..Counter::dummy()
    } => |event: Counter| event.clone().named(event.name);
    Losses as LossesForm { side_band: u64, tracker_ring: u64, tracker_map: u64, ..Losses::default() }
    Ids as IdsForm { pid: i32, tid: i32, }
    Identity as IdentityForm { start_time: u64, exec_count: u64, ..Identity::default() }
    NsInfo as NsInfoForm {
        ns_pid: u32,
        ns_tid: u32,
        namespaces: NamespacesForm,
        mount_ns_id: u64,
        root: Option<BString>,
        cgroup: u64,
        legacy_cgroup: u64,
        ..NsInfo::default()
    }
    Namespaces as NamespacesForm {
        mnt: u32,
        pid: u32,
        net: u32,
        user: u32,
        uts: u32,
        ipc: u32,
        cgroup: u32,
        time: u32,
        pid_for_children: u32,
        time_for_children: u32,
    }
    Stored as StoredForm { content: [u8; 32], debug_file: Option<[u8; 32]>, }
    Description as DescriptionForm {
        build_id: Option<(u8, [u8; 20])>,
        build_id_hex: String,
        segments: Vec<CodeSegmentForm>,
        entry: Option<u64>,
        is_stripped: bool,
        ..Description::default()
    }
    CodeSegment as CodeSegmentForm { offset: u64, address: u64, size: u64, }
    Symbol as SymbolForm { start: u64, end: u64, entry: u64, name: Option<BString>, }
    JitEntry as JitEntryForm {
        serial: u32,
        start: u64,
        size: u32,
        name: BString,
        not_before: u64,
        by: u64,
    }
    RuntimeFunction as RuntimeFunctionForm { language: BString, name: BString, file: BString, ..RuntimeFunction::default() }
    CgroupInfo as CgroupInfoForm { path: BString, container: Option<ContainerForm>, }
    Container as ContainerForm {
        id: BString,
        runtime: String,
        name: Option<BString>,
        image: Option<BString>,
        pod: Option<BString>,
        pod_namespace: Option<BString>,
        ..Container::default()
    }
    Usage as UsageForm {
        quota: Option<(u64, u64)>,
        periods: u64,
        throttled_periods: u64,
        throttled_us: u64,
        pressure_us: Option<u64>,
        ..Usage::default()
    }
}

#[derive(Serialize, Deserialize)]
pub enum CallGraphForm {
    None,
    FramePointers,
    /// With no size, `auto`. A reader from before that takes it for what it is closest to.
    Dwarf(u32),
}

#[derive(Serialize, Deserialize)]
pub enum RateForm {
    Frequency(u64),
    Period(u64),
}

#[derive(Serialize, Deserialize)]
pub enum OriginForm {
    Kernel,
    Stored(StoredForm),
}

/// A reason is its place in this list, which only grows.
const REASONS: [Reason; 29] = [
    Reason::Stripped,
    Reason::OutsideSymbols,
    Reason::Gone,
    Reason::Mismatch,
    Reason::Denied,
    Reason::NotElf,
    Reason::TooLarge,
    Reason::Unreadable,
    Reason::TimedOut,
    Reason::StoreFailed,
    Reason::NotRecorded,
    Reason::NoMapping,
    Reason::NoJitMap,
    Reason::NotInJitMap,
    Reason::JitAmbiguous,
    Reason::KernelHidden,
    Reason::Outsider,
    Reason::KernelProvided,
    Reason::Unverifiable,
    Reason::JitCutOff,
    Reason::Interrupted,
    Reason::Frameless,
    Reason::RuntimeUnknown,
    Reason::RuntimeUnread,
    Reason::JitSnapshot,
    Reason::SourceMapMissing,
    Reason::SourceMapDamaged,
    Reason::SourceMapMismatch,
    Reason::SourceMapTooLarge,
];

conversions! {
    SourceLine as BString = |line| line.text().to_wire(), |text| SourceLine::parse(&text);
    bool as bool = |value| *value, |form| form;
    u8 as u8 = |value| *value, |form| form;
    u32 as u32 = |value| *value, |form| form;
    u64 as u64 = |value| *value, |form| form;
    i64 as i64 = |value| *value, |form| form;
    (u64, u64) as (u64, u64) = |value| *value, |form| form;
    (u32, u32, u32) as (u32, u32, u32) = |value| *value, |form| form;
    String as String = String::clone, |form| form;
    Text as BString = |text| text.as_bytes().into(), |bytes| bytes.as_slice().into();
    BTreeMap<Text, Text> as Vec<(BString, BString)> =
        |map| map.iter().map(|(key, value)| (key.to_wire(), value.to_wire())).collect(),
        |form| form.into_iter().map(|(key, value)| (Text::from_wire(key), Text::from_wire(value))).collect();
    Pid as i32 = |pid| pid.0, Pid;
    NsPid as u32 = |pid| pid.0, NsPid;
    Address as u64 = |address| address.0, Address;
    FileOffset as u64 = |offset| offset.0, FileOffset;
    Range<FileOffset> as (u64, u64) =
        |range| (range.start.0, range.end.0),
        |(start, end)| FileOffset(start)..FileOffset(end);
    CgroupId as u64 = |id| id.0, CgroupId;
    FileId as u32 = |id| id.0, FileId;
    JitId as u32 = |id| id.0, JitId;
    ContentHash as [u8; 32] = |hash| hash.0, ContentHash;
    BuildId as (u8, [u8; 20]) = |id| (id.len, id.bytes), |(len, bytes)| BuildId { len, bytes };
    Reason as u32 =
        |reason| REASONS.iter().position(|known| known == reason).map_or(u32::MAX, |at| at as u32),
        |number| REASONS.get(number as usize).copied().unwrap_or(Reason::Unrecognised);
    CallGraph as CallGraphForm =
        |value| match *value {
            CallGraph::None => CallGraphForm::None,
            CallGraph::FramePointers => CallGraphForm::FramePointers,
            CallGraph::Dwarf { stack_bytes } => CallGraphForm::Dwarf(stack_bytes),
            CallGraph::Auto => CallGraphForm::Dwarf(0),
        },
        |form| match form {
            CallGraphForm::None => CallGraph::None,
            CallGraphForm::FramePointers => CallGraph::FramePointers,
            CallGraphForm::Dwarf(0) => CallGraph::Auto,
            CallGraphForm::Dwarf(stack_bytes) => CallGraph::Dwarf { stack_bytes },
        };
    Rate as RateForm =
        |value| match *value {
            Rate::Frequency(hertz) => RateForm::Frequency(hertz),
            Rate::Period(period) => RateForm::Period(period),
        },
        |form| match form {
            RateForm::Frequency(hertz) => Rate::Frequency(hertz),
            RateForm::Period(period) => Rate::Period(period),
        };
    Origin as OriginForm =
        |value| match value {
            Origin::Kernel => OriginForm::Kernel,
            Origin::Stored(stored) => OriginForm::Stored(stored.to_wire()),
        },
        |form| match form {
            OriginForm::Kernel => Origin::Kernel,
            OriginForm::Stored(stored) => Origin::Stored(Stored::from_wire(stored)),
        };
    Result<u32, Reason> as Result<u32, u32> =
        |value| value.map_err(|reason| reason.to_wire()),
        |form| form.map_err(Reason::from_wire);
}

impl<T: Wire> Wire for Option<T> {
    type Form = Option<T::Form>;

    fn to_wire(&self) -> Self::Form {
        self.as_ref().map(T::to_wire)
    }

    fn from_wire(form: Self::Form) -> Self {
        form.map(T::from_wire)
    }
}

impl<T: Wire> Wire for Vec<T> {
    type Form = Vec<T::Form>;

    fn to_wire(&self) -> Self::Form {
        self.iter().map(T::to_wire).collect()
    }

    fn from_wire(form: Self::Form) -> Self {
        form.into_iter().map(T::from_wire).collect()
    }
}

impl<T: Wire> Wire for Arc<T> {
    type Form = T::Form;

    fn to_wire(&self) -> Self::Form {
        T::to_wire(self)
    }

    fn from_wire(form: Self::Form) -> Self {
        Self::new(T::from_wire(form))
    }
}

/// Reads one value off the front of `bytes`.
pub fn take<T: Wire>(bytes: &mut &[u8]) -> postcard::Result<T> {
    let form;
    (form, *bytes) = postcard::take_from_bytes(bytes)?;
    Ok(T::from_wire(form))
}

/// The same for a field that was appended to a note, and that older recordings lack.
pub fn take_appended<T: Wire + Default>(bytes: &mut &[u8]) -> postcard::Result<T> {
    if bytes.is_empty() { Ok(T::default()) } else { take(bytes) }
}
