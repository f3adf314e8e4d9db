//! The scalar functions, reducers and GPU kernels of evenkeel.
#![no_std]
#![cfg_attr(
    target_arch = "nvptx64",
    feature(asm_experimental_arch, core_float_math)
)]

#[cfg(not(target_arch = "nvptx64"))]
extern crate std;

pub mod cast;
pub mod half;
pub mod math;
pub mod random;
pub mod real;
