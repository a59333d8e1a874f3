//! Making a graph of what has been recorded.

use std::collections::HashMap;
use std::sync::Arc;

use super::Graph;
use super::builder::{GraphBuilder, Recorded};
use crate::backend::graph::{Node, fill_by_doubling, is_word_fill};
use crate::runtime::DeviceCore;
use crate::runtime::ops::Plan;
use crate::types::error::{Error, Result};
use crate::types::region::{Access, Region};

/// A replay orders each range on the caller's thread and under the device's lock, which for this many
/// takes tens of milliseconds. It leaves room for the weights of the largest models.
const MAX_RANGES: usize = 1 << 16;

const BUILDING: &str = "building a graph";

impl GraphBuilder {
    /// Makes the graph. On CUDA the driver compiles it, on a worker.
    ///
    /// # Errors
    /// [`InvalidArgument`](crate::ErrorKind::InvalidArgument) if it uses more than 65,536 separate
    /// ranges of memory. Slices that adjoin and are used alike count as one.
    /// [`OutOfMemory`](crate::ErrorKind::OutOfMemory) if the device has no room for it,
    /// [`DeviceLost`](crate::ErrorKind::DeviceLost) after a fault, and
    /// [`Shutdown`](crate::ErrorKind::Shutdown) once the platform is shut down. Also the error of a CUDA
    /// closure.
    ///
    /// # Cancel safety
    /// Dropping the future discards the graph.
    #[doc(alias = "cuGraphInstantiate")]
    pub async fn build(mut self) -> Result<Graph> {
        self.device.check_open(BUILDING)?;
        if self.commands.is_empty() {
            let recording = Arc::new(self.recording);
            return Ok(Graph {
                recording,
                plan: None,
            });
        }
        if self.device.core.backend.graph_maker().is_some() {
            let replaced = self.replace_odd_fills().await;
            replaced.map_err(|error| error.during(BUILDING))?;
        }
        let ranges = self.recording.footprint.accesses().count();
        if ranges > MAX_RANGES {
            let message = format!(
                "its {ranges} separate ranges of memory are over the limit of {MAX_RANGES}; split it"
            );
            return Err(self.device.core.failed(BUILDING, Error::invalid(message)));
        }
        self.recording.footprint.exclude_itself(&self.device.core);
        let (mut nodes, mut variable) = (Vec::new(), Vec::new());
        for (index, command) in self.commands.into_iter().enumerate() {
            if command.varying.is_some() || !command.patches.is_empty() {
                variable.push((index, command.patches));
            }
            (self.recording.varying).extend(command.varying.map(|varying| (index, varying)));
            nodes.push(command.node);
        }
        // The worker holds the memory too, in case this future is dropped.
        let (nodes, recording) = (Arc::<[Node]>::from(nodes), Arc::new(self.recording));
        let make = move |device: &DeviceCore| {
            let work = (nodes.clone(), recording.footprint.peers(device));
            let variable = (variable.clone(), &recording.defaults);
            // SAFETY: each node was checked and added to the footprint, and each odd fill that is left
            // is variable.
            let plan = unsafe { Plan::new(device, work, variable, self.label.clone())? };
            Ok(Graph {
                recording: recording.clone(),
                plan: Some(Arc::new(plan)),
            })
        };
        self.device.core.call(BUILDING, make).await
    }

    /// Turns each fill that a driver's graph has no node for into copies: one from a seed that the
    /// graph keeps on the device, then some that double what is filled.
    async fn replace_odd_fills(&mut self) -> Result<()> {
        let mut seeds = HashMap::<Vec<u8>, Region>::new();
        for command in std::mem::take(&mut self.commands) {
            let (dst, (bytes, doublings)) = match &command.node {
                Node::Fill { pattern, dst }
                    if !is_word_fill(pattern, *dst) && command.varying.is_none() =>
                {
                    (*dst, fill_by_doubling(pattern, *dst))
                }
                _ => {
                    self.commands.push(command);
                    continue;
                }
            };
            let seed = match seeds.get(&bytes) {
                Some(seed) => *seed,
                None => {
                    let buffer = self.device.alloc_from::<u8>(bytes.clone()).await?;
                    self.uses(&[(buffer.raw.place(), Access::Read)], [buffer.raw.clone()]);
                    *seeds.entry(bytes).or_insert(buffer.raw.region)
                }
            };
            let copies = [(seed, dst.part(0, seed.len))].into_iter().chain(doublings);
            let nodes = copies.map(|(src, dst)| Node::Copy {
                src: src.into(),
                dst: dst.into(),
            });
            self.commands.extend(nodes.map(Recorded::fixed));
        }
        Ok(())
    }
}
