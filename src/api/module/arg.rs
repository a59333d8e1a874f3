//! The arguments of a launch.

use std::any::type_name;
use std::fmt;

use bytemuck::NoUninit;
use smallvec::SmallVec;

use crate::api::memory::buffer::{Buffer, Element, RawBuffer};
use crate::types::region::Access;
use crate::types::signature::{Scalar, scalar_of};
use crate::types::variable::VariableId;

/// A null pointer, as an argument.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Null;

/// One argument of a launch: a [`NoUninit`] value, a [`Buffer`], or [`Null`].
///
/// A tuple of those converts by itself. Make an `Arg` to build a list at run time, or to declare
/// the buffers that a struct points to:
///
/// ```
/// use stream_executor::Arg;
///
/// #[derive(Clone, Copy, bytemuck::NoUninit)]
/// #[repr(C)]
/// struct Params {
///     input: u64,
///     output: u64,
/// }
///
/// # #[tokio::main] async fn main() -> stream_executor::Result<()> {
/// # let device = stream_executor::Device::open("host").await?;
/// let (a, c) = (device.alloc::<f32>(8).await?, device.alloc::<f32>(8).await?);
/// let params = Params { input: a.device_ptr().unwrap(), output: c.device_ptr().unwrap() };
/// let args = vec![Arg::new(8), Arg::new(params).reads(&a).writes(&c)];
/// assert_eq!(format!("{:?}", args[0]), "i32");
/// # Ok(()) }
/// ```
#[derive(Clone)]
#[must_use]
pub struct Arg {
    pub(crate) value: Value,
    /// The type of the value, or of the buffer's elements.
    pub(crate) scalar: Option<Scalar>,
    type_name: &'static str,
    pub(crate) declared: Vec<(RawBuffer, Access)>,
    /// The graph scalar that this argument stands for, if any. `value` is then that scalar's
    /// default.
    pub(crate) varies: Option<VariableId>,
}

#[derive(Clone)]
pub(crate) enum Value {
    Bytes(SmallVec<[u8; 16]>),
    /// With the access that the caller states, if any.
    Buffer(RawBuffer, Option<Access>),
    Null,
}

impl Arg {
    /// A value, a buffer or [`Null`], as an argument.
    pub fn new(value: impl Into<Self>) -> Self {
        value.into()
    }

    /// Declares that the kernel reads `buffer` through a pointer in this argument. The launch keeps
    /// the buffer alive, and is ordered against other work on it.
    pub fn reads<T: Element>(mut self, buffer: &Buffer<T>) -> Self {
        self.declared.push((buffer.raw.clone(), Access::Read));
        self
    }

    /// Declares that the kernel writes `buffer`, and may read it, through a pointer in this argument.
    pub fn writes<T: Element>(mut self, buffer: &Buffer<T>) -> Self {
        self.declared.push((buffer.raw.clone(), Access::ReadWrite));
        self
    }

    pub(crate) fn buffer<T: Element>(buffer: Buffer<T>, access: Option<Access>) -> Self {
        Self::of::<T>(Value::Buffer(buffer.raw, access))
    }

    fn of<T: 'static>(value: Value) -> Self {
        Self {
            value,
            scalar: scalar_of::<T>(),
            type_name: type_name::<T>(),
            declared: Vec::new(),
            varies: None,
        }
    }
}

impl<T: NoUninit> From<T> for Arg {
    fn from(value: T) -> Self {
        Self::of::<T>(Value::Bytes(SmallVec::from_slice(bytemuck::bytes_of(
            &value,
        ))))
    }
}

impl<T: Element> From<Buffer<T>> for Arg {
    fn from(buffer: Buffer<T>) -> Self {
        Self::buffer(buffer, None)
    }
}

impl<T: Element> From<&Buffer<T>> for Arg {
    fn from(buffer: &Buffer<T>) -> Self {
        Self::buffer(buffer.clone(), None)
    }
}

impl From<Null> for Arg {
    fn from(_: Null) -> Self {
        Self::of::<Null>(Value::Null)
    }
}

/// Names its type, as messages do.
impl fmt::Debug for Arg {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.value {
            Value::Bytes(_) if self.scalar.is_some() => f.write_str(self.type_name),
            Value::Bytes(bytes) => write!(f, "{} ({} bytes)", self.type_name, bytes.len()),
            Value::Buffer(..) => write!(f, "a buffer of {}", self.type_name),
            Value::Null => f.write_str("a null pointer"),
        }
    }
}

/// The arguments of a launch: a tuple of up to 32 things that convert to [`Arg`], or a `Vec<Arg>`.
pub trait LaunchArgs: sealed::WithArgs {}

impl<T: sealed::WithArgs> LaunchArgs for T {}

pub(crate) mod sealed {
    use super::Arg;

    pub trait WithArgs {
        fn with_args<R>(self, take: impl FnOnce(&[Arg]) -> R) -> R;
    }

    impl WithArgs for Vec<Arg> {
        fn with_args<R>(self, take: impl FnOnce(&[Arg]) -> R) -> R {
            take(&self)
        }
    }

    macro_rules! tuples {
        ($($each:ident)*) => {
            impl<$($each: Into<Arg>),*> WithArgs for ($($each,)*) {
                #[allow(non_snake_case, reason = "each value is named after its type")]
                fn with_args<R>(self, take: impl FnOnce(&[Arg]) -> R) -> R {
                    let ($($each,)*) = self;
                    take(&[$($each.into()),*])
                }
            }
            tuples!(@shorter $($each)*);
        };
        (@shorter) => {};
        (@shorter $first:ident $($rest:ident)*) => { tuples!($($rest)*); };
    }
    tuples!(A0 A1 A2 A3 A4 A5 A6 A7 B0 B1 B2 B3 B4 B5 B6 B7 C0 C1 C2 C3 C4 C5 C6 C7 D0 D1 D2 D3 D4 D5 D6 D7);
}
