//! The executable mappings of a process.

use std::sync::Arc;

use super::Mapping;
use crate::ids::Address;

/// Sorted, disjoint mappings. A clone shares them until one side changes.
///
/// The kernel reports no unmapping, so a range stays until another is mapped over it.
#[derive(Clone, Debug, Default)]
pub struct AddressSpace(Arc<Vec<Arc<Mapping>>>);

impl AddressSpace {
    pub fn find(&self, address: Address) -> Option<&Arc<Mapping>> {
        let index = self.0.partition_point(|mapping| mapping.end <= address);
        self.0.get(index).filter(|mapping| mapping.contains(address))
    }

    pub fn mappings(&self) -> &[Arc<Mapping>] {
        &self.0
    }

    /// The mappings that share an address with `range`.
    pub fn overlapping(&self, range: &Mapping) -> &[Arc<Mapping>] {
        &self.0[self.indices(range)]
    }

    /// Adds `new`, cutting it out of whatever it overlaps.
    pub fn insert(&mut self, new: Arc<Mapping>) {
        if new.start >= new.end {
            return;
        }
        let replaced = self.indices(&new);
        let old = &self.0[replaced.clone()];
        let before = old.first().filter(|old| old.start < new.start);
        let before = before.map(|old| Arc::new(old.part(old.start, new.start)));
        let after = old.last().filter(|old| old.end > new.end);
        let after = after.map(|old| Arc::new(old.part(new.end, old.end)));
        Arc::make_mut(&mut self.0)
            .splice(replaced, [before, Some(new), after].into_iter().flatten());
    }

    fn indices(&self, range: &Mapping) -> std::ops::Range<usize> {
        let first = self.0.partition_point(|mapping| mapping.end <= range.start);
        first..self.0.partition_point(|mapping| mapping.start < range.end).max(first)
    }
}
