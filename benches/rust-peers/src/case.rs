//! A case as `benches/workloads` exports it, and a peer's way of computing it.

use anyhow::Result;
use bytemuck::Pod;
use serde::Deserialize;
use std::{fs::File, io::Read, path::PathBuf};

#[derive(Deserialize)]
pub struct Case {
    pub name: String,
    pub workload: String,
    pub inputs: Vec<Input>,
    /// The shape of the result.
    pub shape: Vec<usize>,
    /// The distance between the elements of the result that are compared.
    pub stride: usize,
}

#[derive(Deserialize)]
pub struct Input {
    file: PathBuf,
    pub dtype: String,
    pub shape: Vec<usize>,
}

impl Input {
    pub fn read<T: Pod>(&self) -> Result<Vec<T>> {
        let mut values = vec![T::zeroed(); self.shape.iter().product()];
        File::open(&self.file)?.read_exact(bytemuck::cast_slice_mut(&mut values))?;
        Ok(values)
    }
}

/// One way to write a case in a peer. The fastest that gives the right answer counts.
pub trait Variant {
    fn run(&self);
    fn sample(&self, stride: usize) -> Result<Vec<f64>>;
}

/// A peer's result.
pub trait Output {
    /// Every `stride`th element, in row-major order.
    fn sample(self, stride: usize) -> Result<Vec<f64>>;
}

impl<F: Fn() -> O, O: Output> Variant for F {
    fn run(&self) {
        std::hint::black_box(self());
    }

    fn sample(&self, stride: usize) -> Result<Vec<f64>> {
        self().sample(stride)
    }
}
