//! A dump as one JSON document.

use serde_json::{Value, json};

use super::{Dump, Group, Member, Process};
use crate::output::frame_json::FrameJson;
use crate::output::labels_json::LabelsJson;
use crate::sys::Text;

impl Dump<'_> {
    pub fn json(&self) -> Value {
        let processes = self.processes.iter().map(|process| self.process(process));
        json!({ "processes": Vec::from_iter(processes), "unread_tasks": self.unread_tasks })
    }

    fn process(&self, Process { pid, ns_pid, name, cgroup, groups }: &Process) -> Value {
        let container = cgroup.as_ref().and_then(|cgroup| cgroup.container.as_ref());
        json!({
            "pid": pid,
            "ns_pid": ns_pid,
            "comm": name.for_json(),
            "container": container.map(|container| container.id.for_json()),
            "container_name": container.and_then(|it| it.name.as_ref()).map(Text::for_json),
            "pod": container.and_then(|it| it.pod.as_ref()).map(Text::for_json),
            "stacks": Vec::from_iter(groups.iter().map(|group| self.group(group))),
        })
    }

    fn group(&self, Group { stack, count, threads, longest_wait }: &Group) -> Value {
        let member = |Member { tid, ns_tid, name, waited }: &Member| json!({ "tid": tid, "ns_tid": ns_tid, "name": name.for_json(), "waited_ns": waited });
        let frames = stack.frames.iter().map(|frame| FrameJson::new(frame, self.functions));
        let mut fields = json!({
            "kind": if stack.is_of_tasks { "task" } else { "thread" },
            "count": count,
            "threads": Vec::from_iter(threads.iter().map(member)),
            "wait": stack.wait.map(|reason| reason.name()),
            "waits_for": stack.waits_for.map(|kind| kind.name()),
            "task_reason": stack.task_reason.as_ref().map(Text::for_json),
            "idle": stack.is_idle,
            "waited_ns": longest_wait,
            "complete": stack.is_complete,
            "frames": Vec::from_iter(frames),
        });
        if let Value::Object(labels) = json!(stack.labels.as_deref().map(LabelsJson::new)) {
            labels.into_iter().for_each(|(key, value)| fields[key] = value);
        }
        fields
    }
}
