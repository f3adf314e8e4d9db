//! Random expression graphs.

use super::data::{Fill, Rng};
use super::op::{Cut, Map, Op, Reduce, resolve};
use super::term::{Term, broadcast};
use super::value::{Dtype, Value};

const MAX_RANK: usize = 8;

/// The outputs of the graph that `seed` stands for. One in `large_odds` has arrays that span
/// several tiles and tasks.
pub fn random_graph(seed: u64, large_odds: usize) -> Vec<Term> {
    let mut rng = Rng::new(seed);
    let budget = match () {
        _ if rng.one_in(large_odds) => rng.pick(&[20_000, 20_000, 40_000, 40_000, 70_000, 250_000]),
        _ if rng.one_in(12) => rng.pick(&[1100, 2200, 4500]),
        _ => rng.pick(&[8, 24, 70, 300]),
    };
    let longest = if budget < 1000 {
        rng.pick(&[10, 10, 10, 10, 10, 10, 30, 30, 100])
    } else {
        10
    };
    let steps = 1 + rng.below(longest);
    let mut builder = Builder {
        rng,
        limit: 2 * budget + 50,
        made: Vec::new(),
    };
    if builder.rng.one_in(12) {
        let last = builder.rounded_sums(budget);
        return builder.outputs(last);
    }
    let shape = builder.shape(budget);
    let last = if builder.rng.one_in(if longest > 10 { 2 } else { 6 }) {
        builder.braid(&shape, steps)
    } else {
        builder.chain(&shape, steps.min(30))
    };
    builder.outputs(last)
}

fn cast(x: &Term, to: Dtype) -> Term {
    if x.dtype == to {
        x.clone()
    } else {
        x.then(Op::Cast(to))
    }
}

struct Builder {
    rng: Rng,
    /// The most elements that a node may have.
    limit: usize,
    /// The nodes that later ones may share.
    made: Vec<Term>,
}

impl Builder {
    /// Empty axes count as 1, so that reducing them away cannot give a huge result.
    fn fits(&self, shape: &[usize]) -> bool {
        let size = shape
            .iter()
            .try_fold(1usize, |size, &side| size.checked_mul(side.max(1)));
        shape.len() <= MAX_RANK && size.is_some_and(|size| size <= self.limit)
    }

    /// Operations of any kind, each usually on the result of the one before.
    fn chain(&mut self, shape: &[usize], steps: usize) -> Term {
        let dtype = self.dtype();
        let mut last = self.fresh(dtype, shape);
        for _ in 0..steps {
            self.made.push(last.clone());
            let from = if self.rng.one_in(6) {
                self.rng.pick(&self.made)
            } else {
                last.clone()
            };
            last = self
                .step(&from)
                .filter(|next| self.fits(&next.shape))
                .unwrap_or(last);
        }
        last
    }

    /// A running difference of many inputs, reductions and views of earlier values. Every strand
    /// shows in the result, and a long braid is more than one fused step can hold.
    fn braid(&mut self, shape: &[usize], steps: usize) -> Term {
        use Dtype::*;
        let dtype = self.rng.pick(&[I32, I32, I64, U8, F32, F32, F64, F16]);
        let mut last = self.fresh(dtype, shape);
        let mut wholes = Vec::new();
        for _ in 0..steps {
            self.made.push(last.clone());
            wholes.push(last.clone());
            let earlier = self.rng.pick(&wholes);
            let strand = match self.rng.below(6) {
                0 => Some(self.fresh(dtype, shape)),
                1 | 2 => self.reduce(&earlier, true),
                3 => self.view(&earlier),
                _ => self.step(&earlier),
            };
            let Some(mut strand) = strand else { continue };
            if strand.shape != shape && strand.size() == last.size() && self.fits(&strand.shape) {
                strand = strand.then(Op::Reshape(shape.to_vec()));
            }
            if broadcast(shape, &strand.shape).is_some_and(|both| both == shape) {
                self.made.push(strand.clone());
                last = last.map(Map::Sub, &[&cast(&strand, dtype)]);
            }
        }
        last
    }

