//! Chooses the rollups that can stand for a folder's segments.

use std::path::PathBuf;
use std::sync::mpsc::SyncSender;

use super::block::{Block, Head};
use crate::format::segments::Segment;
use crate::profile::{Filter, RollupFile};
use crate::sys::clock::SECOND;

pub enum Piece {
    Segments(Vec<Segment>),
    Rollup(Block, Head),
}

/// A piece that is ready to be added up.
pub enum Loaded {
    Segments(Vec<Segment>),
    /// With the start of its first segment.
    Rollup(i64, Box<RollupFile>),
}

pub struct Plan {
    pub folder: PathBuf,
    /// In order. Nothing is added up across one of these times.
    pub edges: Vec<i64>,
    /// Oldest first.
    pub pieces: Vec<Piece>,
}

impl Plan {
    pub fn new(folder: PathBuf, segments: &[Segment], filter: &Filter, edges: &[i64]) -> Self {
        let mut plan = Self { folder, edges: edges.into(), pieces: Vec::new() };
        let mut pieces = Vec::new();
        Block::days(segments).into_iter().for_each(|day| plan.choose(day, filter, &mut pieces));
        plan.pieces = pieces;
        plan
    }

    fn choose(&self, block: Block, filter: &Filter, pieces: &mut Vec<Piece>) {
        let (start, end) = (block.first().start, block.last().end.unwrap_or(i64::MAX));
        // A segment's end is rounded up, so it can be just after the start of the next.
        let is_cut =
            self.stretch_of(start) != self.stretch_of(end.saturating_sub(SECOND as i64).max(start));
        let is_within = filter.covers(start) && filter.covers(end.saturating_sub(1));
        let head = (is_within && !is_cut).then(|| block.head(&self.folder)).flatten();
        match head.filter(|head| filter.covers(head.earliest())) {
            Some(head) => pieces.push(Piece::Rollup(block, head)),
            None => self.split(block, filter, pieces),
        }
    }

    /// Adds what stands for a block whose own rollup cannot be used.
    fn split(&self, block: Block, filter: &Filter, pieces: &mut Vec<Piece>) {
        match (block.parts(), pieces.last_mut()) {
            (parts, _) if !parts.is_empty() => {
                parts.into_iter().for_each(|it| self.choose(it, filter, pieces))
            }
            (_, Some(Piece::Segments(earlier))) => earlier.extend(block.segments),
            _ => pieces.push(Piece::Segments(block.segments)),
        }
    }

    /// Sends the pieces in order, until nobody listens. A rollup that proves damaged gives way to its parts.
    pub fn load(
        &self,
        pieces: Vec<Piece>,
        filter: &Filter,
        out: &SyncSender<Loaded>,
    ) -> Option<()> {
        for piece in pieces {
            match piece {
                Piece::Segments(segments) => out.send(Loaded::Segments(segments)).ok()?,
                Piece::Rollup(block, head) => match block.read(&self.folder, head) {
                    Some(file) => {
                        out.send(Loaded::Rollup(block.first().start, Box::new(file))).ok()?
                    }
                    None => {
                        let mut parts = Vec::new();
                        self.split(block, filter, &mut parts);
                        self.load(parts, filter, out)?;
                    }
                },
            }
        }
        Some(())
    }

    /// How many edges are at or before this time.
    pub fn stretch_of(&self, time: i64) -> usize {
        self.edges.partition_point(|&edge| edge <= time)
    }

    pub fn has_rollups(&self) -> bool {
        self.pieces.iter().any(|piece| matches!(piece, Piece::Rollup(..)))
    }

    /// Those whose samples have to be read.
    pub fn segments(&self) -> impl Iterator<Item = Segment> {
        self.pieces
            .iter()
            .flat_map(|piece| match piece {
                Piece::Segments(segments) => &segments[..],
                Piece::Rollup(..) => &[],
            })
            .copied()
    }
}
