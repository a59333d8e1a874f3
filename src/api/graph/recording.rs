//! What a graph's handles hold, and how the values of one replay change it.

use std::ops::Range;
use std::sync::Arc;

use smallvec::{SmallVec, smallvec};

use super::call::Call;
use super::footprint::Footprint;
use super::variables::{Given, GraphValue};
use crate::api::memory::buffer::RawBuffer;
use crate::api::module::bind::Accesses;
use crate::backend::graph::Node;
use crate::runtime::ops::{Changes, Values};
use crate::runtime::{DeviceCore, Place};
use crate::types::dims::{LaunchDims, Scheduling};
use crate::types::error::{Error, Result};
use crate::types::region::{Access, Region};

/// The part of a graph that its handles hold, and its queued replays do not.
pub(crate) struct Recording {
    /// No other graph of the process has this number.
    pub(super) id: u64,
    pub(super) device: Arc<DeviceCore>,
    /// Where each scalar is in `defaults`.
    pub(super) scalars: Vec<Range<usize>>,
    pub(super) defaults: Values,
    /// These do not overlap.
    pub(super) replaceable: Vec<Replaceable>,
    /// The default of each launch size that a replay can choose.
    pub(super) dims: Vec<LaunchDims>,
    /// The calls that a replay can change, in order, each with the index of its node.
    pub(super) varying: Vec<(usize, Varying)>,
    pub(super) footprint: Footprint,
    /// `footprint` keeps the same memory alive. These handles tell the pool that a user holds it,
    /// so that no allocation waits for it to be freed.
    pub(super) buffers: Vec<RawBuffer>,
}

/// A buffer that a replay can replace.
pub(super) struct Replaceable {
    pub(super) default: RawBuffer,
    /// Whether a command uses only a part of it, so that its replacement must be just as long.
    pub(super) is_divided: bool,
}

/// A call that uses a replaceable buffer, or has a launch size that a replay can choose.
pub(super) struct Varying {
    pub(super) call: Call,
    /// For each of the call's buffers, the index of the replaceable one that it lies in.
    pub(super) within: SmallVec<[Option<usize>; 8]>,
    /// How the blocks of a launch are scheduled, which no replay can change.
    pub(super) scheduling: Option<Scheduling>,
}

/// What one replay has been given.
pub(super) struct Bound {
    pub(super) scalars: Values,
    buffers: SmallVec<[Option<RawBuffer>; 4]>,
    dims: SmallVec<[Option<Box<LaunchDims>>; 4]>,
}

impl Recording {
    pub(super) fn new(id: u64, device: Arc<DeviceCore>) -> Self {
        let (scalars, defaults, replaceable, varying, footprint, buffers) = Default::default();
        Self {
            id,
            device,
            scalars,
            defaults,
            replaceable,
            dims: Vec::new(),
            varying,
            footprint,
            buffers,
        }
    }

    /// Returns the index of the replaceable buffer that holds all of `place`.
    pub(super) fn holder_of(&self, place: Place<'_>) -> Option<usize> {
        (self.replaceable.iter()).position(|it| it.default.contains(place))
    }

    /// Whether `buffer` shares a byte with a replaceable one.
    pub(super) fn may_move(&self, buffer: &RawBuffer) -> bool {
        (self.replaceable.iter()).any(|it| it.default.overlaps(buffer))
    }