    /// A reused reduction of enough inexact values for their order to change its bits.
    fn rounded_sums(&mut self, budget: usize) -> Term {
        let budget = budget.max(self.rng.pick(&[1100, 4500, 10_000]));
        let sides = [3, 16, 20, 33, 100, 130];
        let mut shape = vec![self.rng.pick(&sides), 1];
        shape[1] = budget / shape[0];
        self.rng.shuffle(&mut shape);
        self.limit = 2 * budget;
        let dtype = self.rng.pick(&[Dtype::F32, Dtype::F64]);
        let mut x = self.rng.input(dtype, Fill::Smooth, &shape);
        self.made.push(x.clone());
        if self.rng.one_in(3) {
            x = x.map(Map::Add, &[&self.partner(dtype, &shape, false)]);
        }
        let how = self
            .rng
            .pick(&[Reduce::Sum, Reduce::Mean, Reduce::Var(0), Reduce::Logsumexp]);
        let axes = self.rng.pick(&[&[0][..], &[0], &[1], &[1], &[0, 1]]);
        let reused = self.reuse(&x, x.reduce_keeping(how, axes));
        match reused {
            Some(reused) if self.rng.one_in(2) => reused,
            _ => x.map(Map::Sub, &[&x.reduce_keeping(how, axes)]),
        }
    }

    fn outputs(&mut self, last: Term) -> Vec<Term> {
        let extra = self.rng.pick(&[0, 0, 0, 1, 1, 2, 4]);
        let mut outputs = vec![last.clone()];
        for _ in 0..extra {
            let shared = self.rng.pick(&self.made);
            let mut output = self
                .step(&shared)
                .filter(|next| self.fits(&next.shape))
                .unwrap_or(shared);
            if extra > 1 {
                output = cast(&output, last.dtype);
            }
            outputs.push(output);
        }
        self.rng.shuffle(&mut outputs);
        outputs
    }

    fn dtype(&mut self) -> Dtype {
        if self.rng.one_in(4) {
            Dtype::F32
        } else {
            self.rng.pick(&Dtype::ALL)
        }
    }

    fn fill(&mut self) -> Fill {
        use Fill::*;
        self.rng.pick(&[
            Whole, Whole, Smooth, Smooth, Smooth, Sprinkled, Sprinkled, Special, Wide,
        ])
    }

    fn value(&mut self, dtype: Dtype) -> Value {
        let fill = self.fill();
        self.rng.values(dtype, fill, 1)[0]
    }

    /// A shape of at most about `budget` elements.
    fn shape(&mut self, budget: usize) -> Vec<usize> {
        let rank = self
            .rng
            .pick(&[0, 1, 1, 1, 2, 2, 2, 2, 2, 2, 3, 3, 3, 3, 4, 4, 5, 6, 7, 8]);
        let mut left = budget;
        let mut shape = Vec::new();
        for remaining in (1..=rank).rev() {
            let even_share = (left as f64).powf(1.0 / f64::from(remaining)) as usize;
            let side = match self.rng.below(8) {
                0 if remaining > 1 => 1,
                1 if remaining > 1 => 2 + self.rng.below(3),
                2 => 1 << even_share.ilog2(),
                3 => (1 << even_share.ilog2()) + 1,
                _ => even_share / 2 + 1 + self.rng.below(even_share / 2 + 1),
            };
            left = (left / side).max(1);
            shape.push(if self.rng.one_in(80) { 0 } else { side });
        }
        self.rng.shuffle(&mut shape);
        shape
    }

    /// Either spelling of an axis.
    fn spell(&mut self, axis: usize, rank: usize) -> isize {
        axis as isize - if self.rng.one_in(2) { rank as isize } else { 0 }
    }

    fn axis(&mut self, rank: usize) -> Option<isize> {
        let last = rank.checked_sub(1)?;
        let axis = if self.rng.one_in(3) {
            last
        } else {
            self.rng.below(rank)
        };
        Some(self.spell(axis, rank))
    }

    /// A new source of this shape, laid out in one of several ways.
    fn fresh(&mut self, dtype: Dtype, shape: &[usize]) -> Term {
        let (fill, size) = (self.fill(), shape.iter().product());
        let reshape = Op::Reshape(shape.to_vec());
        match self.rng.below(16) {
            0 | 1 => {
                let reversed: Vec<_> = shape.iter().rev().copied().collect();
                self.rng.input(dtype, fill, &reversed).then(Op::Transpose)
            }
            2 | 3 => {
                let offset = 1 + self.rng.below(16);
                let longer = self.rng.input(dtype, fill, &[offset + size]);
                longer.slice(&[Cut::span(offset, size)]).then(reshape)
            }
            4 if !shape.is_empty() => {
                let (axis, pad) = (self.rng.below(shape.len()), 1 + self.rng.below(4));
                let (mut padded, mut cuts) = (shape.to_vec(), vec![Cut::WHOLE; axis]);
                padded[axis] += pad;
                cuts.push(Cut::span(self.rng.below(pad + 1), shape[axis]));
                self.rng.input(dtype, fill, &padded).slice(&cuts)
            }
            5 if dtype != Dtype::Bool => Term::source(Op::Arange, dtype, &[size]).then(reshape),
            6 if dtype.is_float() => Term::source(Op::Uniform(self.rng.bits()), dtype, shape),
            _ => self.rng.input(dtype, fill, shape),
        }
    }

