//! How much of each container's time on the CPU goes to collecting garbage.

use crate::model::Container;
use crate::profile::pattern::{Patterns, plain_name};
use crate::profile::{CodeKind, Functions, Map, Profile, Site, percent};
use crate::runtimes::{Role, RuntimeId};

/// As percentages, for those that have any. It takes whole stacks.
pub fn collector_shares<'a>(
    profile: &'a Profile,
    functions: &Functions,
    event: usize,
) -> Map<Option<&'a Container>, f64> {
    let patterns = RuntimeId::all().flat_map(|runtime| runtime.collector_functions()).copied();
    let patterns = Patterns::new(&Vec::from_iter(patterns));
    let is_collector = |site: &Site| {
        let function = &functions[site.function];
        function.role == Some(Role::Collector)
            || (function.module.kind == CodeKind::User
                && patterns.match_any(&plain_name(function), function))
    };
    let of_collectors = Vec::from_iter(profile.sites.iter().map(is_collector));
    let mut by_labels = Map::<usize, u128>::default();
    for entry in profile.entries_of(event) {
        if entry.stack.iter().any(|&site| of_collectors.get(site as usize) == Some(&true)) {
            *by_labels.entry(entry.labels).or_default() += entry.weight.period;
        }
    }
    let (mut shares, all) = (Map::default(), profile.by_container(event));
    for (labels, period) in by_labels {
        let container = profile.labels[labels].container();
        *shares.entry(container).or_default() += percent(period, all[&container].period);
    }
    shares
}
