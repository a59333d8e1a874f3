//! What a kernel takes, as far as its form tells.

use std::any::TypeId;

/// A number type that both C and Rust have.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Scalar {
    Bool,
    /// Also plain `char`.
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
}

impl Scalar {
    /// The scalar that `T` is, if it is one.
    pub(crate) fn of<T: 'static>() -> Option<Self> {
        let wide = size_of::<usize>() == 8;
        let id = TypeId::of::<T>();
        macro_rules! find {
            ($($rust:ty => $scalar:expr,)*) => {
                $(if id == TypeId::of::<$rust>() { Some($scalar) } else)* { None }
            };
        }
        find! {
            bool => Self::Bool,
            i8 => Self::I8,
            u8 => Self::U8,
            i16 => Self::I16,
            u16 => Self::U16,
            i32 => Self::I32,
            u32 => Self::U32,
            i64 => Self::I64,
            u64 => Self::U64,
            isize => if wide { Self::I64 } else { Self::I32 },
            usize => if wide { Self::U64 } else { Self::U32 },
            half::f16 => Self::F16,
            half::bf16 => Self::Bf16,
            f32 => Self::F32,
            f64 => Self::F64,
        }
    }

    pub(crate) fn size(self) -> usize {
        match self {
            Self::Bool | Self::I8 | Self::U8 => 1,
            Self::I16 | Self::U16 | Self::F16 | Self::Bf16 => 2,
            Self::I32 | Self::U32 | Self::F32 => 4,
            Self::I64 | Self::U64 | Self::F64 => 8,
        }
    }

    pub(crate) fn is_float(self) -> bool {
        matches!(self, Self::F16 | Self::Bf16 | Self::F32 | Self::F64)
    }

    /// Whether a value of this type may be passed for one of `taken`. Signedness may differ.
    pub(crate) fn passes_for(self, taken: Self) -> bool {
        self == taken || self.size() == taken.size() && !self.is_float() && !taken.is_float()
    }
}

/// One parameter of a kernel.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Param {
    /// The type as the kernel's author would write it, for messages: `const float*`.
    pub(crate) spelling: String,
    pub(crate) kind: ParamKind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ParamKind {
    Scalar(Scalar),
    Pointer {
        /// `None` for `void` and for anything that is not a scalar.
        pointee: Option<Scalar>,
        /// The alignment that the pointee needs; 1 where it is not known.
        align: usize,
        constant: bool,
    },
    /// A struct, union, vector or enum, passed by value.
    Aggregate {
        size: usize,
    },
    /// Passed by value, and nothing more is known.
    #[cfg_attr(
        not(feature = "opencl"),
        allow(dead_code, reason = "only OpenCL has such")
    )]
    Opaque,
    /// Only the size is known: it may be a number, a pointer or a struct.
    Untyped {
        size: usize,
    },
    /// Not even its size is known.
    Unknown,
}

impl ParamKind {
    pub(crate) const POINTER_BYTES: usize = 8;

    /// The bytes that an argument takes, where that is known.
    pub(crate) fn size(self) -> Option<usize> {
        match self {
            Self::Scalar(scalar) => Some(scalar.size()),
            Self::Pointer { .. } => Some(Self::POINTER_BYTES),
            Self::Aggregate { size } | Self::Untyped { size } => Some(size),
            Self::Opaque | Self::Unknown => None,
        }
    }
}

/// A kernel that a module holds.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct KernelInfo {
    /// The C++ name, with namespaces and template arguments and without parameters: `ns::sgemm<32>`.
    pub(crate) name: String,
    /// The name in the compiled image.
    pub(crate) symbol: String,
    /// `None` where the form does not tell.
    pub(crate) params: Option<Vec<Param>>,
    /// Bytes of static `__shared__` memory, where known.
    pub(crate) static_shared_bytes: Option<u32>,
    /// The most threads that a block may have, where the kernel has a bound of its own.
    pub(crate) max_threads: Option<u32>,
    /// The one block that it can be launched with, if it has such a rule.
    pub(crate) required_block: Option<[u32; 3]>,
}

impl KernelInfo {
    /// A kernel of which nothing is known but a name, which is also its symbol.
    pub(crate) fn named(name: String) -> Self {
        Self {
            symbol: name.clone(),
            name,
            params: None,
            static_shared_bytes: None,
            max_threads: None,
            required_block: None,
        }
    }
}
