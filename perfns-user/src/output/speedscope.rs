//! A profile in speedscope's own format, with one for each container in it.

use std::io::{self, Write};

use anyhow::Result;
use serde::Serialize;

use super::events::Shown;
use crate::profile::{Functions, Homonyms, Key, Map, Profile, Set, names};

pub const KEYS: [Key; 1] = [Key::ProcessName];

#[derive(Serialize)]
struct Document {
    #[serde(rename = "$schema")]
    schema: &'static str,
    exporter: &'static str,
    shared: Shared,
    profiles: Vec<Sampled>,
}

#[derive(Serialize)]
struct Shared {
    frames: Vec<Frame>,
}

#[derive(PartialEq, Eq, Hash, Serialize)]
struct Frame {
    name: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    file: Option<String>,
}

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
struct Sampled {
    r#type: &'static str,
    name: String,
    unit: &'static str,
    start_value: u8,
    end_value: u128,
    /// Root first.
    samples: Vec<Vec<usize>>,
    weights: Vec<u128>,
}

pub fn write(
    profile: &Profile,
    functions: &Functions,
    shown: Shown,
    out: &mut dyn Write,
) -> Result<()> {
    let mut frames = Set::default();
    let mut frame = |name, file| frames.insert_full(Frame { name, file }).0;
    let homonyms = Homonyms::in_profile(profile, functions);
    let sites = profile.sites.iter().map(|site| &functions[site.function]);
    let of_site: Vec<_> = sites
        .map(|function| frame(homonyms.name(function), Some(function.module.path.to_string())))
        .collect();
    let mut containers = Map::<String, Sampled>::default();
    for entry in profile.entries() {
        let (labels, time) = (&profile.labels[entry.labels], profile.nanoseconds(&entry));
        let unit = match profile.summary.measure(labels.event) {
            measure if measure.is_amount() => measure.unit(),
            _ if time.is_some() => "nanoseconds",
            _ => "none",
        };
        let weight = match shown {
            Shown::Event(event) => {
                (labels.event == event).then(|| time.unwrap_or(entry.weight.period))
            }
            Shown::WallClock => time,
        };
        let Some(weight) = weight else { continue };
        let sampled =
            containers.entry(names::container(labels.container())).or_insert_with_key(|name| {
                Sampled { r#type: "sampled", name: name.clone(), unit, ..Sampled::default() }
            });
        let process = frame(labels.text(Key::ProcessName).unwrap_or_default(), None);
        let reason = labels.wait.map(|reason| frame(names::wait(reason), None));
        let stack = entry.stack.iter().rev().map(|&site| of_site[site as usize]);
        sampled.samples.push([process].into_iter().chain(stack).chain(reason).collect());
        sampled.weights.push(weight);
        sampled.end_value += weight;
    }
    containers.sort_by(|_, a, _, b| b.end_value.cmp(&a.end_value));
    let document = Document {
        schema: "https://www.speedscope.app/file-format-schema.json",
        exporter: concat!("perfns@", env!("CARGO_PKG_VERSION")),
        shared: Shared { frames: frames.into_iter().collect() },
        profiles: containers.into_values().collect(),
    };
    Ok(serde_json::to_writer(out, &document).map_err(io::Error::from)?)
}
