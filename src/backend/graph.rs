//! The nodes of a recorded graph, and the traits for a driver that has native graphs.

use std::any::Any;
use std::sync::Arc;

use smallvec::SmallVec;

use super::Function;
pub(crate) use super::common::fill_by_doubling;
use crate::types::args::ArgPack;
use crate::types::dims::LaunchShape;
use crate::types::error::Result;
use crate::types::region::Region;
use crate::types::rows::Rows;

/// A [`Command`](super::Command) that owns its arguments. No region in a node is empty.
#[derive(Clone)]
pub(crate) enum Node {
    Launch {
        function: Arc<dyn Function>,
        shape: LaunchShape,
        args: ArgPack,
    },
    Copy {
        src: Rows,
        dst: Rows,
    },
    Fill {
        pattern: SmallVec<[u8; 16]>,
        dst: Region,
    },
    /// Only a [`GraphMaker`] can run it.
    Captured(Arc<dyn Capture>),
}

/// Code that submits work to the driver directly, while a graph is being made of that work.
pub(crate) trait Capture: Send + Sync {
    /// Calls the code with what [`NativeQueue::lend`](super::NativeQueue::lend) would. It does not unwind.
    fn run(&self, queue: &dyn Any) -> Result<()>;

    /// Drops the code, which will not be called again.
    fn finish(&self);
}

/// Whether a fill is of aligned words of 1, 2 or 4 bytes, for which every driver has a command.
pub(crate) fn is_word_fill(pattern: &[u8], dst: Region) -> bool {
    matches!(pattern.len(), 1 | 2 | 4) && dst.offset.is_multiple_of(pattern.len())
}

/// A device whose driver can run many commands from one call.
pub(crate) trait GraphMaker {
    /// Builds a graph that runs `nodes` one after another. The graph keeps `nodes` alive.
    ///
    /// # Safety
    /// `nodes` is not empty, and each fill satisfies [`is_word_fill`]. The functions belong to this
    /// device, and their arguments match. The device can access the regions, which stay alive
    /// during the call.
    unsafe fn instantiate(&self, nodes: Arc<[Node]>) -> Result<Box<dyn Executable>>;
}

/// A driver's graph, ready for [`NativeQueue::replay`](super::NativeQueue::replay).
pub(crate) trait Executable: Any + Send {
    /// Gives another size and other arguments to a launch, for the replays that are queued from now on.
    ///
    /// # Safety
    /// Node `index` is a launch, for whose kernel these have been checked. It is scheduled alike.
    unsafe fn set_launch(&mut self, index: usize, shape: LaunchShape, args: &ArgPack)
    -> Result<()>;

    /// Says whether the replays that are queued from now on run node `index`, which is a launch.
    fn set_enabled(&mut self, index: usize, is_enabled: bool) -> Result<()>;
}
