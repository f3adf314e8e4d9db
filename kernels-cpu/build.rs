//! Sets `cfg(optimized)`, on which the loops' `inline(always)` depends.
//!
//! A loop must be inlined whole to be compiled at its SIMD level. Unoptimised, no two of the inlined
//! copies share a stack slot, and one loop's frame can take over a megabyte.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    println!("cargo::rustc-check-cfg=cfg(optimized)");
    if std::env::var("OPT_LEVEL").is_ok_and(|level| level != "0") {
        println!("cargo::rustc-cfg=optimized");
    }
}
