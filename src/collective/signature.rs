//! What the ranks must agree on about a call.

use std::any::TypeId;
use std::fmt;

use half::{bf16, f16};
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum DataType {
    I8,
    U8,
    I16,
    U16,
    I32,
    U32,
    I64,
    U64,
    F16,
    Bf16,
    F32,
    F64,
    /// Any other element, which is known only by its size.
    Opaque(usize),
}

impl DataType {
    pub(crate) fn of<T: 'static>() -> Self {
        let numbers = [
            (TypeId::of::<i8>(), Self::I8),
            (TypeId::of::<u8>(), Self::U8),
            (TypeId::of::<i16>(), Self::I16),
            (TypeId::of::<u16>(), Self::U16),
            (TypeId::of::<i32>(), Self::I32),
            (TypeId::of::<u32>(), Self::U32),
            (TypeId::of::<i64>(), Self::I64),
            (TypeId::of::<u64>(), Self::U64),
            (TypeId::of::<f16>(), Self::F16),
            (TypeId::of::<bf16>(), Self::Bf16),
            (TypeId::of::<f32>(), Self::F32),
            (TypeId::of::<f64>(), Self::F64),
        ];
        let found = numbers.into_iter().find(|(id, _)| *id == TypeId::of::<T>());
        found.map_or(Self::Opaque(size_of::<T>()), |(_, number)| number)
    }

    pub(super) fn bytes(self) -> usize {
        match self {
            Self::I8 | Self::U8 => 1,
            Self::I16 | Self::U16 | Self::F16 | Self::Bf16 => 2,
            Self::I32 | Self::U32 | Self::F32 => 4,
            Self::I64 | Self::U64 | Self::F64 => 8,
            Self::Opaque(bytes) => bytes,
        }
    }
}

impl fmt::Display for DataType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Opaque(bytes) => write!(f, "elements of {bytes} bytes"),
            number => f.write_str(&format!("{number:?}").to_lowercase()),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Operator {
    Sum,
    Product,
    Min,
    Max,
    Average,
}

/// A call that every rank makes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Kind {
    /// The first call of each communicator, in which its engine connects.
    Join,
    Barrier,
    AllReduce(Operator),
    Reduce(Operator, usize),
    AllGather,
    ReduceScatter(Operator),
    Broadcast(usize),
    AllToAll,
}

impl Kind {
    pub(crate) fn operator(self) -> Option<Operator> {
        match self {
            Self::AllReduce(it) | Self::Reduce(it, _) | Self::ReduceScatter(it) => Some(it),
            Self::Join | Self::Barrier | Self::AllGather | Self::Broadcast(_) | Self::AllToAll => {
                None
            }
        }
    }

    pub(crate) fn root(self) -> Option<usize> {
        match self {
            Self::Reduce(_, root) | Self::Broadcast(root) => Some(root),
            Self::Join | Self::Barrier | Self::AllGather | Self::AllToAll => None,
            Self::AllReduce(_) | Self::ReduceScatter(_) => None,
        }
    }
}

/// Some elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Shape {
    pub(crate) data: DataType,
    pub(crate) count: usize,
}

impl Shape {
    pub(crate) const NONE: Self = Self {
        data: DataType::U8,
        count: 0,
    };

    pub(super) fn bytes(self) -> usize {
        self.count * self.data.bytes()
    }
}

impl fmt::Display for Shape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.count, self.data)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Direction {
    Send,
    Receive,
}

/// One side of a transfer between two ranks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct TransferShape {
    pub(crate) direction: Direction,
    pub(crate) peer: usize,
    pub(crate) shape: Shape,
}

impl fmt::Display for TransferShape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.direction {
            Direction::Send => write!(f, "send of {} to rank {}", self.shape, self.peer),
            Direction::Receive => write!(f, "receive of {} from rank {}", self.shape, self.peer),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Signature {
    /// If a buffer has a part for each rank, the shape is that of one part.
    Collective(Kind, Shape),
    /// Sends and receives that run side by side.
    Transfers(Vec<TransferShape>),
}

impl Signature {
    pub(super) const JOIN: Self = Self::Collective(Kind::Join, Shape::NONE);

    /// What spans, timelines and messages call each kind of call.
    pub(super) const NAMES: [&str; 11] = [
        "join",
        "barrier",
        "all-reduce",
        "reduce",
        "all-gather",
        "reduce-scatter",
        "broadcast",
        "all-to-all",
        "send",
        "receive",
        "exchange",
    ];

    /// Its place in [`NAMES`](Self::NAMES).
    pub(super) fn name_index(&self) -> usize {
        match self {
            Self::Collective(Kind::Join, _) => 0,
            Self::Collective(Kind::Barrier, _) => 1,
            Self::Collective(Kind::AllReduce(_), _) => 2,
            Self::Collective(Kind::Reduce(..), _) => 3,
            Self::Collective(Kind::AllGather, _) => 4,
            Self::Collective(Kind::ReduceScatter(_), _) => 5,
            Self::Collective(Kind::Broadcast(_), _) => 6,
            Self::Collective(Kind::AllToAll, _) => 7,
            Self::Transfers(transfers) => match transfers[..] {
                [only] if only.direction == Direction::Send => 8,
                [_] => 9,
                _ => 10,
            },
        }
    }

    pub(crate) fn name(&self) -> &'static str {
        Self::NAMES[self.name_index()]
    }

    /// How many things it does with `peer`: one collective, or each of its transfers.
    pub(super) fn dealings_with(&self, peer: usize) -> u64 {
        match self {
            Self::Collective(..) => 1,
            Self::Transfers(all) => all.iter().filter(|it| it.peer == peer).count() as u64,
        }
    }

    /// The part of it that concerns `peer`, if any does.
    pub(super) fn part_for(&self, peer: usize) -> Option<Self> {
        let Self::Transfers(all) = self else {
            return Some(self.clone());
        };
        let part = Vec::from_iter(all.iter().copied().filter(|it| it.peer == peer));
        (!part.is_empty()).then_some(Self::Transfers(part))
    }
}

impl fmt::Display for Signature {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Collective(Kind::Join | Kind::Barrier, _) => f.write_str(self.name()),
            Self::Collective(kind, shape) => {
                write!(f, "{} of {shape}", self.name())?;
                if let Some(operator) = kind.operator() {
                    write!(f, " by {}", format!("{operator:?}").to_lowercase())?;
                }
                (kind.root()).map_or(Ok(()), |root| write!(f, " with root {root}"))
            }
            Self::Transfers(transfers) => match &transfers[..] {
                [only] => only.fmt(f),
                all => write!(f, "exchange of {} transfers", all.len()),
            },
        }
    }
}
