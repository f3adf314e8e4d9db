//! NaN diagnosis, threads, memory limits and conversions, on each device.

#[macro_use]
#[path = "../suite/harness.rs"]
#[allow(dead_code, reason = "the main suite uses the rest")]
mod harness;

mod environment;
mod explain;
mod handles;
mod heap;
mod limits;
mod loops;
#[cfg(feature = "ndarray")]
mod ndarray;
mod threads;
