//! Tells which container a cgroup is, from its path and from the runtimes' files.

mod bolt;
mod client;
mod client_containers;
mod engine_folders;
mod engine_root;
mod hierarchy;
mod layout;
mod memory;
mod memory_readings;
mod names;
mod pod_labels;
mod registry;
mod runtime_files;
mod runtime_inits;
mod selector;
mod usage;

pub use self::client::{Client, is_client};
pub use self::client_containers::ClientContainers;
pub use self::hierarchy::{Hierarchies, open_cgroup, perf_is_on_v1, relative_path};
pub use self::layout::describe_cgroup;
pub use self::names::Names;
pub use self::registry::Cgroups;
pub use self::runtime_files::is_sandbox;
pub use self::runtime_inits::may_run_itself_again;
pub use self::selector::{CgroupChange, Selector};
