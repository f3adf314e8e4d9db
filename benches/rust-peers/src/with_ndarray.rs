//! The workloads in ndarray, fused by hand with `Zip`, each on one thread and on rayon.

use crate::case::{Case, Input, Output, Variant};
use anyhow::{Result, bail};
use half::f16;
use ndarray::{Zip, prelude::*};
use rayon::prelude::*;
use std::ops::{Add, Range};

impl<T: Copy + Into<f64>, D: Dimension> Output for Array<T, D> {
    fn sample(self, stride: usize) -> Result<Vec<f64>> {
        Ok(self.iter().step_by(stride).map(|&x| x.into()).collect())
    }
}

impl Output for f64 {
    fn sample(self, _stride: usize) -> Result<Vec<f64>> {
        Ok(vec![self])
    }
}

fn load<T: bytemuck::Pod, D: Dimension>(input: &Input) -> Result<Array<T, D>> {
    Ok(ArrayD::from_shape_vec(&*input.shape, input.read()?)?.into_dimensionality()?)
}

/// `Zip::map_collect`, or its parallel form.
macro_rules! map {
    ($parallel:expr, $zip:expr, $function:expr) => {
        if $parallel {
            $zip.par_map_collect($function)
        } else {
            $zip.map_collect($function)
        }
    };
}

/// A new matrix, a row at a time: unlike a broadcasting `Zip`, such loops are vectorised.
fn fill_rows<T: Clone + Default + Send + Sync>(
    parallel: bool,
    shape: (usize, usize),
    fill: impl Fn(usize, ArrayViewMut1<T>) + Send + Sync,
) -> Array2<T> {
    let mut result = Array2::from_elem(shape, T::default());
    let rows = Zip::indexed(result.rows_mut());
    match parallel {
        true => rows.par_for_each(fill),
        false => rows.for_each(fill),
    }
    result
}

/// Adds up `part` over `0..len`, cut into one range per thread if `parallel`.
fn add_parts<R>(parallel: bool, len: usize, part: impl Fn(Range<usize>) -> R + Sync) -> R
where
    R: Add<Output = R> + Send,
{
    if !parallel {
        return part(0..len);
    }
    let parts = rayon::current_num_threads();
    (0..parts)
        .into_par_iter()
        .map(|i| part(len * i / parts..len * (i + 1) / parts))
        .reduce_with(R::add)
        .expect("rayon has at least one thread")
}

/// Adds up `term` of each row in `f64`: one `f32` total would stall on the large cases.
fn add_rows(parallel: bool, rows: usize, term: impl Fn(usize) -> f32 + Sync) -> f64 {
    add_parts(parallel, rows, |rows| {
        rows.map(|row| f64::from(term(row))).sum()
    })
}

fn safe_div(a: f32, b: f32) -> f32 {
    if b == 0.0 { 0.0 } else { a / b }
}

fn sigmoid(x: f32) -> f32 {
    1.0 / (1.0 + (-x).exp())
}

fn softmax(row: ArrayView1<f32>, mut out: ArrayViewMut1<f32>) {
    let max = row.fold(f32::NEG_INFINITY, |max, &x| max.max(x));
    out.zip_mut_with(&row, |out, x| *out = (x - max).exp());
    out *= out.sum().recip();
}

pub fn variants(case: &Case) -> Result<Vec<Box<dyn Variant>>> {
    Ok(vec![variant(case, false)?, variant(case, true)?])
}

