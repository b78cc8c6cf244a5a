//! A comparison as the page, with A and B in place of a timeline.

use std::io::Write;

use anyhow::Result;

use super::changes::Changes;
use super::comparison::Comparison;
use super::scale::Basis;
use crate::output::page::{Compared, Frame, TwoSides};
use crate::profile::names;
use crate::sys::clock::SECOND;

pub fn write_page(
    comparison: &Comparison<'_>,
    changes: &Changes,
    out: &mut dyn Write,
) -> Result<()> {
    let frames = comparison.functions.iter().zip(&comparison.traits).map(|((name, _), traits)| {
        let (side, id) = traits.example;
        Frame::named(name.clone(), &comparison.sides[side].functions[id].module)
    });
    let mut page = TwoSides::new(frames.collect());
    for stack in comparison.stacks() {
        let total = [&changes.a, &changes.b][stack.side];
        let in_nanoseconds =
            total.seconds.map(|it| it * SECOND as f64 / total.weight.period as f64);
        let amount = stack.sums.periods[stack.side] as f64 * in_nanoseconds.unwrap_or(1.0);
        // A canary's stacks must meet those of the containers that it is compared with.
        let container = match changes.is_per_container {
            true => "containers".into(),
            false => names::container(stack.labels.container()),
        };
        page.add(stack.side, container, &comparison.path_of(&stack), amount.round() as u64)?;
    }
    let compared = Compared {
        event: changes.event.clone(),
        measure: changes.measure,
        tells_time: changes.a.seconds.is_some(),
        elapsed: [changes.a.elapsed_ns, changes.b.elapsed_ns],
        is_of_totals: changes.by == Basis::Time,
        verdict: changes.verdict(),
    };
    page.write(compared, out)
}
