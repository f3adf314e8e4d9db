//! The sizes, and the inputs of a workload at one size.

use evenkeel::{Array, Device, Element, f16};
use rayon::prelude::*;

/// The sides of a workload's main operand.
#[derive(Clone, Copy)]
pub struct Size {
    pub name: &'static str,
    pub rows: usize,
    pub columns: usize,
}

impl Size {
    /// The large `f32` operands are 128 MiB on the CPU and 256 MiB on a GPU.
    pub fn all_on(device: &Device) -> [Size; 6] {
        let (large, large_odd) = match device.is_cuda() {
            true => ((8192, 8192), (8191, 8195)),
            false => ((8192, 4096), (5791, 5795)),
        };
        [
            ("small", (32, 32)),
            ("small_odd", (31, 33)),
            ("medium", (1024, 512)),
            ("medium_odd", (701, 751)),
            ("large", large),
            ("large_odd", large_odd),
        ]
        .map(|(name, (rows, columns))| Size {
            name,
            rows,
            columns,
        })
    }

    pub fn len(self) -> usize {
        self.rows * self.columns
    }

    /// `side`, made odd at the odd sizes.
    pub fn side(self, side: usize) -> usize {
        side | (self.rows % 2)
    }

    /// How many ids, words or bins there are.
    pub fn ids(self) -> usize {
        if self.len() < 4096 { 32 } else { 1024 }
    }
}

/// An element type that the peers can read.
pub trait Stored: Element {
    const NUMPY_NAME: &str;
}

macro_rules! stored {
    ($($type:ty = $dtype:literal),*) => {$(
        impl Stored for $type {
            const NUMPY_NAME: &str = $dtype;
        }
    )*};
}
stored!(
    f32 = "float32",
    f16 = "float16",
    i32 = "int32",
    i64 = "int64",
    bool = "bool"
);

/// A named distribution: a function of a uniform draw in [0, 1) and the number of ids.
pub struct Source<T>(&'static str, fn(f64, usize) -> T);

/// Uniform in [-3, 5): both signs, and sums that do not cancel.
fn value(draw: f64) -> f32 {
    (draw * 8.0 - 3.0) as f32
}

fn one_in_ten(special: f32, draw: f64) -> f32 {
    match draw < 0.1 {
        true => special,
        false => value((draw - 0.1) / 0.9),
    }
}

pub const VALUES: Source<f32> = Source("values", |draw, _| value(draw));
pub const WITH_ZEROS: Source<f32> = Source("with_zeros", |draw, _| one_in_ten(0.0, draw));
pub const WITH_NANS: Source<f32> = Source("with_nans", |draw, _| one_in_ten(f32::NAN, draw));
pub const HALVES: Source<f16> = Source("halves", |draw, _| f16::from_f32(value(draw)));
pub const MASK: Source<bool> = Source("mask", |draw, _| draw < 0.5);
pub const IDS: Source<i32> = Source("ids", |draw, ids| (draw * ids as f64) as i32);
pub const UNIFORM: Source<i64> = Source("uniform", |draw, ids| (draw * ids as f64) as i64);
/// A power law: 42% of the indices go to the first of 1,024 bins.
pub const SKEWED: Source<i64> = Source("skewed", |draw, ids| (draw.powi(8) * ids as f64) as i64);

/// SplitMix64's output number `index` in stream `stream`, scaled to [0, 1).
fn draw(stream: usize, index: usize) -> f64 {
    let mut x = (((stream as u64) << 40) + index as u64 + 1).wrapping_mul(0x9E37_79B9_7F4A_7C15);
    x = (x ^ (x >> 30)).wrapping_mul(0xBF58_476D_1CE4_E5B9);
    x = (x ^ (x >> 27)).wrapping_mul(0x94D0_49BB_1331_11EB);
    ((x ^ (x >> 31)) >> 11) as f64 / (1u64 << 53) as f64
}

/// An input as the peers get it. Of two with one `file`, the shorter is the start of the longer.
pub struct Input {
    pub file: String,
    pub dtype: &'static str,
    pub shape: Vec<usize>,
    pub bytes: Vec<u8>,
}

/// Makes a workload's inputs, and keeps a record of them.
pub struct Inputs {
    pub device: Device,
    pub size: Size,
    pub made: Vec<Input>,
}

impl Inputs {
    pub fn new(device: &Device, size: Size) -> Self {
        Self {
            device: device.clone(),
            size,
            made: Vec::new(),
        }
    }

    pub fn array<T: Stored>(&mut self, source: Source<T>, shape: &[usize]) -> Array<T> {
        let (Source(name, distribution), stream, ids) = (source, self.made.len(), self.size.ids());
        let values: Vec<T> = (0..shape.iter().product::<usize>())
            .into_par_iter()
            .map(|index| distribution(draw(stream, index), ids))
            .collect();
        self.made.push(Input {
            file: format!("{name}-{stream}-{ids}.bin"),
            dtype: T::NUMPY_NAME,
            shape: shape.to_vec(),
            bytes: bytemuck::cast_slice(&values).to_vec(),
        });
        Array::from_slice(&self.device, &values, shape).expect("the input fits on the device")
    }

    pub fn matrix<T: Stored>(&mut self, source: Source<T>) -> Array<T> {
        self.array(source, &[self.size.rows, self.size.columns])
    }

    /// One id for each row, and one for each column.
    pub fn id_lists(&mut self) -> [Array<i32>; 2] {
        [self.size.rows, self.size.columns].map(|len| self.array(IDS, &[len]))
    }

    pub fn bytes(&self) -> usize {
        self.made.iter().map(|input| input.bytes.len()).sum()
    }
}
