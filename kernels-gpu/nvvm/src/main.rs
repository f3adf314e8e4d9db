//! Compiles the kernels with `cuda_builder`, and writes their PTX to the path that it is given.

use cuda_builder::{CudaBuilder, CudaBuilderError, NvvmArch};
use std::{env, path::Path};

fn main() -> Result<(), CudaBuilderError> {
    let output = env::args_os().nth(1).expect("the PTX file to write");
    CudaBuilder::new(Path::new(env!("CARGO_MANIFEST_DIR")).join("kernels"))
        .arch(NvvmArch::Compute75)
        // The scalar functions depend on where each rounding happens.
        .fma_contraction(false)
        .copy_to(output)
        .build()?;
    Ok(())
}
