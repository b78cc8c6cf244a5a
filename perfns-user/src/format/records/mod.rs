//! The kernel's perf interface, as its rings and perf.data files both use it.

mod counter_values;
mod decode;
mod encode;
mod sample;

pub use self::counter_values::counter_values;
pub use self::decode::decode;
pub use self::encode::{
    Encoder, KERNEL_NAME, RecordBuilder, SAMPLE_TYPE, SampleFields, kernel_map, runtime_frames_of,
};
pub use self::sample::sample_with_data;

/// The size of the header that starts every record.
pub const HEADER_SIZE: usize = 8;
/// In a sample's misc field: the unwinder reached the thread's first function. perf leaves this bit unused.
const MISC_UNWOUND_FULLY: u16 = 1 << 8;
/// The three bits above it have a wait's reason, counted from 1.
const MISC_WAIT_SHIFT: u32 = 9;
/// On a sleep, a waker's sample has ended it. Otherwise this is such a sample.
const MISC_WAKING: u16 = 1 << 12;

/// A record's type, misc field and size.
pub fn split_header(header: [u8; HEADER_SIZE]) -> (u32, u16, usize) {
    let [t0, t1, t2, t3, m0, m1, s0, s1] = header;
    (
        u32::from_le_bytes([t0, t1, t2, t3]),
        u16::from_le_bytes([m0, m1]),
        u16::from_le_bytes([s0, s1]).into(),
    )
}
