//! A profile as the body of an OTLP request, with a resource for each container.

mod dictionary;
mod proto;

use prost::Message;

use self::dictionary::Dictionary;
use crate::model::Container;
use crate::output::node::Node;
use crate::profile::{Entry, Functions, Homonyms, Key, Map, Profile, running_event};
use crate::sys::Text;

/// Back ends make a series of each attribute's values, so there are none of threads.
pub const KEYS: [Key; 4] = [Key::ProcessName, Key::Address, Key::Srcline, Key::Trace];
/// Where receivers listen for it.
pub const PATH: &str = "/v1development/profiles";

/// The same profile gives the same bytes, so a back end can tell a repeat by its ids.
pub fn request(
    profile: &Profile,
    functions: &Functions,
    node: &Node,
    pod_keys: &[String],
) -> Vec<u8> {
    let mut dictionary = Dictionary::default();
    let homonyms = Homonyms::in_profile(profile, functions);
    let locations: Vec<_> =
        profile.sites.iter().map(|site| dictionary.location(site, functions, &homonyms)).collect();
    let mut containers = Map::<Option<&Container>, Map<usize, Vec<Entry<'_>>>>::default();
    for entry in profile.entries() {
        let labels = &profile.labels[entry.labels];
        containers
            .entry(labels.container())
            .or_default()
            .entry(labels.event)
            .or_default()
            .push(entry);
    }
    let resources = containers.into_iter().map(|(container, events)| {
        let resource = resource(container, node, pod_keys);
        let profiles = events.into_iter().map(|(event, entries)| {
            let mut one = of_event(profile, event, &entries, &locations, &mut dictionary);
            let content = [resource.encode_to_vec(), one.encode_to_vec()].concat();
            one.id = blake3::hash(&content).as_bytes()[..16].into();
            one
        });
        let scope =
            proto::Scope { name: "perfns".into(), version: env!("CARGO_PKG_VERSION").into() };
        let scopes =
            vec![proto::ScopeProfiles { scope: Some(scope), profiles: profiles.collect() }];
        proto::ResourceProfiles { resource: Some(resource), scopes }
    });
    proto::Request { resources: resources.collect(), dictionary: Some(dictionary.finish()) }
        .encode_to_vec()
}

/// Why a receiver that answered with success has dropped some of the profiles.
pub fn rejection(response: &[u8]) -> Option<String> {
    let proto::PartialSuccess { rejected_profiles, message } =
        proto::Response::decode(response).ok()?.partial_success?;
    (rejected_profiles > 0)
        .then(|| format!("{rejected_profiles} of its profiles: {}", Text::from(message)))
}

fn of_event(
    profile: &Profile,
    event: usize,
    entries: &[Entry<'_>],
    locations: &[i32],
    dictionary: &mut Dictionary,
) -> proto::Profile {
    let summary = &profile.summary;
    let (counter, is_cpu) =
        (&summary.events[event].counter, running_event(&summary.events) == Some(event));
    let unit = if counter.measure.is_amount() { counter.measure.unit() } else { "count" };
    // Pyroscope knows time on the CPU and off it by exactly these.
    let (sample_type, period_type, period) = if is_cpu {
        (
            dictionary.value_type("samples", "count"),
            dictionary.value_type("cpu", "nanoseconds"),
            counter.interval() as i64,
        )
    } else if counter.is_off_cpu() {
        let own = dictionary.value_type("off_cpu", "nanoseconds");
        (own.clone(), own, 0)
    } else {
        let own = dictionary.value_type(&counter.plain_name(), unit);
        (own.clone(), own, 1)
    };
    let sample = |entry: &Entry<'_>| {
        let labels = &profile.labels[entry.labels];
        let attributes = [
            ("process.executable.name", Key::ProcessName),
            ("perfns.wait.reason", Key::Wait),
            ("perfns.wait.for", Key::WaitsFor),
        ];
        let attributes =
            attributes.into_iter().filter_map(|(name, key)| Some((name.into(), labels.text(key)?)));
        let pairs = labels
            .of_program
            .iter()
            .flat_map(|it| &it.pairs)
            .map(|(key, value)| (key.to_string(), value.to_string()));
        let value = if is_cpu { entry.weight.samples.into() } else { entry.weight.period };
        proto::Sample {
            stack: dictionary
                .stack(entry.stack.iter().map(|&site| locations[site as usize]).collect()),
            attributes: attributes
                .chain(pairs)
                .map(|(name, text)| dictionary.attribute(&name, text))
                .collect(),
            link: labels
                .of_program
                .as_ref()
                .and_then(|it| it.trace)
                .map_or(0, |it| dictionary.link(it)),
            values: vec![value.try_into().unwrap_or(i64::MAX)],
        }
    };
    proto::Profile {
        sample_type: Some(sample_type),
        samples: entries.iter().map(sample).collect(),
        time: summary.cover.span().map_or(0, |span| span.start as u64),
        duration: summary.cover.elapsed(),
        period_type: Some(period_type),
        period,
        id: Vec::new(),
    }
}

fn resource(container: Option<&Container>, node: &Node, pod_keys: &[String]) -> proto::Resource {
    let mut all = vec![
        ("service.name", Some(container.map_or("host".into(), Container::service_name))),
        ("host.name", Some(node.host_name.clone())),
        ("k8s.node.name", node.kubernetes_name.clone()),
    ];
    if let Some(container) = container.filter(|container| !container.is_systemd_service()).cloned()
    {
        let (image, tag) = container.image_and_tag().unzip();
        all.extend([
            ("k8s.workload.name", container.workload()),
            ("container.image.tag", tag.flatten().map(Text::from)),
            ("container.id", Some(container.id)),
            ("container.runtime.name", Some(container.runtime.into())),
            ("container.image.name", image.map(Text::from)),
            ("k8s.container.name", container.name.clone().filter(|_| container.pod.is_some())),
            ("container.name", container.name),
            ("k8s.pod.name", container.pod),
            ("k8s.namespace.name", container.pod_namespace),
        ]);
    }
    let known = all.into_iter().filter_map(|(key, text)| Some((key.into(), text?)));
    let of_pod = container.into_iter().flat_map(|it| it.pod_labels_among(pod_keys));
    let of_pod = of_pod.map(|(key, value)| (format!("k8s.pod.label.{key}"), value.clone()));
    let attribute = |(key, text): (String, Text)| proto::KeyValue {
        key,
        value: Some(proto::AnyValue { text: Some(text.to_string()) }),
    };
    proto::Resource { attributes: known.chain(of_pod).map(attribute).collect() }
}
