//! Compiles the kernels with rust-cuda's `cuda_builder`, as `docs/nvvm.md` describes.

use std::{error::Error, fs, path::Path, process::Command};

/// The variable that opts in. It names rust-cuda's toolchain.
pub const TOOLCHAIN: &str = "EVENKEEL_NVVM";

const SOURCE: &str = "kernels-gpu/src";
const BUILDER: &str = "kernels-gpu/nvvm";

/// What Cargo sets for a build script that would tie the builder to the outer build's compiler.
const OUTER_COMPILER: [&str; 4] = [
    "CARGO",
    "CARGO_ENCODED_RUSTFLAGS",
    "RUSTC",
    "RUSTC_WORKSPACE_WRAPPER",
];

/// Runs the builder on `toolchain`, with its files under `out_dir`, and gives the PTX.
pub fn compile(toolchain: &str, out_dir: &Path) -> Result<String, Box<dyn Error>> {
    println!("cargo::rerun-if-changed={SOURCE}");
    println!("cargo::rerun-if-changed={BUILDER}");
    let ptx = out_dir.join("kernels.ptx");
    let mut builder = Command::new("rustup");
    builder
        .args(["run", toolchain, "cargo", "run", "--"])
        .arg(&ptx)
        .current_dir(BUILDER)
        .env("CARGO_TARGET_DIR", out_dir.join("nvvm"));
    for variable in OUTER_COMPILER {
        builder.env_remove(variable);
    }
    let status = builder.status().map_err(|error| {
        format!("{TOOLCHAIN} needs rustup and a checkout that has {BUILDER}: {error}")
    })?;
    if !status.success() {
        return Err(format!(
            "cuda_builder failed on toolchain `{toolchain}`: docs/nvvm.md lists what it needs, \
             or unset {TOOLCHAIN} to use the committed PTX"
        )
        .into());
    }
    Ok(fs::read_to_string(ptx)?)
}
