//! What the machine is called. In a pod, the agent's own host name is the pod's.

use std::os::fd::AsFd;

use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};

use crate::output::node::Node;
use crate::sys::Text;
use crate::sys::procfs::Process;

/// The DaemonSet sets it. Only Kubernetes knows that name, which need not be the host's.
const NODE_NAME: &str = "NODE_NAME";

pub fn find() -> Node {
    let kubernetes_name = std::env::var(NODE_NAME).ok().filter(|name| !name.is_empty());
    let kubernetes_name = kubernetes_name.map(Text::from);
    let host_name = kubernetes_name.clone().or_else(first_process_host_name);
    Node { host_name: host_name.unwrap_or_else(host_name_of_this_thread), kubernetes_name }
}

/// No file shows another UTS namespace's name, so a thread enters it, and then ends.
fn first_process_host_name() -> Option<Text> {
    let namespace = Process::other_uts_namespace_of_first()?;
    let ask = move || {
        let kind = Some(LinkNameSpaceType::HostNameAndNISDomainName);
        move_into_link_name_space(namespace.as_fd(), kind).ok().map(|()| host_name_of_this_thread())
    };
    std::thread::Builder::new().spawn(ask).ok()?.join().ok()?
}

fn host_name_of_this_thread() -> Text {
    rustix::system::uname().nodename().to_bytes().into()
}