    /// Sorts the values for one replay.
    pub(super) fn bind(&self, values: impl IntoIterator<Item = GraphValue>) -> Result<Bound> {
        let mut bound = Bound {
            scalars: self.defaults.clone(),
            buffers: smallvec![None; self.replaceable.len()],
            dims: smallvec![None; self.dims.len()],
        };
        let mut is_given: SmallVec<[bool; 16]> = smallvec![false; self.scalars.len()];
        for (number, GraphValue { id, given }) in (1..).zip(values) {
            let noun = given.noun();
            let refuse = |why: &str| {
                Err(Error::invalid(format!(
                    "value {number} is for a {noun} {why}"
                )))
            };
            if id.graph != self.id {
                return refuse("of another graph");
            }
            let is_repeat = match given {
                Given::Scalar(bytes) => {
                    bound.scalars[self.scalars[id.index].clone()].copy_from_slice(&bytes);
                    std::mem::replace(&mut is_given[id.index], true)
                }
                Given::Dims(dims) => bound.dims[id.index].replace(dims).is_some(),
                Given::Buffer(buffer) => {
                    let Replaceable {
                        default,
                        is_divided,
                    } = &self.replaceable[id.index];
                    let (own, other) = (default.region.len, buffer.region.len);
                    if *is_divided && own != other {
                        return refuse(&format!(
                            "that the graph uses in parts, so it must have {own} bytes, not {other}"
                        ));
                    }
                    bound.buffers[id.index].replace(buffer.0).is_some()
                }
            };
            if is_repeat {
                return refuse("that already has one");
            }
        }
        Ok(bound)
    }

    /// Checks each call that `bound` changes, and returns its node.
    pub(super) fn changes(&self, bound: &Bound) -> Result<Changes> {
        let mut changes = Changes::new();
        for (index, varying) in &self.varying {
            let dims = varying.call.variable_dims();
            let dims = dims.and_then(|index| bound.dims[index].as_deref());
            let mut within = varying.within.iter().flatten();
            if dims.is_some() || within.any(|&index| bound.buffers[index].is_some()) {
                let node = self.changed(varying, dims, bound);
                changes.push((
                    *index,
                    node.map_err(|error| error.during(varying.call.to_string()))?,
                ));
            }
        }
        Ok(changes)
    }

    fn changed(
        &self,
        varying: &Varying,
        given: Option<&LaunchDims>,
        bound: &Bound,
    ) -> Result<Option<Node>> {
        let mut call = varying.call.clone();
        if let (Call::Launch { dims, .. }, Some(given)) = (&mut call, given) {
            **dims = *given;
        }
        for (buffer, within) in call.buffers().into_iter().zip(&varying.within) {
            if let Some((other, region)) = self.moved(buffer.region, *within, bound) {
                *buffer = other.clone();
                buffer.region = region;
            }
        }
        let mut accesses = Accesses::new();
        let node = call.check((&self.device, self.id), &mut accesses)?;
        // The replay would count as having written it, and so end its poison.
        let is_owed = |(place, access): &&(Place<'_>, _)| {
            *access == Access::Overwrite && place.region.len > 0
        };
        if let (None, Some((place, _))) = (&node, accesses.iter().find(is_owed)) {
            return Err(Error::invalid(format!(
                "with no threads it cannot write argument {}, which is `as_write`; give that `as_scratch`",
                place.argument
            )));
        }
        match &node {
            Some(Node::Launch { shape, .. }) if Some(shape.scheduling) != varying.scheduling => {
                Err(Error::invalid(
                    "it must be cooperative, in clusters and programmatic just as it was recorded",
                ))
            }
            _ => Ok(node),
        }
    }

    /// Returns the buffer and the bytes that take the place of `region`, if that lies `within` a
    /// buffer which `bound` replaces.
    fn moved<'a>(
        &self,
        region: Region,
        within: Option<usize>,
        bound: &'a Bound,
    ) -> Option<(&'a RawBuffer, Region)> {
        let (default, other) = (
            self.replaceable[within?].default.region,
            bound.buffers[within?].as_ref()?,
        );
        Some(match region == default {
            true => (other, other.region),
            false => (
                other,
                other
                    .region
                    .part(region.offset - default.offset, region.len),
            ),
        })
    }

    /// Lists the accesses of a replay.
    pub(super) fn accesses<'a>(&'a self, bound: &'a Bound) -> Accesses<'a> {
        Accesses::from_iter(
            self.footprint
                .accesses()
                .map(|(mut place, access, within)| {
                    if let Some((other, region)) = self.moved(place.region, within, bound) {
                        (place.storage, place.region) = (other.place().storage, region);
                    }
                    (place, access)
                }),
        )
    }
}
