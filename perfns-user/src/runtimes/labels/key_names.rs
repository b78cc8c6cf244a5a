//! Reads the names of a thread context's attributes, from OpenTelemetry's process context.

use bytemuck::{Pod, Zeroable};
use prost::Message;

use crate::runtimes::interface::{Pages, Process, read_twice};

/// It is in the mapping's name, and begins its content.
const SIGNATURE: &str = "OTEL_CTX";
const VERSION: u32 = 2;
const KEY_MAP: &str = "threadlocal.attribute_key_map";
const MAX_BYTES: u32 = 1 << 20;

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct Header {
    signature: [u8; 8],
    version: u32,
    payload_bytes: u32,
    /// It is 0 while the payload is being changed.
    published_at: u64,
    payload: u64,
}

#[derive(Message)]
struct ProcessContext {
    #[prost(message, repeated, tag = "2")]
    attributes: Vec<Attribute>,
}

#[derive(Message)]
struct Attribute {
    #[prost(string, tag = "1")]
    key: String,
    #[prost(message, optional, tag = "2")]
    value: Option<Value>,
}

#[derive(Message)]
struct Value {
    #[prost(string, tag = "1")]
    text: String,
    #[prost(message, optional, tag = "5")]
    array: Option<Array>,
}

#[derive(Message)]
struct Array {
    #[prost(message, repeated, tag = "1")]
    values: Vec<Value>,
}

/// An attribute refers to its name by a byte, which is a place in these.
pub fn read(process: Process<'_>) -> Option<Vec<String>> {
    let (address, mut pages) = ((process.find_mapping)(SIGNATURE)?, Pages::new(process.memory));
    let (_, payload) = read_twice(|| {
        pages.forget();
        let header: Header = pages.value(address)?;
        let is_sound = header.signature == SIGNATURE.as_bytes() && header.version == VERSION;
        (is_sound && header.published_at != 0 && header.payload_bytes <= MAX_BYTES).then_some(())?;
        Some((header.published_at, pages.bytes(header.payload, header.payload_bytes as usize)?))
    })?;
    let map = ProcessContext::decode(&*payload)
        .ok()?
        .attributes
        .into_iter()
        .find(|it| it.key == KEY_MAP)?;
    Some(map.value?.array?.values.into_iter().take(1 << u8::BITS).map(|value| value.text).collect())
}
