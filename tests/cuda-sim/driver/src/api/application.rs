//! What an application does through cudarc's safe layer, and the library itself never does.

use cuda_sim::code::Code;

use crate::call::call;
use crate::ffi::Out;
use crate::state::{Handle, State};
use crate::timing::timed;
use crate::violation::require;

/// `CU_STREAM_LEGACY`. The null stream means the same.
const LEGACY: Handle = 1;
/// The handle that device 0's legacy stream goes by; the other devices' follow it.
const FIRST_LEGACY: Handle = 0xd000;

impl State {
    /// The stream that `handle` names in this thread's context. The legacy stream orders nothing
    /// implicitly, which is right for non-blocking streams and strict for the rest.
    pub(crate) fn named_stream(&mut self, handle: Handle) -> Handle {
        if handle > 2 {
            return handle;
        }
        require!(
            self.has_application && handle <= LEGACY,
            "the default stream {handle:#x} synchronises implicitly: create a stream"
        );
        let device = self.current();
        let own = FIRST_LEGACY + 16 * device;
        if !self.streams.iter().any(|stream| stream.handle == Some(own)) {
            let index = self.unnamed_stream(device);
            self.streams[index].handle = Some(own);
        }
        own
    }
}

#[unsafe(no_mangle)]
extern "C" fn cuCtxSynchronize() -> Code {
    timed!(synchronize_context());
    call(c"cuCtxSynchronize", |sim| {
        let device = sim.healthy_current()?;
        sim.unsafe_during_capture()?;
        let submitted = sim.submitted_to(device);
        sim.tally.spinning_waits += u64::from(!sim.has_finished(&submitted));
        sim.wait(device, &submitted, None)?;
        sim.observe(&submitted);
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuStreamIsCapturing(stream: Handle, status: Out<u32>) -> Code {
    timed!(capture_status(status));
    call(c"cuStreamIsCapturing", |sim| {
        let index = sim.stream(stream)?;
        // None, active or invalidated.
        let capture = sim.streams[index].capture.as_ref();
        status.set(capture.map_or(0, |capture| 1 + u32::from(capture.broken)));
        Ok(())
    })
}
