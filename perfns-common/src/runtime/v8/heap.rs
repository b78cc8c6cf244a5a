//! V8's values: an odd word points just into an object, and an even one is a number.

use crate::runtime::Sampled;
use crate::runtime::object::{Object, word_at};

/// Set in the second bit of a weak reference.
const TAGS: u64 = 3;
const MAP_TYPE: u16 = 12;
/// An array's length, and its first element.
pub const LENGTH: u16 = 8;
pub const ELEMENTS: u16 = 16;
pub const NO_TYPE: u16 = u16::MAX - 1;

/// 0 for a number.
#[inline(always)]
pub fn address_of(value: u64) -> u64 {
    value & !TAGS & (value & 1).wrapping_neg()
}

#[inline(always)]
pub fn number_in(value: u64) -> u64 {
    (value as i64 >> 32) as u64
}

/// 0 if it cannot be read.
#[inline(never)]
pub fn field<S: Sampled>(sampled: &S, object: u64, offset: u16) -> u64 {
    word_at(sampled, address_of(object), offset)
}

#[inline(always)]
pub fn load<S: Sampled, const N: usize>(
    sampled: &S,
    into: &mut Object<N>,
    object: u64,
    last: u16,
) -> bool {
    into.load(sampled, address_of(object), last)
}

/// Takes an object's first word. While the collector moves the object, that is its new address, and
/// the other fields are still good.
#[inline(never)]
pub fn type_by<S: Sampled>(sampled: &S, first_word: u64) -> u16 {
    let map = if first_word & 1 == 0 { word_at(sampled, first_word, 0) } else { first_word };
    match field(sampled, map, MAP_TYPE & !7) {
        0 => NO_TYPE,
        word => (word >> (8 * (MAP_TYPE % 8))) as u16,
    }
}
