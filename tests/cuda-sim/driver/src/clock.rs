//! Vector clocks: what is known to have happened before what.

/// The place of one entry in one stream. Ticks count from 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Tick {
    pub(crate) stream: usize,
    pub(crate) count: u64,
}

/// For each stream, how many of its entries are included.
#[derive(Clone, Debug, Default)]
pub(crate) struct Clock(Vec<u64>);

impl Clock {
    pub(crate) fn count(&self, stream: usize) -> u64 {
        self.0.get(stream).copied().unwrap_or(0)
    }

    pub(crate) fn includes(&self, tick: Tick) -> bool {
        self.count(tick.stream) >= tick.count
    }

    pub(crate) fn include(&mut self, tick: Tick) {
        if self.0.len() <= tick.stream {
            self.0.resize(tick.stream + 1, 0);
        }
        self.0[tick.stream] = self.0[tick.stream].max(tick.count);
    }

    pub(crate) fn join(&mut self, other: &Self) {
        other.ticks().for_each(|tick| self.include(tick));
    }

    /// The last included entry of each stream.
    pub(crate) fn ticks(&self) -> impl Iterator<Item = Tick> + '_ {
        let all = self
            .0
            .iter()
            .enumerate()
            .map(|(stream, &count)| Tick { stream, count });
        all.filter(|tick| tick.count > 0)
    }

    /// An entry of `other` that this clock does not include.
    pub(crate) fn first_missing(&self, other: &Self) -> Option<Tick> {
        other.ticks().find(|tick| !self.includes(*tick))
    }
}
