//! A kernel's parameters. The CUDA C compiler's types describe them for every form of kernel.

use std::any::TypeId;

pub(crate) use cuda_c::signature::{KernelInfo, Param, ParamKind, Scalar};

/// The scalar that `T` is, if it is one.
pub(crate) fn scalar_of<T: 'static>() -> Option<Scalar> {
    let wide = size_of::<usize>() == 8;
    let id = TypeId::of::<T>();
    macro_rules! find {
        ($($rust:ty => $scalar:expr,)*) => {
            $(if id == TypeId::of::<$rust>() { Some($scalar) } else)* { None }
        };
    }
    find! {
        bool => Scalar::Bool,
        i8 => Scalar::I8,
        u8 => Scalar::U8,
        i16 => Scalar::I16,
        u16 => Scalar::U16,
        i32 => Scalar::I32,
        u32 => Scalar::U32,
        i64 => Scalar::I64,
        u64 => Scalar::U64,
        isize => if wide { Scalar::I64 } else { Scalar::I32 },
        usize => if wide { Scalar::U64 } else { Scalar::U32 },
        half::f16 => Scalar::F16,
        half::bf16 => Scalar::Bf16,
        f32 => Scalar::F32,
        f64 => Scalar::F64,
    }
}
