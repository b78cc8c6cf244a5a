//! The parameters of requests for samples.

use std::path::Path;

use serde::Deserialize;

use crate::containers::relative_path;
use crate::output::pprof;
use crate::profile::{Filter, Key};

/// Each route refuses those that it has no use for.
#[derive(Clone, Default, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Query {
    pub seconds: Option<u64>,
    pub since: Option<String>,
    pub until: Option<String>,
    pub step: Option<String>,
    /// The times at which a page must be able to divide its stacks.
    pub cuts: Option<String>,
    pub container: Option<String>,
    pod: Option<String>,
    cgroup: Option<String>,
    /// Keep an interpreter's own functions.
    #[serde(default)]
    pub native: bool,
    /// Label samples with their process's and thread's id, and their thread's name.
    pub threads: Option<bool>,
}

impl Query {
    /// For all times.
    pub fn filter(&self) -> Filter {
        let split = |list: &Option<String>| {
            list.iter().flat_map(|list| list.split(',')).map(String::from).collect()
        };
        Filter {
            containers: self
                .container
                .iter()
                .flat_map(|list| list.split(','))
                .map(Into::into)
                .collect(),
            pods: split(&self.pod),
            cgroups: self.cgroup.iter().map(|path| relative_path(Path::new(path))).collect(),
            ..Filter::default()
        }
    }

    pub fn pprof_keys(&self) -> &'static [Key] {
        if self.threads == Some(false) { &pprof::KEYS_WITHOUT_THREADS } else { &pprof::KEYS }
    }
}
