//! Layouts only: what compilers emit, and what the host and target runtimes say to each other.

#![no_std]

/// Asserts sizes and field offsets at compile time.
macro_rules! layouts {
    ($($name:ident = $size:literal { $($field:ident: $offset:literal),* })*) => {$(
        static_assertions::const_assert_eq!(size_of::<$name>(), $size);
        $(static_assertions::const_assert_eq!(core::mem::offset_of!($name, $field), $offset);)*
    )*};
}

pub mod check;
pub mod emissary;
pub mod grid;
pub mod intel;
pub mod intel_table;
pub mod liboffload;
pub mod openmp;
pub mod plugin;
pub mod protocol;
pub mod rpc;
pub mod transfer;
