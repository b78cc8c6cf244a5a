//! Ranges that may overlap, found by address.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use super::Address;

pub trait Ranged {
    fn range(&self) -> Range<Address>;
}

pub struct RangeIndex<T> {
    items: Vec<T>,
    /// Starts and indices, by the power of two above the item's size. That bounds how far before
    /// an address the items that cover it can start.
    by_size: BTreeMap<u64, BTreeSet<(Address, usize)>>,
}

impl<T> Default for RangeIndex<T> {
    fn default() -> Self {
        Self { items: Vec::new(), by_size: BTreeMap::new() }
    }
}

impl<T: Ranged> RangeIndex<T> {
    pub fn add(&mut self, item: T) {
        let Range { start, end } = item.range();
        let class = end.0.saturating_sub(start.0).checked_next_power_of_two().unwrap_or(u64::MAX);
        self.by_size.entry(class).or_default().insert((start, self.items.len()));
        self.items.push(item);
    }

    /// In the order in which they were added.
    pub fn all(&self) -> &[T] {
        &self.items
    }

    /// The items that share an address with `range`, each with its place in [`Self::all`].
    pub fn overlapping(&self, range: Range<Address>) -> impl Iterator<Item = (usize, &T)> {
        let Range { start, end } = range;
        let near = self.by_size.iter().flat_map(move |(&class, starts)| {
            starts.range((Address(start.0.saturating_sub(class)), 0)..(end.max(start), 0))
        });
        near.map(|&(_, index)| (index, &self.items[index]))
            .filter(move |(_, item)| start < item.range().end)
    }

    pub fn covering(&self, address: Address) -> impl Iterator<Item = (usize, &T)> {
        self.overlapping(address..Address(address.0.saturating_add(1)))
    }
}
