//! The fields that `script -F` chooses from.

use anyhow::{Result, bail};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Field {
    Comm,
    Pid,
    Tid,
    Cpu,
    Time,
    Period,
    Event,
    Ip,
    Sym,
    SymOff,
    Dso,
    DsoOff,
    SrcLine,
    NsPid,
    Cgroup,
    Container,
    Wait,
    WaitsFor,
    Thread,
}

const NAMES: [(&str, Field); 19] = [
    ("comm", Field::Comm),
    ("pid", Field::Pid),
    ("tid", Field::Tid),
    ("cpu", Field::Cpu),
    ("time", Field::Time),
    ("period", Field::Period),
    ("event", Field::Event),
    ("ip", Field::Ip),
    ("sym", Field::Sym),
    ("symoff", Field::SymOff),
    ("dso", Field::Dso),
    ("dsoff", Field::DsoOff),
    ("srcline", Field::SrcLine),
    ("ns_pid", Field::NsPid),
    ("cgroup", Field::Cgroup),
    ("container", Field::Container),
    ("wait", Field::Wait),
    ("waits_for", Field::WaitsFor),
    ("thread", Field::Thread),
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Fields(u32);

impl Default for Fields {
    fn default() -> Self {
        use Field::{Comm, Cpu, Dso, Event, Ip, Period, Sym, SymOff, Tid, Time};
        Self(
            [Comm, Tid, Cpu, Time, Period, Event, Ip, Sym, SymOff, Dso]
                .iter()
                .map(|&field| 1 << field as u32)
                .sum(),
        )
    }
}

impl Fields {
    /// Reads lists such as `comm,pid`, or `+srcline,-period`, which change the default.
    pub fn parse(lists: &[String]) -> Result<Self> {
        let mut fields = Self::default();
        for list in lists {
            // perf lets a list be for one kind of event.
            let list = list.strip_prefix("hw:").or(list.strip_prefix("sw:")).unwrap_or(list);
            if !list.starts_with(['+', '-']) {
                fields = Self(0);
            }
            for word in list.split(',').map(str::trim).filter(|word| !word.is_empty()) {
                let Some((_, field)) =
                    NAMES.iter().find(|(name, _)| *name == word.trim_start_matches(['+', '-']))
                else {
                    bail!(
                        "unknown field '{word}': choose from {}",
                        NAMES.map(|(name, _)| name).join(", ")
                    );
                };
                let bit = 1 << *field as u32;
                fields.0 = if word.starts_with('-') { fields.0 & !bit } else { fields.0 | bit };
            }
        }
        Ok(fields)
    }

    pub fn has(self, field: Field) -> bool {
        self.0 & 1 << field as u32 != 0
    }
}
