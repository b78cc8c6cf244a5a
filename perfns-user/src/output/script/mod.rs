//! One entry for each sample: in perf's text layout, or as a line of JSON.

mod fields;
mod json;
mod line;
mod text;

pub use self::fields::{Field, Fields};
pub use self::json::write_json;
pub use self::text::TextWriter;