    /// An operand that broadcasts with `shape`, and to no more than it unless it `may_grow`.
    fn partner(&mut self, dtype: Dtype, shape: &[usize], may_grow: bool) -> Term {
        let suits = |other: &&Term| {
            broadcast(shape, &other.shape)
                .is_some_and(|both| both == shape || may_grow && self.fits(&both))
        };
        let shared: Vec<_> = self.made.iter().filter(suits).cloned().collect();
        if !shared.is_empty() && self.rng.below(5) < 2 {
            return cast(&self.rng.pick(&shared), dtype);
        }
        if self.rng.one_in(5) {
            return Term::scalar(dtype, self.value(dtype));
        }
        let mut other = shape.to_vec();
        if self.rng.one_in(2) {
            other.drain(..self.rng.below(shape.len() / 2 + 1));
            other
                .iter_mut()
                .filter(|_| self.rng.one_in(3))
                .for_each(|side| *side = 1);
        } else if may_grow && self.rng.one_in(3) {
            let grown = self.grown(shape);
            other = grown
                .iter()
                .map(|&side| if self.rng.one_in(3) { 1 } else { side })
                .collect();
        }
        self.fresh(dtype, &other)
    }

    /// A shape that `shape` broadcasts to.
    fn grown(&mut self, shape: &[usize]) -> Vec<usize> {
        let mut grown = shape.to_vec();
        if self.rng.one_in(2) {
            grown.insert(0, 1);
        }
        for side in grown.iter_mut().filter(|side| **side == 1) {
            *side = self.rng.pick(&[1, 2, 2, 3, 3, 4, 5, 17]);
        }
        if self.fits(&grown) {
            grown
        } else {
            shape.to_vec()
        }
    }

    /// One more operation on `x`, if the one drawn applies to it.
    fn step(&mut self, x: &Term) -> Option<Term> {
        match self.rng.below(42) {
            0..=13 => Some(self.map(x)),
            14..=16 => Some(x.then(Op::Cast(self.dtype()))),
            17 | 18 => Some(self.select(x)),
            19..=22 => self.reduce(x, false),
            23 | 24 => self.reduce_then_map(x),
            25 if x.dtype.is_float() => Some(x.then(Op::Softmax(self.axis(x.rank())?))),
            26 if x.dtype.is_float() => Some(x.then(Op::LogSoftmax(self.axis(x.rank())?))),
            27 | 28 => self.gather(x),
            29 => self.concat(x),
            30 => self.change(x),
            31 | 32 => self
                .reduce(x, false)
                .and_then(|reduced| self.reuse(x, reduced)),
            _ => self.view(x),
        }
    }

    fn map(&mut self, x: &Term) -> Term {
        let group = self.rng.pick(Map::groups(x.dtype));
        let group = if self.rng.one_in(3) {
            Map::groups(x.dtype)[0]
        } else {
            group
        };
        let map = self.rng.pick(group);
        let mut operands = vec![x.clone()];
        for extra in 1..map.arity() {
            let shape = broadcast(&x.shape, &operands[extra - 1].shape).expect("it is a partner");
            operands.push(self.partner(x.dtype, &shape, true));
        }
        self.rng.shuffle(&mut operands);
        operands[0].map(map, &operands[1..].iter().collect::<Vec<_>>())
    }

    fn select(&mut self, x: &Term) -> Term {
        let (yes, mask) = if x.dtype == Dtype::Bool {
            let dtype = self.dtype();
            (self.partner(dtype, &x.shape, true), x.clone())
        } else {
            (x.clone(), self.partner(Dtype::Bool, &x.shape, true))
        };
        let mut branches = [self.partner(yes.dtype, &x.shape, false), yes];
        self.rng.shuffle(&mut branches);
        branches[0].with(Op::Where, &[&branches[1], &mask])
    }

