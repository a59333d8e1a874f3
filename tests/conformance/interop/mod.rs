//! Working beside code that uses cudarc, and the dedicated streams that such code needs.

#[cfg(feature = "cuda")]
mod adoption;
#[cfg(feature = "cuda")]
mod application;
#[cfg(feature = "cuda")]
mod captures;
#[cfg(feature = "cuda")]
mod closures;
#[cfg(feature = "cuda")]
mod cublas;
mod dedicated;
#[cfg(feature = "cuda")]
mod failures;
#[cfg(feature = "cuda")]
mod imports;
#[cfg(feature = "cuda")]
mod lifetimes;

pub(crate) fn cases() -> Vec<crate::harness::Case> {
    let modules = [
        dedicated::cases(),
        #[cfg(feature = "cuda")]
        closures::cases(),
        #[cfg(feature = "cuda")]
        captures::cases(),
        #[cfg(feature = "cuda")]
        failures::cases(),
        #[cfg(feature = "cuda")]
        lifetimes::cases(),
        #[cfg(feature = "cuda")]
        imports::cases(),
        #[cfg(feature = "cuda")]
        adoption::cases(),
        #[cfg(feature = "cuda")]
        cublas::cases(),
    ];
    modules.into_iter().flatten().collect()
}