fn variant(case: &Case, parallel: bool) -> Result<Box<dyn Variant>> {
    let input = &case.inputs;
    let matrix = |i: usize| load::<f32, Ix2>(&input[i]);
    let ids = |i: usize| load::<i32, Ix1>(&input[i]);
    let mask = |i: usize| load::<u8, Ix2>(&input[i]).map(|bytes| bytes.mapv(|x| x != 0));
    Ok(match case.workload.as_str() {
        "safe_div" => {
            let (a, b) = (matrix(0)?, matrix(1)?);
            Box::new(move || map!(parallel, Zip::from(&a).and(&b), |&a, &b| safe_div(a, b)))
        }
        "sigmoid" => {
            let a = matrix(0)?;
            Box::new(move || map!(parallel, Zip::from(&a), |&a| sigmoid(a)))
        }
        "sum" => {
            let a = matrix(0)?;
            Box::new(move || {
                add_parts(parallel, a.nrows(), |rows| {
                    f64::from(a.slice(s![rows, ..]).sum())
                })
            })
        }
        "row_sum" => {
            let a = matrix(0)?;
            Box::new(move || map!(parallel, Zip::from(a.rows()), |row| row.sum()))
        }
        "column_sum" => {
            let a = matrix(0)?;
            Box::new(move || {
                add_parts(parallel, a.nrows(), |rows| {
                    a.slice(s![rows, ..]).sum_axis(Axis(0))
                })
            })
        }
        "skinny_sum" => {
            let a = matrix(0)?;
            Box::new(move || {
                add_parts(parallel, a.nrows(), |rows| {
                    let part = a.slice(s![rows, ..]);
                    Array1::from_iter(part.columns().into_iter().map(|column| column.sum()))
                })
            })
        }
        "column_equals_row" => {
            let (a, b) = (ids(0)?, ids(1)?);
            Box::new(move || {
                fill_rows(parallel, (a.len(), b.len()), |i, row| {
                    let id = a[i];
                    Zip::from(row).and(&b).for_each(|out, &b| *out = id == b);
                })
            })
        }
        "tracker_where" => {
            let (mask, a, b) = (mask(0)?, ids(1)?, ids(2)?);
            Box::new(move || {
                fill_rows(parallel, mask.dim(), |i, row| {
                    let (id, cells) = (a[i], Zip::from(row).and(mask.row(i)).and(&b));
                    cells.for_each(|out, &set, &b| {
                        *out = if set { f32::from(id == b) } else { -1.0 };
                    });
                })
            })
        }
        "pairwise" => {
            let (p, d) = (matrix(0)?, input[1].read::<f32>()?);
            Box::new(move || {
                fill_rows(parallel, (p.nrows(), d.len()), |i, row| {
                    let (x, y) = (p[[i, 0]], p[[i, 1]]);
                    let row = row.into_slice().expect("a row is contiguous");
                    for (out, d) in row.as_chunks_mut().0.iter_mut().zip(d.as_chunks::<2>().0) {
                        *out = [x - d[0], y - d[1]];
                    }
                })
            })
        }
        "add_transposed" => {
            let (a, b) = (matrix(0)?, matrix(1)?);
            Box::new(move || map!(parallel, Zip::from(&a).and(b.t()), |a, b| a + b))
        }
        "chain" => {
            let (a, b) = (matrix(0)?, matrix(1)?);
            Box::new(move || {
                let total = add_rows(parallel, a.nrows(), |row| {
                    Zip::from(a.row(row))
                        .and(b.row(row))
                        .fold(0.0, |sum, &a, &b| sum + sigmoid(safe_div(a, b)))
                });
                total / a.len() as f64
            })
        }
        "leaf_probabilities" => {
            let (words, left, right) = (ids(0)?, ids(1)?, ids(2)?);
            let dp = load::<f32, Ix1>(&input[3])?;
            Box::new(move || {
                let p = dp.mapv(sigmoid);
                map!(parallel, Zip::from(&words), |word| {
                    let cells = Zip::from(&left).and(&right).and(&p);
                    cells.fold(0.0, |sum, left, right, &p| {
                        let to_left = if left == word { p } else { 0.0 };
                        let to_right = if right == word { 1.0 - p } else { 0.0 };
                        sum + (to_left + to_right)
                    })
                })
            })
        }
        "softmax" => {
            let a = matrix(0)?;
            Box::new(move || fill_rows(parallel, a.dim(), |i, row| softmax(a.row(i), row)))
        }
        // Two passes: ndarray's own `var` divides once per element and is several times slower.
        "variance" => {
            let a = matrix(0)?;
            Box::new(move || {
                let count = a.len() as f64;
                let mean = (add_rows(parallel, a.nrows(), |row| a.row(row).sum()) / count) as f32;
                let squares = add_rows(parallel, a.nrows(), |row| {
                    a.row(row).fold(0.0, |sum, x| sum + (x - mean).powi(2))
                });
                squares / count
            })
        }
        "nanmean" => {
            let a = matrix(0)?;
            Box::new(move || {
                let totals = add_parts(parallel, a.nrows(), |rows| {
                    let part = a.slice(s![rows, ..]);
                    let (sum, count) = part.fold((0.0, 0usize), |(sum, count), &x| {
                        let term = if x.is_nan() { 0.0 } else { x };
                        (sum + f64::from(term), count + usize::from(!x.is_nan()))
                    });
                    array![sum, count as f64]
                });
                totals[0] / totals[1]
            })
        }
        "count_mask" => {
            let mask = mask(0)?;
            Box::new(move || {
                add_parts(parallel, mask.nrows(), |rows| {
                    let part = mask.slice(s![rows, ..]);
                    f64::from(part.fold(0, |count, &set| count + u32::from(set)))
                })
            })
        }
        "scatter_uniform" | "scatter_skewed" => {
            let (indices, values) = (load::<i64, Ix1>(&input[0])?, load::<f32, Ix1>(&input[1])?);
            let bins = case.shape[0];
            Box::new(move || {
                add_parts(parallel, values.len(), |part| {
                    let mut totals = Array1::<f32>::zeros(bins);
                    Zip::from(indices.slice(s![part.clone()]))
                        .and(values.slice(s![part]))
                        .for_each(|&index, value| totals[index as usize] += value);
                    totals
                })
            })
        }
        "f16_map" => {
            let (a, b) = (load::<f16, Ix2>(&input[0])?, load::<f16, Ix2>(&input[1])?);
            Box::new(move || map!(parallel, Zip::from(&a).and(&b), |&a, &b| a * b + a))
        }
        other => bail!("no ndarray version of {other}"),
    })
}
