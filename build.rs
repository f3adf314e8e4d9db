//! Turns the kernels' PTX into the table of skeletons and snippets that the CUDA device splices.

#[path = "build/nvvm.rs"]
mod nvvm;
#[path = "build/templates.rs"]
mod templates;

use std::{env, error::Error, fs, path::PathBuf};

const COMMITTED: &str = "host/cuda/kernels.ptx";

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed={COMMITTED}");
    println!("cargo::rerun-if-env-changed={}", nvvm::TOOLCHAIN);
    if env::var_os("CARGO_FEATURE_CUDA").is_some() {
        let out_dir = PathBuf::from(env::var("OUT_DIR")?);
        let ptx = match env::var(nvvm::TOOLCHAIN) {
            Ok(toolchain) => nvvm::compile(&toolchain, &out_dir)?,
            Err(_) => fs::read_to_string(COMMITTED)?,
        };
        fs::write(out_dir.join("templates.rs"), templates::table(&ptx)?)?;
    }
    Ok(())
}
