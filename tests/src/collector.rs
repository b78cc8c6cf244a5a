//! The OpenTelemetry Collector whose path is in `PERFNS_COLLECTOR`. It writes what it receives to a file.

use std::fs;
use std::net::{TcpListener, TcpStream};

use serde_json::{Value, json};

use crate::{Run, Running, Scratch};

const FILE: &str = "collected.json";

pub struct Collector<'a> {
    scratch: &'a Scratch,
    _process: Running,
    /// Such as `127.0.0.1:4318`.
    pub address: String,
}

/// A sample as the Collector has decoded it.
#[derive(Debug)]
pub struct Collected {
    pub sample_type: String,
    pub value: u64,
    /// Its own and its resource's, as an object.
    pub attributes: Value,
    /// Each frame's attributes and its `name`, leaf first.
    pub frames: Vec<Value>,
}

impl<'a> Collector<'a> {
    /// `protocol` is `http` or `grpc`.
    pub fn start(scratch: &'a Scratch, protocol: &str) -> Self {
        let program = std::env::var("PERFNS_COLLECTOR").expect("this needs PERFNS_COLLECTOR");
        let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().to_string();
        let config = json!({
            "receivers": { "otlp": { "protocols": { protocol: { "endpoint": address } } } },
            "exporters": { "file": { "path": FILE } },
            "service": {
                "telemetry": { "metrics": { "level": "none" } },
                "pipelines": { "profiles": { "receivers": ["otlp"], "exporters": ["file"] } },
            },
        });
        scratch.write("collector.yaml", config.to_string());
        let flags = ["--config=file:collector.yaml", "--feature-gates=service.profilesSupport"];
        let process = scratch.command(program).args(flags).start();
        process.wait_until("its port", || TcpStream::connect(&address).is_ok());
        Self { scratch, _process: process, address }
    }

    /// Those of the requests that it has written out so far.
    pub fn samples(&self) -> Vec<Collected> {
        let text = fs::read_to_string(self.scratch.path(FILE)).unwrap_or_default();
        let requests = text.split_inclusive('\n').filter(|line| line.ends_with('\n'));
        requests.flat_map(|line| samples_in(&serde_json::from_str(line).unwrap())).collect()
    }
}

fn samples_in(request: &Value) -> Vec<Collected> {
    // An index of 0 is left out.
    let entry = |table: &str, index: &Value| {
        &request["dictionary"][table][index.as_u64().unwrap_or(0) as usize]
    };
    let string = |index: &Value| entry("stringTable", index).as_str().unwrap().to_owned();
    let pair = |attribute: &Value| {
        let key =
            attribute["key"].as_str().map_or_else(|| string(&attribute["keyStrindex"]), Into::into);
        let value = attribute["value"].get("stringValueStrindex").map(|index| string(index).into());
        (key, value.unwrap_or_else(|| attribute["value"]["stringValue"].clone()))
    };
    let pairs = |owner: &Value| {
        Vec::from_iter(
            items(&owner["attributeIndices"]).map(|index| pair(entry("attributeTable", index))),
        )
    };
    let frame = |index: &Value| {
        let location = entry("locationTable", index);
        let name =
            string(&entry("functionTable", &location["lines"][0]["functionIndex"])["nameStrindex"]);
        Value::from_iter(pairs(location).into_iter().chain([("name".into(), name.into())]))
    };
    let mut all = Vec::new();
    for resource in items(&request["resourceProfiles"]) {
        for profile in items(&resource["scopeProfiles"]).flat_map(|scope| items(&scope["profiles"]))
        {
            all.extend(items(&profile["samples"]).map(|sample| {
                let values = items(&sample["values"])
                    .map(|value| value.as_str().unwrap().parse::<u64>().unwrap());
                Collected {
                    sample_type: string(&profile["sampleType"]["typeStrindex"]),
                    value: values
                        .reduce(|a, b| a + b)
                        .unwrap_or(items(&sample["timestampsUnixNano"]).count() as u64),
                    attributes: items(&resource["resource"]["attributes"])
                        .map(pair)
                        .chain(pairs(sample))
                        .collect(),
                    frames: items(&entry("stackTable", &sample["stackIndex"])["locationIndices"])
                        .map(frame)
                        .collect(),
                }
            }));
        }
    }
    all
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}
