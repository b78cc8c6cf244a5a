//! What each kind of receiver is sent.

use std::io::Write;

use anyhow::Result;
use base64::prelude::{BASE64_STANDARD, Engine};
use clap::ValueEnum;
use flate2::Compression;
use flate2::write::GzEncoder;
use jiff::Timestamp;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use prost::Message;
use serde_json::json;

use crate::output::node::Node;
use crate::output::otlp;
use crate::output::pprof::series::{self, Series};
use crate::profile::{Functions, Key, Profile};

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub enum Protocol {
    /// OpenTelemetry's, over HTTP
    Otlp,
    /// pprof for Parca
    Parca,
    /// pprof for Pyroscope
    Pyroscope,
}

/// One request.
#[derive(Default)]
pub struct Body {
    pub bytes: Vec<u8>,
    /// For a store that adds up what comes twice, the query of a URL that finds this once it is there.
    pub query: Option<String>,
}

impl Protocol {
    /// Where its receivers listen.
    pub fn path(self) -> &'static str {
        match self {
            Self::Otlp => otlp::PATH,
            Self::Parca => "/api/profiles/writeraw",
            Self::Pyroscope => "/push.v1.PusherService/Push",
        }
    }

    pub fn headers(self) -> &'static [[&'static str; 2]] {
        match self {
            Self::Otlp => {
                &[["content-type", "application/x-protobuf"], ["content-encoding", "gzip"]]
            }
            Self::Parca => &[["content-type", "application/json"]],
            Self::Pyroscope => &[["content-type", "application/proto"]],
        }
    }

    /// What a profile must keep.
    pub fn keys(self) -> &'static [Key] {
        if self == Self::Otlp { &otlp::KEYS } else { &series::KEYS }
    }

    /// An empty profile gives a request that stores nothing.
    pub fn body(
        self,
        profile: &Profile,
        functions: &Functions,
        node: &Node,
        pod_keys: &[String],
    ) -> Result<Body> {
        let series = || series::of(profile, functions, node, pod_keys);
        Ok(match self {
            Self::Otlp => {
                let mut packed = GzEncoder::new(Vec::new(), Compression::fast());
                packed.write_all(&otlp::request(profile, functions, node, pod_keys))?;
                Body { bytes: packed.finish()?, query: None }
            }
            Self::Parca => {
                for_parca(&series()?, profile.summary.cover.span().map_or(0, |it| it.start))?
            }
            Self::Pyroscope => Body { bytes: for_pyroscope(series()?), query: None },
        })
    }
}

fn for_parca(all: &[Series], start: i64) -> Result<Body> {
    let one = |series: &Series| {
        let labels =
            series.labels.iter().map(|(name, value)| json!({ "name": name, "value": value }));
        let samples = [json!({ "rawProfile": BASE64_STANDARD.encode(&series.pprof) })];
        json!({ "labels": { "labels": Vec::from_iter(labels) }, "samples": samples })
    };
    let request = json!({ "series": Vec::from_iter(all.iter().map(one)), "normalized": true });
    // A request is stored whole, so any one of its series shows that it has arrived.
    let query = |Series { labels, value_type: [name, unit], .. }: &Series| {
        let ((_, event), labels) = labels.split_first()?;
        let matchers =
            Vec::from_iter(labels.iter().map(|(name, value)| format!("{name}={}", json!(value))));
        let selector =
            format!("{event}:{name}:{unit}:{name}:{unit}:delta{{{}}}", matchers.join(","));
        let (selector, time) = (
            utf8_percent_encode(&selector, NON_ALPHANUMERIC),
            Timestamp::from_nanosecond(start.into()).ok()?,
        );
        Some(format!("start={time}&end={time}&query={selector}"))
    };
    Ok(Body { bytes: serde_json::to_vec(&request)?, query: all.first().and_then(query) })
}

fn for_pyroscope(all: Vec<Series>) -> Vec<u8> {
    let one = |Series { labels, pprof, .. }| {
        let id = blake3::hash(&[format!("{labels:?}").as_bytes(), &pprof].concat()).to_hex()[..32]
            .into();
        PushSeries {
            labels: labels.into_iter().map(|(name, value)| PushLabel { name, value }).collect(),
            samples: vec![PushSample { raw_profile: pprof, id }],
        }
    };
    PushRequest { series: all.into_iter().map(one).collect() }.encode_to_vec()
}

/// The messages of Pyroscope's `push.v1`.
#[derive(Message)]
struct PushRequest {
    #[prost(message, repeated, tag = "1")]
    series: Vec<PushSeries>,
}

#[derive(Message)]
struct PushSeries {
    #[prost(message, repeated, tag = "1")]
    labels: Vec<PushLabel>,
    #[prost(message, repeated, tag = "2")]
    samples: Vec<PushSample>,
}

#[derive(Message)]
struct PushLabel {
    #[prost(string, tag = "1")]
    name: String,
    #[prost(string, tag = "2")]
    value: String,
}

#[derive(Message)]
struct PushSample {
    #[prost(bytes = "vec", tag = "1")]
    raw_profile: Vec<u8>,
    #[prost(string, tag = "2")]
    id: String,
}
