//! Adds a profile up into one row for each value of the sort keys.

use std::cmp::Reverse;

use serde::Serialize;

use super::call_graph::{self, Chain, Node, Order};
use super::releasers::{Releaser, Releasers};
use super::{Options, pools};
use crate::profile::{
    CodeKind, FunctionId, Functions, Homonyms, Key, Labels, Map, Profile, Set, Site, Weight, names,
    percent,
};

/// A smaller branch would be shown as 0.00%.
const LEAST_WAIT_PERCENT: f64 = 0.005;

#[derive(Serialize)]
pub struct Row {
    /// One value for each sort key, in their order.
    #[serde(flatten, serialize_with = "serialize_cells")]
    pub cells: Vec<(Key, Option<String>)>,
    pub kind: Option<CodeKind>,
    pub self_percent: f64,
    #[serde(flatten)]
    pub own: Weight,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub children_percent: Option<f64>,
    /// It has the waits of threads or tasks that seem to have nothing to do.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub idle: bool,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub released_by: Vec<Releaser>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub call_graph: Vec<Node>,
}

fn serialize_cells<S: serde::Serializer>(
    cells: &[(Key, Option<String>)],
    out: S,
) -> Result<S::Ok, S::Error> {
    use clap::ValueEnum;
    out.collect_map(cells.iter().filter_map(|(key, value)| match key {
        Key::Label(name) => Some((format!("label:{name}"), value)),
        _ => Some((key.to_possible_value()?.get_name().to_owned(), value)),
    }))
}

/// The part of a row's values that labels give, or the part that a site gives.
#[derive(PartialEq, Eq, Hash)]
struct Part {
    cells: Vec<Option<String>>,
    /// These tell apart namespaces, and functions, that are shown alike.
    mount_ns: Option<(u64, u32)>,
    function: Option<(CodeKind, Identity)>,
    is_idle: bool,
}

#[derive(PartialEq, Eq, Hash)]
enum Identity {
    InFile { file: String, entry: u64 },
    OfRuntime(FunctionId),
}

impl Part {
    fn of_labels(labels: &Labels, keys: &[Key]) -> Self {
        Self {
            cells: keys.iter().map(|&key| labels.text(key)).collect(),
            mount_ns: labels.mount_ns,
            function: None,
            is_idle: false,
        }
    }

    fn of_site(site: &Site, functions: &Functions, homonyms: &Homonyms, keys: &[Key]) -> Self {
        let function = &functions[site.function];
        let file = names::file(&function.module);
        let cell = |key: &Key| match (key, &site.line) {
            (Key::Dso, _) => Some(file.clone()),
            (Key::Symbol, _) => Some(homonyms.name(function)),
            (Key::Srcline, Some(line)) => Some(line.text().to_string()),
            (Key::Srcline, None) => Some(format!("{file}[{:x}]", site.offset?.0)),
            _ => None,
        };
        let cells = keys.iter().map(cell).collect();
        Self {
            cells,
            mount_ns: None,
            is_idle: false,
            function: keys.contains(&Key::Symbol).then_some((
                function.module.kind,
                match function.source {
                    Some(_) => Identity::OfRuntime(site.function),
                    None => Identity::InFile { file, entry: function.entry.0 },
                },
            )),
        }
    }
}

/// The distinct parts, and which of them each item is.
fn group(items: impl Iterator<Item = Part>) -> (Set<Part>, Vec<u32>) {
    let mut parts = Set::default();
    let indices = items.map(|part| parts.insert_full(part).0 as u32).collect();
    (parts, indices)
}

#[derive(Default)]
struct Sum<'a> {
    own: Weight,
    with_children: Weight,
    /// A recursive function counts once in a stack.
    last_entry: Option<usize>,
    chains: Vec<Chain<'a>>,
    releasers: Releasers,
}

