//! The library's behaviour as a user sees it, with every test run on each device.
//!
//! A test's name ends in `::cpu` or `::cuda`. The CUDA copies need the `cuda` feature and fail
//! without a device.

#[macro_use]
mod harness;
mod model;

mod arrays;
mod compiled;
mod errors;
mod examples;
mod fused;
mod fusion;
mod gathers;
mod graphs;
mod hazards;
mod layouts;
mod maps;
mod mutation;
mod numerics;
mod order;
mod plans;
mod printing;
mod reductions;
mod shortcuts;
mod sources;
mod views;
