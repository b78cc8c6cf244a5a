//! Keeps the page's tree and its sums small, both while samples are added and at the end.

use super::tree::Tree;
use crate::profile::{Map, Steps};

/// This keeps a browser quick.
const SHOWN_NODES: usize = 100_000;

#[derive(Clone, Copy)]
struct Size {
    nodes: usize,
    cells: usize,
}

/// Each is just below a size at which its hash table doubles. They take 14 and 26 MB.
const IN_THE_AGENT: Size = Size { nodes: 440_000, cells: 900_000 };
const IN_AN_EXPORT: Size = Size { nodes: 7_000_000, cells: 7_000_000 };

pub struct Pruner {
    limit: Size,
    /// Above the limit, if the functions alone take more than that.
    prune_at: Size,
    has_pruned: bool,
}

impl Pruner {
    pub fn new(is_served: bool) -> Self {
        let limit = if is_served { IN_THE_AGENT } else { IN_AN_EXPORT };
        Self { limit, prune_at: limit, has_pruned: false }
    }

    /// Call it after each sample. Node numbers from before the call may be stale after it.
    pub fn keep_small(&mut self, tree: &mut Tree, steps: &mut Steps<Cell>) {
        if tree.nodes.len() < self.prune_at.nodes && steps.sums.len() < self.prune_at.cells {
            return;
        }
        let mut most = SHOWN_NODES.max(self.limit.nodes / 8);
        self.prune(tree, steps, most);
        while steps.sums.len() > self.limit.cells / 2 && most > 0 {
            if steps.numbers().count() > ENOUGH_STEPS {
                steps.lengthen();
            } else {
                most /= 4;
                self.prune(tree, steps, most);
            }
        }
        self.prune_at = Size {
            nodes: self.limit.nodes.max(2 * tree.nodes.len()),
            cells: self.limit.cells.max(2 * steps.sums.len()),
        };
    }

    /// Returns what the reader must be told, if any stack has given way.
    pub fn finish(mut self, tree: &mut Tree, steps: &mut Steps<Cell>) -> Option<String> {
        self.prune(tree, steps, SHOWN_NODES);
        self.has_pruned.then(|| {
            "There are too many stacks to show, so rare ones have [rare callers] in place of some \
             callers. Totals and each function's own time are exact. Choose a shorter time or one \
             container to see them."
                .into()
        })
    }

    /// Leaves stay on top of the nodes that are kept, so one pass may not be enough.
    fn prune(&mut self, tree: &mut Tree, steps: &mut Steps<Cell>, most: usize) {
        let mut kept = most;
        while tree.nodes.len() > most {
            let places = tree.prune(shares_by_node(steps, tree.nodes.len()), kept);
            *steps = steps.regrouped(1, |cell| Cell { node: places[cell.node as usize], ..cell });
            self.has_pruned |= tree.has_rare_callers();
            if kept == 0 {
                return;
            }
            kept = if kept > most / 16 { kept * 2 / 3 } else { 0 };
        }
    }
}

/// Events have units of their own, so each counts by its shares.
fn shares_by_node(steps: &Steps<Cell>, nodes: usize) -> Vec<f64> {
    let (mut totals, mut shares) = (Map::<u16, f64>::default(), vec![0.0; nodes]);
    let cells = || steps.sums.iter().map(|(&(_, cell), &amount)| (cell, amount.max(1) as f64));
    cells().for_each(|(cell, amount)| *totals.entry(cell.series).or_default() += amount);
    cells().for_each(|(cell, amount)| shares[cell.node as usize] += amount / totals[&cell.series]);
    shares
}

/// So few are not joined any further.
pub(super) const ENOUGH_STEPS: usize = 50;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Cell {
    pub series: u16,
    pub node: u32,
    /// The place of its thread and line among the details. The first has neither.
    pub detail: u16,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_of_rare_stacks_stays_within_the_limit_and_keeps_each_leafs_time() {
        let (mut tree, mut steps) = (Tree::new(true), Steps::at_most(100));
        let (mut pruner, mut dice) = (Pruner::new(true), fastrand::Rng::with_seed(1));
        let names = ["a", "b", "c", "d"];
        for sample in 0..8000 {
            let callers = (0..100).map(|_| names[dice.usize(0..4)]);
            let leaf = tree.add_for_test("web", callers.chain([names[sample % 4]]));
            steps
                .add(sample as i64 * 1_000_000, Cell { series: 0, node: leaf, detail: 0 }, 1)
                .unwrap();
            pruner.keep_small(&mut tree, &mut steps);
            assert!(tree.nodes.len() < IN_THE_AGENT.nodes);
        }
        assert!(pruner.finish(&mut tree, &mut steps).is_some() && tree.nodes.len() <= SHOWN_NODES);
        let mut by_leaf = Map::<_, u64>::default();
        for (&(_, Cell { node, .. }), amount) in &steps.sums {
            let stack = tree.stack_for_test(node);
            assert!(stack.len() == 103 || stack[1] == "[rare callers]", "{stack:?}");
            *by_leaf.entry(stack[0]).or_default() += amount;
        }
        assert_eq!(names.map(|name| by_leaf[name]), [2000; 4]);
    }
}
