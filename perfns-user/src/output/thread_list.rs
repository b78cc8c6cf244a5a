//! What `ps` prints: threads, grouped by where their processes are.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::io::{self, Write};

use serde::Serialize;

use super::changes::thread_json;
use super::differences::{differences, plain};
use super::thread_json::{ThreadJson, write_line};
use crate::capture::Runtimes;
use crate::model::ThreadState;
use crate::profile::Metadata;

#[derive(Serialize)]
struct ListedJson<'a> {
    #[serde(flatten)]
    thread: ThreadJson<'a>,
    differs_from_leader: bool,
    language_runtime: Option<&'a str>,
    frames_are_read: Option<bool>,
    pod_labels: BTreeMap<Cow<'a, str>, Cow<'a, str>>,
}

/// Each process's threads. The first is its leader, unless that has exited.
fn processes(threads: &mut [ThreadState]) -> impl Iterator<Item = &[ThreadState]> {
    threads.sort_by_key(|thread| (thread.ids.pid, !thread.ids.is_leader(), thread.ids.tid));
    threads.chunk_by(|a, b| a.ids.pid == b.ids.pid)
}

pub fn write_json(
    out: &mut impl Write,
    threads: &mut [ThreadState],
    runtimes: &Runtimes,
    metadata: &dyn Metadata,
) -> io::Result<()> {
    for process in processes(threads) {
        for thread in process {
            let differs_from_leader = !differences(&process[0], thread, metadata).is_empty();
            let runtime = runtimes.get(&thread.ids.pid);
            let json = thread_json(thread, metadata);
            let pod_labels = json
                .pod_labels
                .into_iter()
                .flatten()
                .map(|(key, value)| (key.for_json(), value.for_json()))
                .collect();
            write_line(
                out,
                &ListedJson {
                    pod_labels,
                    thread: json,
                    differs_from_leader,
                    language_runtime: runtime.map(|found| &*found.title),
                    frames_are_read: runtime.map(|found| found.is_read),
                },
            )?;
        }
    }
    Ok(())
}

pub fn write_text(
    out: &mut impl Write,
    threads: &mut [ThreadState],
    runtimes: &Runtimes,
    metadata: &dyn Metadata,
) -> io::Result<()> {
    let mut groups: BTreeMap<_, Vec<_>> = BTreeMap::new();
    processes(threads).for_each(|process| {
        groups.entry(heading(&process[0], metadata)).or_default().push(process)
    });
    for (index, ((_, heading), processes)) in groups.iter().enumerate() {
        let gap = if index == 0 { "" } else { "\n" };
        writeln!(
            out,
            "{gap}{heading}\n  {:>8} {:>8} {:>8} {:>8}   COMM",
            "PID", "TID", "NS_PID", "NS_TID"
        )?;
        for (leader, thread) in
            processes.iter().flat_map(|process| process.iter().map(|thread| (&process[0], thread)))
        {
            let own = differences(leader, thread, metadata);
            let (ids, nsinfo, mark) =
                (thread.ids, &thread.nsinfo, if own.is_empty() { ' ' } else { '*' });
            write!(
                out,
                "  {:>8} {:>8} {:>8} {:>8} {mark} {}",
                ids.pid, ids.tid, nsinfo.ns_pid, nsinfo.ns_tid, thread.comm
            )?;
            if let Some(runtime) = runtimes.get(&ids.pid).filter(|_| thread.ids == leader.ids) {
                write!(
                    out,
                    "  [{}{}]",
                    runtime.title,
                    if runtime.is_read { "" } else { ", not read" }
                )?;
            }
            if !own.is_empty() {
                let own: Vec<_> = own
                    .iter()
                    .map(|field| format!("{} {}", field.name, plain(&field.new)))
                    .collect();
                write!(out, "  (differs from its leader: {})", own.join(", "))?;
            }
            writeln!(out)?;
        }
    }
    Ok(())
}

/// Whether it is a container, so that the host comes first, and the lines that describe it.
fn heading(thread: &ThreadState, metadata: &dyn Metadata) -> (bool, String) {
    let cgroup = metadata.cgroup_of(&thread.nsinfo);
    let container = cgroup.and_then(|cgroup| cgroup.container.as_ref());
    let title = container.map_or_else(
        || "no container".into(),
        |container| {
            let details = [
                ("image", &container.image),
                ("pod", &container.pod),
                ("namespace", &container.pod_namespace),
            ];
            let details: String = details
                .iter()
                .filter_map(|(name, value)| Some(format!(", {name} {}", value.as_ref()?)))
                .collect();
            format!("container {} ({}{details})", container.label(), container.runtime)
        },
    );
    let namespaces: Vec<_> = thread
        .nsinfo
        .namespaces
        .named()
        .take(8)
        .map(|(name, inode)| format!("{name} {inode}"))
        .collect();
    let [cgroup, root] = [cgroup.map(|cgroup| &cgroup.path), thread.nsinfo.root.as_ref()]
        .map(|path| path.map_or_else(|| "-".into(), ToString::to_string));
    (
        container.is_some(),
        format!(
            "{title}\n  cgroup {cgroup}  root {root}\n  {}\n  {}",
            namespaces[..4].join("  "),
            namespaces[4..].join("  ")
        ),
    )
}
