//! What each operation may give, worked out one element at a time.

mod index;
mod lane;
mod scalar;

use super::allowed::Allowed::{self, *};
use super::op::{Op, resolve};
use super::term::Term;
use super::value::{Dtype, Value};

/// What one element of a term may be.
#[derive(Clone, Copy)]
pub struct Expected {
    /// When the operation runs alone, on the operands' step-by-step values.
    pub alone: Allowed,
    /// When the whole graph runs at once; `None` for the very bits it has alone. Only the order of
    /// a float reduction may differ between the two, and this is what that can lead to.
    pub fused: Option<Allowed>,
}

/// One element of an operand: its step-by-step value and what it may be when fused.
#[derive(Clone, Copy)]
pub struct Known {
    pub value: Value,
    pub fused: Allowed,
}

impl Known {
    fn is_settled(&self) -> bool {
        matches!(self.fused, Exactly(_))
    }
}

impl Expected {
    fn repeatable(alone: Allowed) -> Expected {
        Expected { alone, fused: None }
    }

    /// A copy of `source`, chosen by `chooser` if the choice depends on data.
    fn copy(source: Known, chooser: Option<Known>) -> Expected {
        let certain = chooser.is_none_or(|chooser| chooser.is_settled());
        let fused = Some(if certain { source.fused } else { Anything });
        Expected {
            alone: Exactly(source.value),
            fused,
        }
    }
}

/// The elements of `term` in row-major order, given those of its operands.
pub fn expect(term: &Term, operands: &[&[Known]]) -> Vec<Expected> {
    let exactly = |value| Expected::repeatable(Exactly(value));
    let each = 0..term.size();
    let spread = |operand: usize| -> Vec<Known> {
        let from = index::broadcast(&term.operands[operand].shape, &term.shape);
        from.into_iter().map(|at| operands[operand][at]).collect()
    };
    match &term.op {
        Op::Input(values) => values.iter().copied().map(exactly).collect(),
        Op::Scalar(value) => vec![exactly(*value)],
        Op::Arange => each
            .map(|at| exactly(term.dtype.cast(Value::Int(at as i64))))
            .collect(),
        Op::Uniform(_) => {
            let below_one = 1.0 - term.dtype.ulp(0.5);
            vec![Expected::repeatable(Between(0.0, below_one)); term.size()]
        }
        Op::Map(_) | Op::Cast(_) => {
            let columns: Vec<_> = (0..operands.len()).map(spread).collect();
            let mut row = Vec::new();
            each.map(|at| {
                row.clear();
                row.extend(columns.iter().map(|column| column[at]));
                scalar::expect(term, &row)
            })
            .collect()
        }
        Op::Where => {
            let [yes, no, mask] = [0, 1, 2].map(spread);
            let pick = |at: usize| {
                if mask[at].value.is_true() {
                    yes[at]
                } else {
                    no[at]
                }
            };
            each.map(|at| Expected::copy(pick(at), Some(mask[at])))
                .collect()
        }
        Op::Reduce { how, axes, .. } => {
            let source = &term.operands[0];
            let (starts, steps) = index::lanes(&source.shape, axes);
            let reduce = |start| {
                let items = steps.iter().map(|step| operands[0][start + step]);
                over_lane(items, |values, wobble| {
                    vec![lane::reduce(*how, source.dtype, values, wobble)]
                })[0]
            };
            starts.into_iter().map(reduce).collect()
        }
        Op::Softmax(axis) | Op::LogSoftmax(axis) => {
            let log = matches!(term.op, Op::LogSoftmax(_));
            let (starts, steps) = index::lanes(&term.shape, &[*axis]);
            let mut result = vec![Expected::repeatable(Anything); term.size()];
            for start in starts {
                let items = steps.iter().map(|step| operands[0][start + step]);
                let row = over_lane(items, |values, wobble| {
                    lane::softmax(log, term.dtype, values, wobble)
                });
                steps
                    .iter()
                    .zip(row)
                    .for_each(|(step, item)| result[start + step] = item);
            }
            result
        }
        Op::Concat(axis) => {
            let outer: usize = term.shape[..resolve(*axis, term.rank())].iter().product();
            let blocks = (0..outer).flat_map(|block| {
                operands.iter().flat_map(move |part| {
                    let len = part.len() / outer;
                    &part[block * len..][..len]
                })
            });
            blocks.map(|&item| Expected::copy(item, None)).collect()
        }
        Op::Take(axis) | Op::TakeOr(axis, _) | Op::TakeAlongAxis(axis) => {
            gather(term, *axis, operands[0], operands[1])
        }
        Op::Assign(cuts) => {
            let part = term.operands[0].slice(cuts);
            let from = index::broadcast(&term.operands[1].shape, &part.shape);
            let mut result = operands[0].to_vec();
            for (to, from) in index::view(&part).into_iter().zip(from) {
                result[to] = operands[1][from];
            }
            result
                .into_iter()
                .map(|item| Expected::copy(item, None))
                .collect()
        }
        Op::ScatterAdd(axis) => scatter_add(term, *axis, operands),
        _ => {
            let from = index::view(term).into_iter();
            from.map(|at| Expected::copy(operands[0][at], None))
                .collect()
        }
    }
}