    fn reduce(&mut self, x: &Term, keep: bool) -> Option<Term> {
        let (ddof, initial) = (self.rng.pick(&[0, 0, 1, 1, 2]), self.value(x.dtype));
        let how = self.rng.pick(&Reduce::every(x.dtype, ddof, initial));
        let how = if self.rng.one_in(5) { Reduce::Sum } else { how };
        let mut axes = match self.rng.below(4) {
            0 => (0..x.rank() as isize).collect(),
            1 => {
                let some: Vec<_> = (0..x.rank()).filter(|_| self.rng.one_in(2)).collect();
                some.into_iter()
                    .map(|axis| self.spell(axis, x.rank()))
                    .collect()
            }
            _ => vec![self.axis(x.rank())?],
        };
        self.rng.shuffle(&mut axes);
        let empty = axes
            .iter()
            .any(|&axis| x.shape[resolve(axis, x.rank())] == 0);
        let keep = keep || self.rng.one_in(3);
        (!(empty && how.needs_elements())).then(|| x.then(Op::Reduce { how, axes, keep }))
    }

    fn reduce_then_map(&mut self, x: &Term) -> Option<Term> {
        let reduced = self.reduce(x, true)?;
        self.made.push(reduced.clone());
        let x = cast(x, reduced.dtype);
        let binary = Map::groups(x.dtype)
            .concat()
            .into_iter()
            .filter(|map| map.arity() == 2);
        let map = self.rng.pick(&binary.collect::<Vec<_>>());
        Some(x.map(map, &[&reduced]))
    }

    /// A reduction that a further reduction reads, and that is also used beside a sibling over the
    /// same axes. Two steps then compute it, each fused with something else.
    fn reuse(&mut self, x: &Term, reduced: Term) -> Option<Term> {
        let Op::Reduce { axes, keep, .. } = reduced.op.clone() else {
            return None;
        };
        let how = self
            .rng
            .pick(&[Reduce::Sum, Reduce::Std(0), Reduce::Mean, Reduce::Any]);
        let items = if self.rng.one_in(2) {
            self.map(x)
        } else {
            x.clone()
        };
        let sibling =
            (items.shape == x.shape).then(|| items.then(Op::Reduce { how, axes, keep }))?;
        let m = cast(
            &reduced,
            if reduced.dtype.is_float() {
                reduced.dtype
            } else {
                Dtype::F32
            },
        );
        let every: Vec<isize> = (0..m.rank() as isize).collect();
        let least = m.reduce(Reduce::MinOr(m.dtype.of(f64::INFINITY)), &every);
        self.made.extend([reduced, sibling.clone()]);
        Some(
            m.map(Map::Sub, &[&least])
                .map(Map::Mul, &[&cast(&sibling, m.dtype)]),
        )
    }

    fn cuts(&mut self, shape: &[usize]) -> Vec<Cut> {
        let named = if self.rng.one_in(3) {
            self.rng.below(shape.len() + 1)
        } else {
            shape.len()
        };
        shape[..named]
            .iter()
            .map(|&len| self.cut(len as isize))
            .collect()
    }

    fn cut(&mut self, len: isize) -> Cut {
        let step = self.rng.pick(&[1, 1, 1, 1, -1, -1, 2, -2, 3]);
        match self.rng.below(16) {
            0 | 1 if len > 0 => Cut::At(self.rng.between(-len, len - 1)),
            2 => {
                let mut anywhere = || Some(self.rng.between(-len - 2, len + 2));
                Cut::Range(anywhere(), anywhere(), step)
            }
            3..=7 if len > 2 => {
                let (near, far) = (
                    self.rng.between(0, len / 3),
                    -1 - self.rng.between(0, len / 3),
                );
                let (start, stop) = if step > 0 { (near, far) } else { (far, near) };
                Cut::Range(Some(start), self.rng.one_in(2).then_some(stop), step)
            }
            8..=11 => Cut::every(step),
            _ => Cut::WHOLE,
        }
    }

    fn view(&mut self, x: &Term) -> Option<Term> {
        Some(x.then(match self.rng.below(12) {
            0..=2 => Op::Slice(self.cuts(&x.shape)),
            3..=5 => Op::Reshape(self.regrouped(&x.shape)),
            6 => Op::Transpose,
            7 | 8 => {
                let mut order: Vec<_> = (0..x.rank()).collect();
                self.rng.shuffle(&mut order);
                Op::Permute(order)
            }
            9 => Op::ExpandDims(self.axis(x.rank() + 1)?),
            10 => Op::BroadcastTo(self.grown(&x.shape)),
            _ => {
                let times = self.rng.pick(&[0, 1, 2, 2, 2, 2, 3, 3, 4, 5]);
                Op::Repeat {
                    times,
                    axis: self.axis(x.rank())?,
                }
            }
        }))
    }

