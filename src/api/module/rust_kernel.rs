//! Kernels written as Rust closures.

/// A closure that can be a kernel: see [`ModuleSpec::rust`](crate::ModuleSpec::rust).
///
/// It takes a [`LaunchShape`](crate::LaunchShape), then up to 16 parameters, each an
/// [`Element`](crate::Element) by value, a `&[T]` or a `&mut [T]`. `Params` is inferred.
pub trait RustKernel<Params>: sealed::IntoForm<Params> {}

impl<Params, F: sealed::IntoForm<Params>> RustKernel<Params> for F {}

pub(crate) mod sealed {
    use std::any::type_name;
    use std::ptr::{NonNull, slice_from_raw_parts_mut};

    use crate::api::memory::buffer::Element;
    use crate::types::args::{ArgPack, PackedArg};
    use crate::types::dims::LaunchShape;
    use crate::types::form::{RustBody, RustForm};
    use crate::types::signature::{KernelInfo, Param, ParamKind, scalar_of};

    /// Lets a crate-private type pass through the sealed traits.
    #[allow(
        missing_debug_implementations,
        reason = "it cannot be named outside the crate"
    )]
    pub struct Made(pub(in crate::api) RustForm);

    /// A parameter, and the size of its elements if it is a slice.
    #[derive(Debug)]
    pub struct Described(Param, Option<usize>);

    #[derive(Debug)]
    pub struct Given<'a>(PackedArg<'a>);

    pub trait IntoForm<Params> {
        fn into_form(self, name: String) -> Made;
    }

    /// `Marker` only keeps the implementations apart.
    pub trait Parameter<Marker> {
        type Item<'a>;

        fn describe() -> Described;

        /// # Safety
        /// As for [`RustBody::run`], for as long as `'a`.
        unsafe fn get(given: Given<'_>) -> Self::Item<'_>;
    }

    impl<T: Element> Parameter<()> for T {
        type Item<'a> = T;

        fn describe() -> Described {
            let kind = scalar_of::<T>().map_or(
                ParamKind::Aggregate {
                    size: size_of::<T>(),
                },
                ParamKind::Scalar,
            );
            Described(
                Param {
                    spelling: type_name::<T>().to_owned(),
                    kind,
                },
                None,
            )
        }

        unsafe fn get(given: Given<'_>) -> T {
            bytemuck::pod_read_unaligned(given.0.bytes)
        }
    }

    impl<T: Element> Parameter<[(); 0]> for &[T] {
        type Item<'a> = &'a [T];

        fn describe() -> Described {
            describe_slice::<T>(type_name::<Self>(), true)
        }

        unsafe fn get(given: Given<'_>) -> &[T] {
            // SAFETY: the caller's promise; and any bytes are a valid `T`.
            unsafe { &*elements(given) }
        }
    }

    impl<T: Element> Parameter<[(); 1]> for &mut [T] {
        type Item<'a> = &'a mut [T];

        fn describe() -> Described {
            describe_slice::<T>(type_name::<Self>(), false)
        }

        unsafe fn get(given: Given<'_>) -> &mut [T] {
            // SAFETY: the caller's promise; and any bytes are a valid `T`.
            unsafe { &mut *elements(given) }
        }
    }

    fn describe_slice<T: Element>(spelling: &str, constant: bool) -> Described {
        let kind = ParamKind::Pointer {
            pointee: scalar_of::<T>(),
            align: align_of::<T>(),
            constant,
        };
        Described(
            Param {
                spelling: spelling.to_owned(),
                kind,
            },
            Some(size_of::<T>()),
        )
    }

    fn elements<T>(given: Given<'_>) -> *mut [T] {
        match given.0.buffer.filter(|region| region.len > 0) {
            Some(region) => {
                slice_from_raw_parts_mut(region.address() as *mut T, region.len / size_of::<T>())
            }
            None => slice_from_raw_parts_mut(NonNull::dangling().as_ptr(), 0),
        }
    }

    /// A closure that may be called only as [`RustBody::run`] may.
    struct ClosureBody<F>(F);

    impl<F: Fn(LaunchShape, &ArgPack) + Send + Sync> RustBody for ClosureBody<F> {
        unsafe fn run(&self, shape: LaunchShape, args: &ArgPack) {
            self.0(shape, args);
        }
    }

    fn make(
        name: String,
        described: Vec<Described>,
        body: impl Fn(LaunchShape, &ArgPack) + Send + Sync + 'static,
    ) -> Made {
        let (params, element_sizes) = described.into_iter().map(|each| (each.0, each.1)).unzip();
        let info = KernelInfo {
            params: Some(params),
            ..KernelInfo::named(name)
        };
        Made(RustForm {
            info,
            element_sizes,
            body: Box::new(ClosureBody(body)),
        })
    }

    macro_rules! closures {
        ($(($each:ident $marker:ident))*) => {
            // The first `Fn` bound lets the compiler infer the parameters. The second keeps the
            // closure from holding on to a slice.
            impl<F, $($each: Parameter<$marker>, $marker),*> IntoForm<($(($each, $marker),)*)> for F
            where
                F: Fn(LaunchShape, $($each),*) + Fn(LaunchShape, $($each::Item<'_>),*) + Send + Sync + 'static,
            {
                #[allow(unused, non_snake_case, reason = "the macro also serves no parameters")]
                #[allow(clippy::too_many_arguments, reason = "as many as the kernel has")]
                fn into_form(self, name: String) -> Made {
                    fn call<$($each),*>(kernel: impl Fn(LaunchShape, $($each),*), shape: LaunchShape, $($each: $each),*) {
                        kernel(shape, $($each),*);
                    }
                    make(name, vec![$($each::describe()),*], move |shape, args| {
                        let mut args = args.iter().map(Given);
                        $(
                            let given = args.next().expect("a launch checks the count");
                            // SAFETY: only `ClosureBody::run` calls this closure, under the same promise.
                            let $each = unsafe { <$each as Parameter<$marker>>::get(given) };
                        )*
                        call(&self, shape, $($each),*);
                    })
                }
            }
            closures!(@shorter $(($each $marker))*);
        };
        (@shorter) => {};
        (@shorter $first:tt $($rest:tt)*) => { closures!($($rest)*); };
    }
    closures!((A0 M0) (A1 M1) (A2 M2) (A3 M3) (A4 M4) (A5 M5) (A6 M6) (A7 M7) (B0 N0) (B1 N1) (B2 N2) (B3 N3) (B4 N4) (B5 N5) (B6 N6) (B7 N7));
}
