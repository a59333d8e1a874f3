//! The rows of the GPU table in `docs/performance.md`, and their names on the command line.

mod launches;
mod pipelines;
mod requests;
mod transfers;

use crate::Result;
use crate::client::Gpu;
use crate::meter::Figures;
use crate::support::ROUNDS;

#[derive(Clone, Copy)]
pub(crate) struct Scale {
    rounds: usize,
    /// Empty launches in a round. Longer work runs fewer times.
    trips: usize,
    /// Chains, transfers or pipelines in a round.
    runs: usize,
    transfer_rounds: usize,
    transfer_mib: usize,
    /// Each task's requests in a batch.
    requests: u32,
}

impl Scale {
    pub(crate) const FULL: Self = Self {
        rounds: ROUNDS,
        trips: 1000,
        runs: 4,
        transfer_rounds: ROUNDS,
        transfer_mib: 256,
        requests: 10,
    };
    /// The timing model gives a transfer the same time in every round.
    pub(crate) const MODEL: Self = Self {
        transfer_rounds: 3,
        ..Self::FULL
    };
    /// The transfer is still large enough for the widest staging.
    pub(crate) const SHORT: Self = Self {
        rounds: 1,
        trips: 50,
        runs: 1,
        transfer_rounds: 1,
        transfer_mib: 17,
        requests: 2,
    };
}

#[derive(Clone, Copy)]
enum Work {
    Empty,
    /// A kernel of this many microseconds.
    Pause(u32),
    Chain,
    PinnedTransfers,
    VecTransfers,
    Request,
    Tasks {
        multi_thread: bool,
    },
    Pipeline {
        shared: bool,
    },
}

/// One kind of work, which every contender does in turn.
#[derive(Clone, Copy)]
pub(crate) struct Row {
    pub(crate) group: &'static str,
    pub(crate) name: &'static str,
    work: Work,
}

const fn row(group: &'static str, name: &'static str, work: Work) -> Row {
    Row { group, name, work }
}

/// Rows always run in this order. Devices cannot stop sharing a failure domain, so that comes last.
#[rustfmt::skip]
pub(crate) const ROWS: [Row; 12] = [
    row("launches", "empty", Work::Empty),
    row("launches", "200us", Work::Pause(200)),
    row("launches", "1ms", Work::Pause(1000)),
    row("launches", "100ms", Work::Pause(100_000)),
    row("launches", "chain", Work::Chain),
    row("transfers", "pinned", Work::PinnedTransfers),
    row("transfers", "vec", Work::VecTransfers),
    row("requests", "request", Work::Request),
    row("requests", "tasks", Work::Tasks { multi_thread: false }),
    row("requests", "tasks-multi", Work::Tasks { multi_thread: true }),
    row("pipelines", "pipeline", Work::Pipeline { shared: false }),
    row("pipelines", "pipeline-shared", Work::Pipeline { shared: true }),
];

impl Row {
    pub(crate) fn is_named(&self, name: &str) -> bool {
        name == self.name || name == self.group
    }

    /// Prints the row's tables, and gives their figures. A row that is skipped has none.
    pub(crate) async fn run(self, gpu: &Gpu, scale: Scale) -> Result<Vec<Figures>> {
        match self.work {
            Work::Empty => launches::empty_kernel(gpu, scale).await,
            Work::Pause(micros) => launches::long_kernel(gpu, scale, micros).await,
            Work::Chain => launches::chain(gpu, scale).await,
            Work::PinnedTransfers => transfers::pinned(gpu, scale).await,
            Work::VecTransfers => transfers::pageable(gpu, scale).await,
            Work::Request => requests::single(gpu, scale).await,
            Work::Tasks { multi_thread } => requests::tasks(gpu, scale, multi_thread).await,
            Work::Pipeline { shared } => pipelines::pipeline(gpu, scale, shared).await,
        }
    }
}
