//! Which element of an operand each element of a result comes from, as row-major positions.

use crate::model::op::{Cut, Op, resolve};
use crate::model::term::Term;

pub fn strides(shape: &[usize]) -> Vec<usize> {
    (0..shape.len())
        .map(|axis| shape[axis + 1..].iter().product())
        .collect()
}

/// Every sum of one offset from each axis, the last axis fastest.
fn combine(axes: impl IntoIterator<Item = Vec<usize>>) -> Vec<usize> {
    axes.into_iter().fold(vec![0], |outer, inner| {
        let mut sums = Vec::with_capacity(outer.len() * inner.len());
        for start in outer {
            sums.extend(inner.iter().map(|step| start + step));
        }
        sums
    })
}

/// The offsets along each axis of a contiguous array.
fn offsets(shape: &[usize]) -> Vec<Vec<usize>> {
    let along = |(&len, stride): (&usize, usize)| (0..len).map(|at| at * stride).collect();
    shape.iter().zip(strides(shape)).map(along).collect()
}

fn stretch(mut axes: Vec<Vec<usize>>, to: &[usize]) -> Vec<usize> {
    while axes.len() < to.len() {
        axes.insert(0, vec![0]);
    }
    let fit = |(axis, &len): (Vec<usize>, &usize)| {
        if axis.len() == len {
            axis
        } else {
            vec![0; len]
        }
    };
    combine(axes.into_iter().zip(to).map(fit))
}

pub fn broadcast(from: &[usize], to: &[usize]) -> Vec<usize> {
    stretch(offsets(from), to)
}

/// The sources of a term that only rearranges its one operand.
pub fn view(term: &Term) -> Vec<usize> {
    let source = &term.operands[0];
    let mut axes = offsets(&source.shape);
    match &term.op {
        Op::Reshape(_) | Op::ExpandDims(_) | Op::Eval => {}
        Op::BroadcastTo(shape) => return stretch(axes, shape),
        Op::Transpose => axes.reverse(),
        Op::Permute(order) => axes = order.iter().map(|&axis| axes[axis].clone()).collect(),
        Op::Slice(cuts) => {
            for (axis, cut) in axes.iter_mut().zip(cuts) {
                *axis = Cut::positions(*cut, axis.len())
                    .into_iter()
                    .map(|at| axis[at])
                    .collect();
            }
        }
        Op::Repeat { times, axis } => {
            let axis = &mut axes[resolve(*axis, source.rank())];
            *axis = axis
                .iter()
                .flat_map(|&at| std::iter::repeat_n(at, *times))
                .collect();
        }
        other => panic!("{other:?} is not a view"),
    }
    combine(axes)
}

/// Where each lane over `axes` starts, and the offsets within a lane.
pub fn lanes(shape: &[usize], axes: &[isize]) -> (Vec<usize>, Vec<usize>) {
    let select = |wanted: bool| {
        let chosen = |at| axes.iter().any(|&axis| resolve(axis, shape.len()) == at) == wanted;
        let all = offsets(shape).into_iter().enumerate();
        combine(all.filter_map(|(at, axis)| chosen(at).then_some(axis)))
    };
    (select(false), select(true))
}

/// For each element of a `take`: the start of its lane in the source, and which index it uses.
pub fn take(shape: &[usize], axis: usize, count: usize) -> (Vec<usize>, Vec<usize>) {
    let mut starts = offsets(shape);
    starts[axis] = vec![0; count];
    let mut choosers: Vec<_> = shape.iter().map(|&len| vec![0; len]).collect();
    choosers[axis] = (0..count).collect();
    (combine(starts), combine(choosers))
}

/// As [`take`], for `take_along_axis`.
pub fn along_axis(
    shape: &[usize],
    axis: usize,
    indices: &[usize],
    result: &[usize],
) -> (Vec<usize>, Vec<usize>) {
    let mut starts = offsets(shape);
    starts[axis] = vec![0];
    (stretch(starts, result), broadcast(indices, result))
}