    /// Another shape of the same size: the prime factors regrouped, usually in their order.
    fn regrouped(&mut self, shape: &[usize]) -> Vec<usize> {
        let mut factors = Vec::new();
        for &side in shape {
            let mut left = side;
            for prime in [2, 3, 5, 7] {
                while left > prime && left % prime == 0 {
                    factors.push(prime);
                    left /= prime;
                }
            }
            factors.push(left);
        }
        if self.rng.one_in(3) {
            self.rng.shuffle(&mut factors);
        }
        let mut sides: Vec<usize> = Vec::new();
        for factor in factors {
            match sides.last_mut() {
                Some(side) if !self.rng.one_in(3) => *side *= factor,
                _ => sides.push(factor),
            }
        }
        sides
    }

    fn concat(&mut self, x: &Term) -> Option<Term> {
        let axis = self.axis(x.rank())?;
        let mut parts = vec![x.clone()];
        for _ in 0..self.rng.below(4) {
            let mut shape = x.shape.clone();
            let side = &mut shape[resolve(axis, x.rank())];
            *side = self.rng.below(*side + 2);
            parts.push(self.partner(x.dtype, &shape, false));
            let part = parts.last_mut()?;
            if part.shape != shape {
                *part = part.then(Op::BroadcastTo(shape));
            }
        }
        if self.rng.one_in(4) {
            parts.push(x.clone());
        }
        self.rng.shuffle(&mut parts);
        Some(parts[0].with(Op::Concat(axis), &parts[1..].iter().collect::<Vec<_>>()))
    }

    /// Indices from `low` to `high`: an input, or any expression clipped into that range.
    fn indices(&mut self, low: isize, high: isize, shape: &[usize]) -> Term {
        let dtype = self.rng.pick(&Dtype::INTEGERS);
        if self.rng.one_in(2) {
            return self.rng.integers(dtype, low, high, shape);
        }
        let [low, high] = [low, high].map(|end| Term::scalar(dtype, dtype.of(end as f64)));
        let any = self
            .partner(dtype, shape, false)
            .then(Op::BroadcastTo(shape.to_vec()));
        any.map(Map::Clip, &[&low, &high])
    }

    fn gather(&mut self, x: &Term) -> Option<Term> {
        let axis = self.axis(x.rank())?;
        let at = resolve(axis, x.rank());
        let len = x.shape[at];
        let last = len as isize - 1;
        let mut shape = self.shape(len + 2);
        Some(match self.rng.below(3) {
            0 if len > 0 => x.with(Op::Take(axis), &[&self.indices(0, last, &shape)]),
            1 if len > 0 => {
                shape = x
                    .shape
                    .iter()
                    .map(|&side| if self.rng.one_in(5) { 1 } else { side })
                    .collect();
                shape[at] = 1 + self.rng.below(len + 1);
                x.with(Op::TakeAlongAxis(axis), &[&self.indices(0, last, &shape)])
            }
            _ => {
                let fill = self.value(x.dtype);
                x.with(
                    Op::TakeOr(axis, fill),
                    &[&self.indices(-2, last + 2, &shape)],
                )
            }
        })
    }

    /// An operation that evaluates `x` on the spot.
    fn change(&mut self, x: &Term) -> Option<Term> {
        match self.rng.below(5) {
            0 => Some(x.then(Op::Eval)),
            1 | 2 if x.dtype != Dtype::Bool => {
                let axis = self.axis(x.rank())?;
                let (at, mut full) = (resolve(axis, x.rank()), x.shape.clone());
                let last = full[at].checked_sub(1)?;
                full[at] = self.rng.below(2 * last + 4);
                let indices = self.indices(0, last as isize, &full[at..=at]);
                Some(x.with(
                    Op::ScatterAdd(axis),
                    &[&indices, &self.partner(x.dtype, &full, false)],
                ))
            }
            _ => {
                let cuts = self.cuts(&x.shape);
                let part = x.slice(&cuts);
                self.made
                    .push(part.slice(&vec![Cut::every(-1); part.rank()]));
                Some(x.with(
                    Op::Assign(cuts),
                    &[&self.partner(x.dtype, &part.shape, false)],
                ))
            }
        }
    }
}
