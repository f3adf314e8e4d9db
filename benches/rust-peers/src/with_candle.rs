//! The workloads in candle, with candle-nn's fused kernels where it has them.

use crate::case::{Case, Input, Output, Variant};
use anyhow::{Result, bail};
use candle_core::{DType, Device::Cpu, Tensor};
use candle_nn::ops::{sigmoid, softmax_last_dim};
use half::f16;

type Outcome = candle_core::Result<Tensor>;

impl Output for Outcome {
    fn sample(self, stride: usize) -> Result<Vec<f64>> {
        let flat = self?.flatten_all()?;
        let indices = Tensor::arange_step(0, flat.elem_count() as i64, stride as i64, &Cpu)?;
        let picked = flat.index_select(&indices, 0)?;
        Ok(picked.to_dtype(DType::F64)?.to_vec1()?)
    }
}

fn load(input: &Input) -> Result<Tensor> {
    let shape = input.shape.as_slice();
    Ok(match input.dtype.as_str() {
        "float32" => Tensor::from_vec(input.read::<f32>()?, shape, &Cpu)?,
        "float16" => Tensor::from_vec(input.read::<f16>()?, shape, &Cpu)?,
        // Ids are never negative, and `u32` is candle's usual type for them.
        "int32" => Tensor::from_vec(input.read::<u32>()?, shape, &Cpu)?,
        "int64" => Tensor::from_vec(input.read::<i64>()?, shape, &Cpu)?,
        "bool" => Tensor::from_vec(input.read::<u8>()?, shape, &Cpu)?,
        other => bail!("no candle type for {other}"),
    })
}

/// `values` where `mask` is set, else `fill`.
fn select(mask: &Tensor, values: &Tensor, fill: f32) -> Outcome {
    let fill = Tensor::new(fill, &Cpu)?.broadcast_as(mask.shape())?;
    mask.where_cond(&values.broadcast_as(mask.shape())?, &fill)
}

fn safe_div(a: &Tensor, b: &Tensor) -> Outcome {
    select(&b.ne(0f32)?, &(a / b)?, 0.0)
}

fn matches(column: &Tensor, row: &Tensor) -> Outcome {
    column.unsqueeze(1)?.broadcast_eq(row)
}

pub fn variants(case: &Case) -> Result<Vec<Box<dyn Variant>>> {
    let compute: fn(&[Tensor], &[usize]) -> Outcome = match case.workload.as_str() {
        "safe_div" => |x, _| safe_div(&x[0], &x[1]),
        "sigmoid" => |x, _| sigmoid(&x[0]),
        "sum" => |x, _| x[0].sum_all(),
        "row_sum" => |x, _| x[0].sum(1),
        "column_sum" | "skinny_sum" => |x, _| x[0].sum(0),
        "column_equals_row" => |x, _| matches(&x[0], &x[1]),
        "tracker_where" => |x, _| select(&x[0], &matches(&x[1], &x[2])?.to_dtype(DType::F32)?, -1.),
        "pairwise" => |x, _| x[0].unsqueeze(1)?.broadcast_sub(&x[1]),
        "add_transposed" => |x, _| &x[0] + x[1].t()?,
        "chain" => |x, _| sigmoid(&safe_div(&x[0], &x[1])?)?.mean_all(),
        "leaf_probabilities" => |x, _| {
            let p = sigmoid(&x[3])?;
            let left = select(&matches(&x[0], &x[1])?, &p, 0.0)?;
            let right = select(&matches(&x[0], &x[2])?, &(1.0 - p)?, 0.0)?;
            left.sum(1)? + right.sum(1)?
        },
        "softmax" => |x, _| softmax_last_dim(&x[0]),
        "variance" => |x, _| x[0].broadcast_sub(&x[0].mean_all()?)?.sqr()?.mean_all(),
        "nanmean" => |x, _| {
            let known = x[0].eq(&x[0])?;
            select(&known, &x[0], 0.0)?.sum_all()? / known.to_dtype(DType::F32)?.sum_all()?
        },
        "count_mask" => |x, _| x[0].to_dtype(DType::U32)?.sum_all(),
        "scatter_uniform" | "scatter_skewed" => {
            |x, shape| Tensor::zeros(shape, DType::F32, &Cpu)?.scatter_add(&x[0], &x[1], 0)
        }
        "f16_map" => |x, _| (&x[0] * &x[1])? + &x[0],
        other => bail!("no candle version of {other}"),
    };
    let inputs = case.inputs.iter().map(load).collect::<Result<Vec<_>>>()?;
    let shape = case.shape.clone();
    Ok(vec![Box::new(move || compute(&inputs, &shape))])
}
