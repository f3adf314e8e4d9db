//! The CUDA device against the driver: faults, traffic, contexts, graphs and shared memory.
//!
//! A test says that it was skipped if there is no GPU, or if it needs `cudasim`, a stand-in driver.

#[path = "../suite/harness.rs"]
#[allow(dead_code, unused_macros, reason = "the main suite uses the rest")]
mod harness;
#[macro_use]
mod raw;
#[macro_use]
mod simulator;

mod capture;
mod contexts;
mod faults;
mod mappings;
mod overlap;
mod sharing;
mod traffic;
#[cfg(feature = "cust")]
mod with_cust;