/// The heaviest first, but by default idle waits come after all others.
pub fn build(
    profile: &Profile,
    functions: &Functions,
    event: usize,
    total: u128,
    keys: &[Key],
    options: &Options,
) -> Vec<Row> {
    let graph = &options.call_graph;
    let is_amount = profile.summary.measure(event).is_amount();
    let has_stacks = profile.summary.events[event].has_call_chains;
    let has_children = has_stacks && options.children.unwrap_or(!is_amount);
    let default_order = if has_children { Order::Caller } else { Order::Callee };
    let order = (has_stacks && !graph.is_hidden).then(|| graph.order.unwrap_or(default_order));
    let sets_idle_apart = options.keys.is_empty() && !options.ranks_idle_waits;
    let part = |labels: &Labels| Part {
        is_idle: labels.is_idle_wait && sets_idle_apart,
        ..Part::of_labels(labels, keys)
    };
    let (label_parts, part_of_labels) = if is_amount && options.keys.is_empty() {
        group(pools::with_shared_names(profile.labels.iter()).iter().map(part))
    } else {
        group(profile.labels.iter().map(part))
    };
    let in_trees = Homonyms::in_profile(profile, functions);
    let in_rows = match keys.contains(&Key::Dso) {
        true => &Homonyms::beside_files(Homonyms::sources(profile, functions)),
        false => &in_trees,
    };
    let (site_parts, part_of_site) =
        group(profile.sites.iter().map(|site| Part::of_site(site, functions, in_rows, keys)));

    let mut sums = Map::<(u32, u32), Sum<'_>>::default();
    for (index, entry) in profile.entries_of(event).enumerate() {
        let counted = if has_children { entry.stack.len() } else { 1 };
        for (depth, &site) in entry.stack.iter().enumerate().take(counted) {
            let sum = sums
                .entry((part_of_labels[entry.labels], part_of_site[site as usize]))
                .or_default();
            if sum.last_entry.replace(index) == Some(index) {
                continue;
            }
            sum.with_children += entry.weight;
            if depth == 0 {
                sum.own += entry.weight;
                sum.releasers.add(profile, &entry);
            }
            // As in perf, a row shows how its own samples were reached, and what it called.
            let sites = match order {
                Some(Order::Caller) if depth > 0 => &entry.stack[..=depth],
                Some(_) => &entry.stack[depth..],
                None => continue,
            };
            sum.chains.push(Chain { sites, period: entry.weight.period });
        }
    }
    sums.retain(|_, sum| percent(sum.with_children.period, total) >= options.percent_limit);
    // Of two functions that weigh the same, the caller has less of its own, or was added later.
    sums.reverse();
    sums.sort_by_key(|&(labels, _), sum| {
        (label_parts[labels as usize].is_idle, Reverse(sum.with_children.period), sum.own.period)
    });

    let row = |((labels, site), mut sum): ((u32, u32), Sum<'_>)| {
        let (labels, site) = (&label_parts[labels as usize], &site_parts[site as usize]);
        let values = labels
            .cells
            .iter()
            .zip(&site.cells)
            .map(|(label, site)| label.clone().or_else(|| site.clone()));
        // Beside idle threads, the wait that matters can be any small part of all.
        let usual = match is_amount {
            true => (percent(sum.with_children.period, total) / 100.0).max(LEAST_WAIT_PERCENT),
            false => call_graph::DEFAULT_THRESHOLD,
        };
        let threshold = graph.threshold.unwrap_or(usual.max(options.percent_limit));
        let tree = order.map(|order| call_graph::Builder {
            profile,
            functions,
            homonyms: &in_trees,
            order,
            total,
            threshold,
        });
        Row {
            cells: keys.iter().copied().zip(values).collect(),
            kind: site.function.as_ref().map(|(kind, ..)| *kind),
            self_percent: percent(sum.own.period, total),
            own: sum.own,
            children_percent: has_children.then(|| percent(sum.with_children.period, total)),
            idle: labels.is_idle,
            released_by: sum.releasers.ranked(functions, &in_trees),
            call_graph: tree.map(|tree| tree.build(&mut sum.chains)).unwrap_or_default(),
        }
    };
    sums.into_iter().map(row).collect()
}
