//! The CUDA device against the driver: faults, traffic, contexts and shared memory.
//!
//! Those that need `cudasim`, a stand-in driver, print that they were skipped on a real GPU.

#[path = "../suite/harness.rs"]
#[allow(dead_code, unused_macros, reason = "the main suite uses the rest")]
mod harness;
#[macro_use]
mod simulator;

mod contexts;
mod faults;
mod sharing;
mod traffic;
