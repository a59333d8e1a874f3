//! Work whose time is not yet known, because it is behind an NCCL call that a peer has yet to match.
//!
//! Such a stream is *held*. Each later entry is kept as a step, which has the time of its own call,
//! and the steps are replayed in order once the stream can go on.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering::{AcqRel, Release};

use super::Call;
use super::streams::Stream;

/// Works out the time of one entry, or gives `false` if it cannot yet.
type Step = Box<dyn FnMut(&Stream) -> bool + Send>;

/// The held streams, each with its steps.
pub(super) type Backlog = Vec<(Arc<Stream>, VecDeque<Step>)>;

impl Call {
    /// Runs `entry` once the times of all the earlier entries of `stream` are known.
    pub(super) fn in_order(
        self,
        stream: &Arc<Stream>,
        entry: impl FnOnce(&Stream) + Send + 'static,
    ) {
        if !stream.is_held() {
            return entry(stream);
        }
        let mut entry = Some(entry);
        self.hold(stream, move |stream| {
            entry.take().expect("a step that has succeeded is dropped")(stream);
            true
        });
    }

    /// Holds `stream` until `step` has had its turn and has given `true`.
    pub(super) fn hold(
        self,
        stream: &Arc<Stream>,
        step: impl FnMut(&Stream) -> bool + Send + 'static,
    ) {
        let step: Step = Box::new(step);
        let mut backlog = self.model.backlog.lock();
        match backlog.iter_mut().find(|held| Arc::ptr_eq(&held.0, stream)) {
            Some((_, steps)) => steps.push_back(step),
            None => {
                stream.held.store(true, Release);
                self.device_of(stream).held.fetch_add(1, AcqRel);
                backlog.push((stream.clone(), VecDeque::from([step])));
            }
        }
        self.replay(&mut backlog);
    }

    /// Runs every step that can run, and lets go of the streams that have none left.
    pub(super) fn replay(self, backlog: &mut Backlog) {
        let mut moved = true;
        while std::mem::take(&mut moved) {
            for (stream, steps) in backlog.iter_mut() {
                while steps.pop_front_if(|step| step(stream)).is_some() {
                    moved = true;
                }
            }
        }
        for (stream, _) in backlog.extract_if(.., |held| held.1.is_empty()) {
            stream.held.store(false, Release);
            self.device_of(&stream).held.fetch_sub(1, AcqRel);
        }
    }
}
