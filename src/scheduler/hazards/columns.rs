//! The last writers of bytes that 2-D copies have written, kept by column and not by row.

use std::ops::Range;

use super::dependencies::{Newcomer, add};
use crate::scheduler::timeline::{Dependencies, Dependency};

/// The last writers of a node's bytes. A byte's column is its offset modulo the pitch.
#[derive(Debug)]
pub(super) struct Columns {
    pub(super) pitch: usize,
    /// These do not overlap, and the node has a byte in each of their columns.
    writers: Vec<(Range<usize>, Dependency)>,
    /// A few dependencies that stand for all the writers, once a read has asked.
    summary: Option<Dependencies>,
}

fn common(a: &Range<usize>, b: &Range<usize>) -> Range<usize> {
    a.start.max(b.start)..a.end.min(b.end)
}

/// Returns the columns that `bytes` lie in. There are two runs of them if they go beyond a row's end.
fn columns_of(bytes: &Range<usize>, pitch: usize) -> [Range<usize>; 2] {
    let (first, len) = (bytes.start % pitch, bytes.len().min(pitch));
    let end = pitch.min(first + len);
    [first..end, 0..first + len - end]
}

/// Returns those of `columns` that `bytes` have a byte in.
fn among(
    columns: Range<usize>,
    bytes: &Range<usize>,
    pitch: usize,
) -> impl Iterator<Item = Range<usize>> + use<> {
    let runs = match bytes.len() < pitch {
        true => columns_of(bytes, pitch),
        false => [0..pitch, 0..0],
    };
    let runs = runs.map(|run| common(&run, &columns));
    runs.into_iter().filter(|run| !run.is_empty())
}

impl Columns {
    /// The columns of `bytes`, all of which have the same last `writer`.
    pub(super) fn new(pitch: usize, bytes: &Range<usize>, writer: Option<Dependency>) -> Self {
        let whole = Vec::from_iter(writer.map(|writer| (0..pitch, writer)));
        Self::of(pitch, &whole, bytes)
    }

    /// Returns the writers of `bytes`, which are some of the node's.
    pub(super) fn part(&self, bytes: &Range<usize>) -> Self {
        Self::of(self.pitch, &self.writers, bytes)
    }

    fn of(pitch: usize, writers: &[(Range<usize>, Dependency)], bytes: &Range<usize>) -> Self {
        let live = writers.iter().filter(|(_, writer)| !writer.is_spent());
        let cut = live.flat_map(|(columns, writer)| {
            among(columns.clone(), bytes, pitch).map(|columns| (columns, writer.clone()))
        });
        Self {
            pitch,
            writers: cut.collect(),
            summary: None,
        }
    }

    /// Returns the columns of the node that has `bytes` which an access shares with its own first `row`.
    pub(super) fn touched(&self, row: &Range<usize>, bytes: &Range<usize>) -> Vec<Range<usize>> {
        let runs = columns_of(row, self.pitch).into_iter();
        runs.flat_map(|run| among(run, bytes, self.pitch)).collect()
    }

    pub(super) fn writers_of(&self, wanted: Range<usize>) -> impl Iterator<Item = &Dependency> {
        let writers = self.writers.iter();
        writers.filter_map(move |(columns, writer)| {
            (!common(columns, &wanted).is_empty()).then_some(writer)
        })
    }

    /// Makes `writer` the last writer of the `written` columns.
    pub(super) fn write(&mut self, written: Range<usize>, writer: Dependency) {
        self.sweep();
        let overlaps = |(columns, _): &mut (Range<usize>, _)| !common(columns, &written).is_empty();
        for (columns, old) in Vec::from_iter(self.writers.extract_if(.., overlaps)) {
            let left = [columns.start..written.start, written.end..columns.end];
            let left = left.into_iter().filter(|columns| !columns.is_empty());
            self.writers.extend(left.map(|it| (it, old.clone())));
        }
        self.writers.push((written, writer));
    }

    /// A few dependencies that stand for all its writers.
    pub(super) fn summary(&mut self, by: &mut Newcomer<'_>) -> &[Dependency] {
        self.summary.get_or_insert_with(|| {
            let mut summary = Dependencies::new();
            for (_, writer) in self.writers.iter().filter(|(_, it)| !it.is_spent()) {
                add(&mut summary, writer.clone());
            }
            by.condense(&mut summary);
            summary
        })
    }

    /// Drops what is spent. Gives the number of writers that are left.
    pub(super) fn sweep(&mut self) -> usize {
        self.writers.retain(|(_, writer)| !writer.is_spent());
        self.summary = None;
        self.writers.len()
    }
}
