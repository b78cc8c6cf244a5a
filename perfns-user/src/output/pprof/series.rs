//! A profile as the series of a profile store: one small pprof profile for each set of labels.

use std::cmp::Reverse;

use anyhow::Result;

use super::Reader;
use crate::model::Container;
use crate::output::node::Node;
use crate::profile::{Entry, Functions, Key, Labels, Map, Profile, Set, names};
use crate::sys::Text;

/// A wait's stack ends at the program's own function, and its labels say what it waited for.
pub const KEYS: [Key; 3] = [Key::Address, Key::Srcline, Key::Waiter];
/// A storm of short containers must not flood a store with series. The others keep only the
/// labels that they share with their like.
const MAX_CONTAINERS: usize = 256;
const MAX_LABEL_CHARS: usize = 128;
/// Of one chosen label, in one request. The rarer ones are joined.
const MAX_VALUES: usize = 64;
const OTHERS: &str = "[other]";

pub type SeriesLabels = Vec<(String, String)>;

pub struct Series {
    /// The first is `__name__`, which says which event it is of.
    pub labels: SeriesLabels,
    /// The type and the unit of its values, which are those of its period too.
    pub value_type: [String; 2],
    /// Gzipped.
    pub pprof: Vec<u8>,
}

/// Of a pod's labels, those with `pod_keys` are given.
pub fn of(
    profile: &Profile,
    functions: &Functions,
    node: &Node,
    pod_keys: &[String],
) -> Result<Vec<Series>> {
    let mut containers = Map::<Option<&Container>, u64>::default();
    for entry in profile.entries() {
        *containers.entry(profile.labels[entry.labels].container()).or_default() +=
            entry.weight.samples;
    }
    containers.sort_by_cached_key(|_, &samples| Reverse(samples));
    let values = usual_values(profile, pod_keys);
    let mut distinct = Set::default();
    let series_of = |labels: &Labels| {
        let is_listed = containers.get_index_of(&labels.container()) < Some(MAX_CONTAINERS);
        let mut all = labels_of(profile, labels, node, is_listed);
        add_chosen(&mut all, chosen(labels, pod_keys), &values);
        distinct.insert_full((labels.event, all)).0
    };
    let series_of = Vec::from_iter(profile.labels.iter().map(series_of));
    let mut entries: Vec<Vec<Entry<'_>>> = vec![Vec::new(); distinct.len()];
    profile.entries().for_each(|entry| entries[series_of[entry.labels]].push(entry));
    let write = |((event, labels), entries): ((usize, SeriesLabels), Vec<Entry<'_>>)| {
        // Pyroscope would make further series of any labels within the profile.
        let (part, mut pprof) = (profile.part(event, &entries, |_| Labels::default()), Vec::new());
        super::write(&part, part.sites.iter(), functions, Reader::Store, &mut pprof)?;
        let counter = &profile.summary.events[event].counter;
        let value_type =
            [super::type_name(counter, counter.is_clock()), counter.measure.unit().into()];
        Ok(Series { labels, value_type, pprof })
    };
    distinct.into_iter().zip(entries).map(write).collect()
}

/// The labels that the operator has listed. The program's come first, and hide its pod's.
fn chosen<'a>(
    labels: &'a Labels,
    pod_keys: &'a [String],
) -> impl Iterator<Item = (&'a Text, &'a Text)> {
    let of_pod = labels.container().into_iter().flat_map(|it| it.pod_labels_among(pod_keys));
    labels.of_program.iter().flat_map(|it| &it.pairs).chain(of_pod)
}

/// For each of their keys, the most frequent first.
fn usual_values<'a>(
    profile: &'a Profile,
    pod_keys: &'a [String],
) -> Map<&'a Text, Map<&'a Text, u64>> {
    let mut all = Map::<_, Map<_, u64>>::default();
    for entry in profile.entries() {
        for (key, value) in chosen(&profile.labels[entry.labels], pod_keys) {
            *all.entry(key).or_default().entry(value).or_default() += entry.weight.samples;
        }
    }
    all.values_mut().for_each(|values| values.sort_by_cached_key(|_, &samples| Reverse(samples)));
    all
}

/// They follow the others, under names that both stores take.
fn add_chosen<'a>(
    all: &mut SeriesLabels,
    chosen: impl Iterator<Item = (&'a Text, &'a Text)>,
    usual: &Map<&Text, Map<&Text, u64>>,
) {
    for (key, value) in chosen {
        let name =
            format!("label_{}", key.inert().replace(|it: char| !it.is_ascii_alphanumeric(), "_"));
        let is_usual = usual[key].get_index_of(value) < Some(MAX_VALUES);
        if !value.as_bytes().is_empty() && !all.iter().any(|(known, _)| *known == name) {
            all.push((name, if is_usual { value.to_string() } else { OTHERS.into() }));
        }
    }
}

fn labels_of(profile: &Profile, labels: &Labels, node: &Node, is_listed: bool) -> SeriesLabels {
    let (counter, container) = (&profile.summary.events[labels.event].counter, labels.container());
    let field =
        |get: fn(&Container) -> Option<Text>| container.and_then(get).map(|text| text.to_string());
    let is_told_apart =
        is_listed || container.is_none_or(|it| it.pod.is_some() && it.name.is_some());
    let name = |get: fn(&Container) -> Text, of_host: &str| match container {
        Some(container) if is_told_apart => get(container).to_string(),
        Some(_) => OTHERS.into(),
        None => of_host.into(),
    };
    let (image, tag) = container.and_then(Container::image_and_tag).unzip();
    let all = [
        // Both stores know time on the CPU by this name.
        (
            "__name__",
            Some(if counter.is_clock() { "process_cpu".into() } else { counter.plain_name() }),
        ),
        ("container", Some(name(Container::label, names::HOST))),
        ("container_id", field(|it| Some(it.short_id())).filter(|_| is_listed)),
        ("image", image),
        ("image_tag", tag.flatten()),
        ("namespace", field(|it| it.pod_namespace.clone())),
        ("node", Some(node.host_name.to_string())),
        ("pod", field(|it| it.pod.clone()).filter(|_| is_listed)),
        ("service_name", Some(name(Container::service_name, "host"))),
        ("wait", labels.text(Key::Wait)),
        ("waits_for", labels.text(Key::WaitsFor)),
        ("workload", field(Container::workload)),
    ];
    let bounded = |(name, value): (&str, Option<String>)| {
        Some((name.into(), value?.chars().take(MAX_LABEL_CHARS).collect()))
    };
    all.into_iter().filter_map(bounded).collect()
}
