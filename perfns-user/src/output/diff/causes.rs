//! Finds the deepest functions that account for a change, and their callers in the user's own code.

use serde::Serialize;

use super::comparison::{Comparison, Stack};
use super::scale::{Amounts, Scale, Sums};
use crate::profile::Map;

const MAX_CAUSES: usize = 3;
const MAX_CALLERS: usize = 3;
/// Of the largest change that any function has with its callees.
const LEAST_PART: f64 = 0.3;
/// Of the larger total. Two runs differ by this much for no reason worth telling.
const LEAST_PART_OF_TOTAL: f64 = 0.02;

#[derive(Serialize)]
pub(super) struct Cause {
    pub symbol: String,
    /// The nearest first. Only the user's own functions are here.
    pub callers: Vec<String>,
    /// With its callees, but without the stacks of the deeper causes.
    #[serde(flatten)]
    pub amounts: Amounts,
}

#[derive(Clone, Copy, Default)]
struct Candidate {
    sums: Sums,
    /// How many frames are below it, times the period.
    heights: f64,
    last_stack: Option<usize>,
}

/// The largest first.
pub(super) fn find(comparison: &Comparison<'_>, scale: &Scale, total: &Amounts) -> Vec<Cause> {
    let mut stacks = Vec::from_iter(comparison.stacks());
    let (mut causes, mut least) =
        (Vec::<Cause>::new(), total.values[0].max(total.values[1]) * LEAST_PART_OF_TOTAL);
    while causes.len() < MAX_CAUSES {
        let all = candidates(comparison, &stacks).into_iter().enumerate();
        let all = all.filter(|&(function, it)| {
            it.last_stack.is_some() && comparison.traits[function].is_named
        });
        let with_height = |(function, it): (usize, Candidate)| {
            (
                function,
                scale.amounts(it.sums),
                it.heights / it.sums.periods.iter().sum::<u128>().max(1) as f64,
            )
        };
        let all =
            Vec::from_iter(all.map(with_height).filter(|(_, amounts, _)| amounts.significant));
        least = all.iter().map(|(_, it, _)| it.growth().abs() * LEAST_PART).fold(least, f64::max);
        let large = all.into_iter().filter(|(_, amounts, _)| amounts.growth().abs() >= least);
        let Some((function, amounts, _)) = large.min_by(|a, b| a.2.total_cmp(&b.2)) else { break };
        let own = Vec::from_iter(
            stacks.extract_if(.., |it| comparison.functions_in(it).any(|at| at == function)),
        );
        let callers = own_callers(comparison, scale, own, function, amounts.growth());
        causes.push(Cause { symbol: comparison.functions[function].0.clone(), callers, amounts });
    }
    causes.sort_by(|a, b| b.amounts.growth().abs().total_cmp(&a.amounts.growth().abs()));
    causes
}

fn candidates(comparison: &Comparison<'_>, stacks: &[Stack<'_>]) -> Vec<Candidate> {
    let mut all = vec![Candidate::default(); comparison.functions.len()];
    for (index, stack) in stacks.iter().enumerate() {
        for (height, function) in comparison.functions_in(stack).enumerate() {
            let candidate = &mut all[function];
            // A recursive function counts once in a stack.
            if candidate.last_stack.replace(index) != Some(index) {
                candidate.sums += stack.sums;
                candidate.heights += height as f64 * stack.sums.periods[stack.side] as f64;
            }
        }
    }
    all
}

/// The chain goes on for as long as it has most of the change.
fn own_callers(
    comparison: &Comparison<'_>,
    scale: &Scale,
    mut stacks: Vec<Stack<'_>>,
    function: usize,
    growth: f64,
) -> Vec<String> {
    let mut chain = vec![function];
    while chain.len() <= MAX_CALLERS {
        let next = |stack: &Stack<'_>| {
            let outer = comparison.functions_in(stack).skip_while(|at| Some(at) != chain.last());
            outer.into_iter().find(|at| comparison.traits[*at].is_own && !chain.contains(at))
        };
        let mut sums = Map::<usize, Sums>::default();
        for stack in &stacks {
            next(stack).inspect(|&caller| *sums.entry(caller).or_default() += stack.sums);
        }
        let parts =
            sums.into_iter().map(|(caller, sums)| (caller, scale.amounts(sums).growth() / growth));
        let Some((caller, _)) =
            parts.filter(|(_, part)| *part > 0.5).max_by(|a, b| a.1.total_cmp(&b.1))
        else {
            break;
        };
        stacks.retain(|stack| next(stack) == Some(caller));
        chain.push(caller);
    }
    chain[1..].iter().map(|&caller| comparison.functions[caller].0.clone()).collect()
}
