//! The scalar functions, reducers and GPU kernels of evenkeel.
//!
//! What this documentation shows is for your own kernels. Hidden items are evenkeel's own, and any
//! release may change them. The traits of [`number`] and [`real`] are for bounds, not to implement.
#![no_std]
#![cfg_attr(
    target_arch = "nvptx64",
    feature(asm_experimental_arch, core_float_math, stdarch_nvptx)
)]
#![cfg_attr(all(target_arch = "nvptx64", feature = "templates"), feature(abi_ptx))]

#[cfg(not(target_arch = "nvptx64"))]
extern crate std;

#[macro_use]
mod dtype;
#[macro_use]
mod operations;
#[macro_use]
pub mod reduce;

pub mod cast;
mod combine;
#[cfg(target_arch = "nvptx64")]
pub mod gpu;
pub mod half;
#[doc(hidden)]
pub mod hash_table;
#[doc(hidden)]
pub mod mapping;
pub mod math;
pub mod number;
pub mod random;
pub mod real;
pub mod scalar;

#[doc(hidden)]
pub use dtype::{DType, Typed};

/// A supertrait of the number traits, which only evenkeel implements, so that they can gain methods.
#[doc(hidden)]
pub trait Sealed {}

impl<T: Typed> Sealed for T {}
impl Sealed for u16 {}
