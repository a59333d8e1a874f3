//! Launches, and how long a kernel takes.

use std::collections::BTreeMap;

use cuda_sim::code::Code;

use super::{Call, MODEL, Nanos};
use crate::api::launch::packed_args;
use crate::ffi::In;
use crate::state::Handle;

/// The kernels that take time. The first argument of each is a `u32` that counts this unit.
const PAUSING: [(&str, Nanos); 2] = [("probe_pause", 1_000_000), ("advance_slowly", 1000)];

/// The unit of each loaded function that is one of [`PAUSING`].
pub(super) type Pausing = BTreeMap<Handle, Nanos>;

/// Tells the model, if it is on, of a function that the strict driver has loaded.
pub(crate) fn note_function(function: Handle, name: &str) {
    if let Some(model) = &*MODEL
        && let Some((_, unit)) = PAUSING.iter().find(|kernel| kernel.0 == name)
    {
        model.pausing.lock().insert(function, *unit);
    }
}

impl Call {
    /// The factor does not apply to this time.
    pub(super) fn duration(self, function: Handle, params: In<In<u8>>, extra: In<In<u8>>) -> Nanos {
        let Some(unit) = self.model.pausing.lock().get(&function).copied() else {
            return 0;
        };
        let packed = (!extra.is_null()).then(|| packed_args(extra).0).flatten();
        let first = packed.unwrap_or_else(|| params.get(0));
        let count = u32::from_ne_bytes(std::array::from_fn(|byte| first.get(byte)));
        unit * Nanos::from(count)
    }

    pub(crate) fn launch(
        self,
        function: Handle,
        stream: Handle,
        params: In<In<u8>>,
        extra: In<In<u8>>,
    ) -> Code {
        self.queue_kernel(stream, self.duration(function, params, extra))
    }
}