/// Runs a function of a lane's values and of how far each may be off: alone, then as fused.
fn over_lane(
    items: impl Iterator<Item = Known> + Clone,
    function: impl Fn(&[Value], f64) -> Vec<Allowed>,
) -> Vec<Expected> {
    let values: Vec<_> = items.clone().map(|item| item.value).collect();
    let wobble = items.map(|item| item.fused.width()).fold(0.0, f64::max);
    let alone = function(&values, 0.0);
    let fused = match wobble {
        0.0 => alone.clone(),
        f64::INFINITY => vec![Anything; alone.len()],
        _ => function(&values, wobble),
    };
    let both = alone.into_iter().zip(fused);
    both.map(|(alone, fused)| Expected {
        alone,
        fused: Some(fused),
    })
    .collect()
}

fn gather(term: &Term, axis: isize, source: &[Known], indices: &[Known]) -> Vec<Expected> {
    let (source_shape, index_shape) = (&term.operands[0].shape, &term.operands[1].shape);
    let axis = resolve(axis, source_shape.len());
    let (len, stride) = (source_shape[axis], index::strides(source_shape)[axis]);
    let (starts, choosers) = if matches!(term.op, Op::TakeAlongAxis(_)) {
        index::along_axis(source_shape, axis, index_shape, &term.shape)
    } else {
        index::take(source_shape, axis, indices.len())
    };
    let element = |(start, chooser): (usize, usize)| {
        let chooser = indices[chooser];
        let item = match (usize::try_from(chooser.value.int()), &term.op) {
            (Ok(at), _) if at < len => source[start + at * stride],
            (_, &Op::TakeOr(_, value)) => Known {
                value,
                fused: Exactly(value),
            },
            _ => panic!("the test's index {:?} is out of range", chooser.value),
        };
        Expected::copy(item, Some(chooser))
    };
    starts.into_iter().zip(choosers).map(element).collect()
}

fn scatter_add(term: &Term, axis: isize, operands: &[&[Known]]) -> Vec<Expected> {
    let [target, indices, values] = operands else {
        panic!("scatter_add has three operands")
    };
    let axis = resolve(axis, term.rank());
    let mut full = term.shape.clone();
    full[axis] = indices.len();
    let (starts, choosers) = index::take(&term.shape, axis, indices.len());
    let from = index::broadcast(&term.operands[2].shape, &full);
    let stride = index::strides(&term.shape)[axis];

    let mut bins: Vec<_> = target.iter().map(|&old| vec![old]).collect();
    for ((start, chooser), from) in starts.into_iter().zip(choosers).zip(from) {
        bins[start + indices[chooser].value.int() as usize * stride].push(values[from]);
    }
    let certain = indices.iter().all(Known::is_settled);
    let total = |bin: Vec<Known>| {
        let sum = match bin[..] {
            [untouched] => Expected::copy(untouched, None),
            _ => over_lane(bin.into_iter(), |values, wobble| {
                vec![lane::bin_total(term.dtype, values, wobble)]
            })[0],
        };
        Expected {
            fused: if certain { sum.fused } else { Some(Anything) },
            ..sum
        }
    };
    bins.into_iter().map(total).collect()
}

/// The relative error allowed to a reduction or composed function before its last rounding.
fn accuracy(dtype: Dtype) -> f64 {
    if dtype == Dtype::F64 { 1e-13 } else { 1e-6 }
}
