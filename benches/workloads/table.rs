//! The workloads, as a user of evenkeel writes them.

use crate::inputs::*;
use evenkeel::{Array, Element, Expr, Result, where_};

/// A workload with its inputs in place.
pub trait Job {
    /// Builds the expression, evaluates it and drops the result, whose size in bytes it returns.
    fn run(&self) -> Result<usize>;

    /// The result, widened.
    fn result(&self) -> Result<Expr<f64>>;
}

impl<T: Element, F: Fn() -> Result<Array<T>>> Job for F {
    fn run(&self) -> Result<usize> {
        Ok(self()?.len() * size_of::<T>())
    }

    fn result(&self) -> Result<Expr<f64>> {
        Ok(self()?.cast())
    }
}

/// A name, and a function that makes the inputs and returns what is timed.
pub type Workload = (&'static str, fn(&mut Inputs) -> Box<dyn Job>);

pub const WORKLOADS: &[Workload] = &[
    ("safe_div", |inputs| {
        let (a, b) = (inputs.matrix(VALUES), inputs.matrix(WITH_ZEROS));
        Box::new(move || a.safe_div(&b).eval())
    }),
    ("sigmoid", |inputs| {
        let a = inputs.matrix(VALUES);
        Box::new(move || a.sigmoid().eval())
    }),
    ("sum", |inputs| {
        let a = inputs.matrix(VALUES);
        Box::new(move || a.sum(..).eval())
    }),
    ("row_sum", |inputs| {
        let a = inputs.matrix(VALUES);
        Box::new(move || a.sum(1).eval())
    }),
    ("column_sum", |inputs| {
        let a = inputs.matrix(VALUES);
        Box::new(move || a.sum(0).eval())
    }),
    ("skinny_sum", |inputs| {
        let a = inputs.array(VALUES, &[inputs.size.len() / 3, 3]);
        Box::new(move || a.sum(0).eval())
    }),
    ("column_equals_row", |inputs| {
        let [a, b] = inputs.id_lists();
        Box::new(move || a.expand_dims(1).equal(&b).eval())
    }),
    ("tracker_where", |inputs| {
        let (mask, [a, b]) = (inputs.matrix(MASK), inputs.id_lists());
        Box::new(move || where_(&mask, a.expand_dims(1).equal(&b).cast::<f32>(), -1f32).eval())
    }),
    ("pairwise", |inputs| {
        let points = inputs.size.side((inputs.size.len() / 2).isqrt());
        let [p, d] = [VALUES, VALUES].map(|source| inputs.array(source, &[points, 2]));
        Box::new(move || (p.expand_dims(1) - &d).eval())
    }),
    ("add_transposed", |inputs| {
        let a = inputs.matrix(VALUES);
        let b = inputs.array(VALUES, &[inputs.size.columns, inputs.size.rows]);
        Box::new(move || (&a + b.transpose()).eval())
    }),
    ("chain", |inputs| {
        let (a, b) = (inputs.matrix(VALUES), inputs.matrix(WITH_ZEROS));
        Box::new(move || a.safe_div(&b).sigmoid().mean(..).eval())
    }),
    ("leaf_probabilities", |inputs| {
        let size = inputs.size;
        let cells = size.side(size.len() / size.ids());
        let [words, left, right] = [size.ids(), cells, cells].map(|len| inputs.array(IDS, &[len]));
        let dp = inputs.array(VALUES, &[cells]);
        Box::new(move || {
            let (p, column) = (dp.sigmoid(), words.expand_dims(1));
            let to_left = where_(column.equal(&left), &p, 0f32);
            let to_right = where_(column.equal(&right), 1f32 - &p, 0f32);
            (to_left + to_right).sum(1).eval()
        })
    }),
    ("softmax", |inputs| {
        let a = inputs.matrix(VALUES);
        Box::new(move || a.softmax(1).eval())
    }),
    ("variance", |inputs| {
        let a = inputs.matrix(VALUES);
        Box::new(move || a.var(.., 0).eval())
    }),
    ("nanmean", |inputs| {
        let a = inputs.matrix(WITH_NANS);
        Box::new(move || a.nanmean(..).eval())
    }),
    ("count_mask", |inputs| {
        let mask = inputs.matrix(MASK);
        Box::new(move || mask.sum(..).eval())
    }),
    ("scatter_uniform", |inputs| scatter(inputs, UNIFORM)),
    ("scatter_skewed", |inputs| scatter(inputs, SKEWED)),
    ("f16_map", |inputs| {
        let (a, b) = (inputs.matrix(HALVES), inputs.matrix(HALVES));
        Box::new(move || (&a * &b + &a).eval())
    }),
];

fn scatter(inputs: &mut Inputs, indices: Source<i64>) -> Box<dyn Job> {
    let (device, size) = (inputs.device.clone(), inputs.size);
    let indices = inputs.array(indices, &[size.len()]);
    let values = inputs.array(VALUES, &[size.len()]);
    Box::new(move || {
        let mut totals = Array::<f32>::zeros(&device, [size.ids()])?;
        totals.scatter_add(0, &indices, &values)?;
        Ok(totals)
    })
}
