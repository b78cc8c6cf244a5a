//! The page of a comparison, whose two blocks are A and B.

use std::io::Write;

use anyhow::Result;

use super::data::{Cells, Data, Detail, Series, kind_of, milliseconds};
use super::pruner::{Cell, Pruner};
use super::tree::{Frame, Tree};
use crate::model::Measure;
use crate::profile::Steps;
use crate::sys::clock::Time;

pub struct TwoSides {
    frames: Vec<Frame>,
    tree: Tree,
    /// A step is a side.
    cells: Steps<Cell>,
    pruner: Pruner,
}

pub struct Compared {
    pub event: String,
    pub measure: Measure,
    /// The amounts are nanoseconds.
    pub tells_time: bool,
    pub elapsed: [Time; 2],
    /// Otherwise it is rates that are compared.
    pub is_of_totals: bool,
    pub verdict: Vec<String>,
}

impl TwoSides {
    pub fn new(frames: Vec<Frame>) -> Self {
        Self {
            frames,
            tree: Tree::new(true),
            cells: Steps::of_length(1),
            pruner: Pruner::new(false),
        }
    }

    /// `side` is 0 for A. `path` has places among the frames, the outermost first.
    pub fn add(
        &mut self,
        side: usize,
        container: String,
        path: &[usize],
        amount: u64,
    ) -> Result<()> {
        let node = self.tree.add_path(container, path.iter().map(|&frame| &self.frames[frame]));
        self.cells.add(side as i64, Cell { series: 0, node, detail: 0 }, amount)?;
        self.pruner.keep_small(&mut self.tree, &mut self.cells);
        Ok(())
    }

    pub fn write(mut self, compared: Compared, out: &mut dyn Write) -> Result<()> {
        self.cells.extend_to(0..2)?;
        let gave_way = self.pruner.finish(&mut self.tree, &mut self.cells);
        let Compared { event: name, measure, tells_time, elapsed: [a, b], is_of_totals, verdict } =
            compared;
        let series = Cells::of(&self.cells, 0).map(|stacks| Series {
            name,
            kind: kind_of(measure, tells_time),
            is_idle: false,
            stacks,
            loads: Cells::default(),
        });
        let data = Data {
            threads: vec![String::new()],
            details: vec![Detail::default()],
            series: series.into_iter().collect(),
            blocks: vec![[0.0, 1.0, milliseconds(a)], [1.0, 2.0, milliseconds(b)]],
            is_of_totals: Some(is_of_totals),
            verdict,
            warnings: gave_way.into_iter().collect(),
            ..Data::with_tree(self.tree)
        };
        data.write(out)
    }
}
