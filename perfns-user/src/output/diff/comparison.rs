//! Two profiles whose functions are matched, whatever their container, process or build.

use rustc_hash::FxHashSet;

use super::matching::{self, RuntimeNames};
use super::scale::Sums;
use super::side::Side;
use crate::output::folded::{FoldedFrame, Stacks};
use crate::profile::{CodeKind, Function, FunctionId, Labels, Set, is_own, percent};

pub struct Comparison<'a> {
    pub(super) sides: [Side<'a>; 2],
    pub(super) functions: Set<(String, CodeKind)>,
    /// For each of those.
    pub(super) traits: Vec<Traits>,
    function_of_site: [Vec<usize>; 2],
}

pub(super) struct Traits {
    pub is_named: bool,
    pub is_own: bool,
    /// A side, and one of the functions there that it stands for.
    pub example: (usize, FunctionId),
}

/// The samples of one side that have the same labels and stack.
#[derive(Clone, Copy)]
pub(super) struct Stack<'a> {
    /// 0 for A.
    pub side: usize,
    pub labels: &'a Labels,
    pub sums: Sums,
    sites: &'a [u32],
}

impl<'a> Comparison<'a> {
    pub fn new(sides: [Side<'a>; 2]) -> Self {
        let [in_a, in_b] = sides.each_ref().map(|side| {
            FxHashSet::from_iter(side.functions().filter_map(|function| function.module.build_id))
        });
        let (in_both, mut functions, mut traits) = (&in_a & &in_b, Set::default(), Vec::new());
        let of_runtimes = RuntimeNames::new(&sides);
        let function_of_site = [0, 1].map(|side| {
            let mut row = |id: FunctionId, function: &Function| {
                let name = match &function.source {
                    Some(source) => of_runtimes.name(side, source),
                    None => matching::name(function, &in_both),
                };
                let (row, is_new) = functions.insert_full((name, function.module.kind));
                let new = || Traits {
                    is_named: function.name.is_ok(),
                    is_own: is_own(function),
                    example: (side, id),
                };
                traits.extend(is_new.then(new));
                row
            };
            let Side { profile, functions, .. } = sides[side];
            profile.sites.iter().map(|site| row(site.function, &functions[site.function])).collect()
        });
        Self { sides, functions, traits, function_of_site }
    }

    pub(super) fn stacks(&self) -> impl Iterator<Item = Stack<'_>> {
        self.sides.iter().enumerate().flat_map(|(index, side)| {
            side.profile.entries_of(side.event).map(move |entry| {
                let mut sums = Sums::default();
                (sums.periods[index], sums.variances[index]) =
                    (entry.weight.period, side.variance(&entry));
                Stack {
                    side: index,
                    labels: &side.profile.labels[entry.labels],
                    sums,
                    sites: entry.stack,
                }
            })
        })
    }

    /// Leaf first, as places in `functions`.
    pub(super) fn functions_in<'s>(
        &'s self,
        stack: &Stack<'s>,
    ) -> impl DoubleEndedIterator<Item = usize> + use<'s> {
        let places = &self.function_of_site[stack.side];
        stack.sites.iter().map(|&site| places[site as usize])
    }

    /// From the outermost. What lies beyond the outermost name is mostly stray words, which differ by build.
    pub(super) fn path_of(&self, stack: &Stack<'_>) -> Vec<usize> {
        let mut path = Vec::from_iter(self.functions_in(stack));
        path.truncate(
            path.iter().rposition(|&function| self.traits[function].is_named).unwrap_or(0) + 1,
        );
        path.reverse();
        path
    }

    /// Both sides' shares, scaled to B's number of samples.
    pub fn folded(&self) -> Stacks<[f64; 2]> {
        let (mut folded, totals) =
            (Stacks::<[f64; 2]>::default(), self.sides.each_ref().map(Side::total));
        let frames = self
            .functions
            .iter()
            .map(|(name, kind)| folded.intern(FoldedFrame::new(name, Some(*kind))));
        let frames = Vec::from_iter(frames);
        for stack in self.stacks() {
            let share = percent(stack.sums.periods[stack.side], totals[stack.side].period) / 100.0;
            let path = self.path_of(&stack).into_iter().map(|function| frames[function]);
            folded.count(path)[stack.side] += totals[1].samples as f64 * share;
        }
        folded
    }
}
