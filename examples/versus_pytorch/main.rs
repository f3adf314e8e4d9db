//! evenkeel's side of `compare.py`: applies one operation to the matrix on standard input.
//!
//! The arguments are `OPERATION float32|float64 ROWS AXIS`. Values travel as raw bytes, row-major.

use std::error::Error;
use std::io::{Read, Write, stdin, stdout};

use bytemuck::Pod;
use evenkeel::{Array, Device, Float, s};

fn apply<T: Float + Pod>(operation: &str, rows: usize, axis: usize) -> Result<(), Box<dyn Error>> {
    let mut bytes = Vec::new();
    stdin().read_to_end(&mut bytes)?;
    let values: Vec<T> = bytes
        .chunks_exact(size_of::<T>())
        .map(bytemuck::pod_read_unaligned)
        .collect();
    let x = Array::from_slice(&Device::best()?, &values, [rows, values.len() / rows])?;
    let result = match operation {
        "logaddexp" => x.slice(s![0]).logaddexp(x.slice(s![1])),
        "logsumexp" => x.logsumexp(axis),
        "softmax" => x.softmax(axis),
        "log_softmax" => x.log_softmax(axis),
        "var" => x.var(axis, 0).cast::<T>(),
        _ => return Err(format!("unknown operation {operation}").into()),
    };
    Ok(stdout().write_all(bytemuck::cast_slice(&result.to_vec()?))?)
}

fn main() -> Result<(), Box<dyn Error>> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let [operation, format, rows, axis] = &arguments[..] else {
        return Err("run this through examples/versus_pytorch/compare.py".into());
    };
    match format.as_str() {
        "float32" => apply::<f32>(operation, rows.parse()?, axis.parse()?),
        "float64" => apply::<f64>(operation, rows.parse()?, axis.parse()?),
        _ => Err(format!("unknown format {format}").into()),
    }
}
