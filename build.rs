//! Turns the kernels' PTX into the table of skeletons and snippets that the CUDA device splices.

#[path = "build/templates.rs"]
mod templates;

use std::{env, error::Error, fs, path::Path};

const COMMITTED: &str = "host/cuda/kernels.ptx";

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed={COMMITTED}");
    if env::var_os("CARGO_FEATURE_CUDA").is_some() {
        let table = templates::table(&fs::read_to_string(COMMITTED)?)?;
        fs::write(Path::new(&env::var("OUT_DIR")?).join("templates.rs"), table)?;
    }
    Ok(())
}
