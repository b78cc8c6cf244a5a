//! What a reader keeps of memory: cgroups' totals, kills, and the samples that have not been freed.

mod collectors;
mod kill;
mod resident;
mod totals;

pub use self::collectors::collector_shares;
pub use self::kill::Kill;
pub use self::resident::Resident;
pub use self::totals::{Growth, Totals};

/// With three digits, in the units of limits.
pub fn size<T: Into<u128>>(bytes: T) -> String {
    const UNITS: [&str; 6] = ["B", "KiB", "MiB", "GiB", "TiB", "PiB"];
    let bytes = bytes.into();
    let power = (bytes.max(1).ilog2() as usize / 10).min(UNITS.len() - 1);
    let number = bytes as f64 / (1_u64 << (10 * power)) as f64;
    let decimals = if power == 0 || number >= 99.95 { 0 } else { 1 };
    format!("{number:.decimals$} {}", UNITS[power])
}
