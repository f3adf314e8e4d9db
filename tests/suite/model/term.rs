//! Expression graphs as data, with NumPy's rules for their shapes.

use std::fmt::Write;
use std::ops::Deref;
use std::rc::Rc;

use super::op::{Cut, Map, Op, Reduce, resolve};
use super::value::{Dtype, Value};

/// A node of a graph. Clones share it, as clones of an `Expr` do.
#[derive(Clone)]
pub struct Term(Rc<Node>);

pub struct Node {
    pub op: Op,
    pub operands: Vec<Term>,
    pub dtype: Dtype,
    pub shape: Vec<usize>,
}

impl Deref for Term {
    type Target = Node;

    fn deref(&self) -> &Node {
        &self.0
    }
}

impl PartialEq for Term {
    fn eq(&self, other: &Term) -> bool {
        Rc::ptr_eq(&self.0, &other.0)
    }
}

impl Term {
    /// A node with no operands.
    pub fn source(op: Op, dtype: Dtype, shape: &[usize]) -> Term {
        let (operands, shape) = (Vec::new(), shape.to_vec());
        Term(Rc::new(Node {
            op,
            operands,
            dtype,
            shape,
        }))
    }

    pub fn input(dtype: Dtype, values: Vec<Value>, shape: &[usize]) -> Term {
        Term::source(Op::Input(values), dtype, shape)
    }

    pub fn scalar(dtype: Dtype, value: Value) -> Term {
        Term::source(Op::Scalar(value), dtype, &[])
    }

    /// Applies `op` to this term and `others`, which must fit it.
    pub fn with(&self, op: Op, others: &[&Term]) -> Term {
        let mut operands = vec![self.clone()];
        operands.extend(others.iter().map(|&other| other.clone()));
        let dtype = match op {
            Op::Map(map) => map.result(self.dtype),
            Op::Reduce { how, .. } => how.result(self.dtype),
            Op::Cast(to) => to,
            _ => self.dtype,
        };
        let shape = result_shape(&op, &operands);
        Term(Rc::new(Node {
            op,
            operands,
            dtype,
            shape,
        }))
    }

    pub fn then(&self, op: Op) -> Term {
        self.with(op, &[])
    }

    pub fn map(&self, map: Map, others: &[&Term]) -> Term {
        self.with(Op::Map(map), others)
    }

    pub fn slice(&self, cuts: &[Cut]) -> Term {
        self.then(Op::Slice(cuts.to_vec()))
    }

    pub fn reduce(&self, how: Reduce, axes: &[isize]) -> Term {
        self.then(Op::Reduce {
            how,
            axes: axes.to_vec(),
            keep: false,
        })
    }

    pub fn reduce_keeping(&self, how: Reduce, axes: &[isize]) -> Term {
        self.then(Op::Reduce {
            how,
            axes: axes.to_vec(),
            keep: true,
        })
    }

    pub fn size(&self) -> usize {
        self.shape.iter().product()
    }

    pub fn rank(&self) -> usize {
        self.shape.len()
    }
}

/// The distinct nodes of a graph, each after its operands.
pub struct Listing(pub Vec<Term>);

impl Listing {
    pub fn of(outputs: &[Term]) -> Listing {
        let mut listing = Listing(Vec::new());
        outputs.iter().for_each(|output| listing.visit(output));
        listing
    }

    fn visit(&mut self, term: &Term) {
        if !self.0.contains(term) {
            term.operands.iter().for_each(|operand| self.visit(operand));
            self.0.push(term.clone());
        }
    }

    pub fn position(&self, term: &Term) -> usize {
        self.0
            .iter()
            .position(|listed| listed == term)
            .expect("the term is in the graph")
    }

    pub fn positions(&self, terms: &[Term]) -> Vec<usize> {
        terms.iter().map(|term| self.position(term)).collect()
    }
}

/// The same graph with `new` wherever `old` was.
pub fn substitute(outputs: &[Term], old: &Term, new: &Term) -> Vec<Term> {
    let listing = Listing::of(outputs);
    let mut rebuilt: Vec<Term> = Vec::new();
    for term in &listing.0 {
        let operands: Vec<_> = listing
            .positions(&term.operands)
            .iter()
            .map(|&at| &rebuilt[at])
            .collect();
        rebuilt.push(match operands.split_first() {
            _ if term == old => new.clone(),
            Some((first, others)) => first.with(term.op.clone(), others),
            None => term.clone(),
        });
    }
    listing
        .positions(outputs)
        .into_iter()
        .map(|at| rebuilt[at].clone())
        .collect()
}

/// The graph as a program, one line a node.
pub fn describe(outputs: &[Term]) -> String {
    const SHOWN: usize = 24;
    let listing = Listing::of(outputs);
    let names = |terms: &[Term]| {
        let names: Vec<_> = listing
            .positions(terms)
            .iter()
            .map(|at| format!("t{at}"))
            .collect();
        names.join(", ")
    };
    let mut text = String::new();
    for (at, term) in listing.0.iter().enumerate() {
        let value = match &term.op {
            Op::Input(values) if values.len() > SHOWN => format!("{:?} ...", &values[..SHOWN]),
            Op::Input(values) => format!("{values:?}"),
            op if term.operands.is_empty() => format!("{op:?}"),
            Op::Map(map) => format!("{map:?} of {}", names(&term.operands)),
            op => format!("{op:?} of {}", names(&term.operands)),
        };
        writeln!(text, "  t{at}: {:?}{:?} = {value}", term.dtype, term.shape).unwrap();
    }
    text + &format!("  eval({})", names(outputs))
}

/// The shape that two shapes broadcast to, if there is one.
pub fn broadcast(a: &[usize], b: &[usize]) -> Option<Vec<usize>> {
    let (long, short) = if a.len() >= b.len() { (a, b) } else { (b, a) };
    let mut shape = long.to_vec();
    for (side, &other) in shape.iter_mut().rev().zip(short.iter().rev()) {
        if *side == 1 {
            *side = other;
        } else if other != 1 && other != *side {
            return None;
        }
    }
    Some(shape)
}

fn result_shape(op: &Op, operands: &[Term]) -> Vec<usize> {
    let mut shape = operands[0].shape.clone();
    let rank = shape.len();
    match op {
        Op::Map(_) | Op::Where => {
            for operand in operands {
                shape = broadcast(&shape, &operand.shape).expect("the operands broadcast");
            }
        }
        Op::Reduce { axes, keep, .. } => {
            let reduced = |at| axes.iter().any(|&axis| resolve(axis, rank) == at);
            let side = |at| {
                if reduced(at) {
                    keep.then_some(1)
                } else {
                    Some(shape[at])
                }
            };
            shape = (0..rank).filter_map(side).collect();
        }
        Op::Reshape(to) | Op::BroadcastTo(to) => shape = to.clone(),
        Op::ExpandDims(axis) => shape.insert(resolve(*axis, rank + 1), 1),
        Op::Transpose => shape.reverse(),
        Op::Permute(order) => shape = order.iter().map(|&axis| shape[axis]).collect(),
        Op::Slice(cuts) => {
            let side = |at| match cuts.get(at).unwrap_or(&Cut::WHOLE) {
                Cut::At(_) => None,
                range => Some(range.positions(shape[at]).len()),
            };
            shape = (0..rank).filter_map(side).collect();
        }
        Op::Repeat { times, axis } => shape[resolve(*axis, rank)] *= times,
        Op::Concat(axis) => {
            let axis = resolve(*axis, rank);
            shape[axis] = operands.iter().map(|part| part.shape[axis]).sum();
        }
        Op::Take(axis) | Op::TakeOr(axis, _) => {
            let axis = resolve(*axis, rank);
            shape.splice(axis..=axis, operands[1].shape.iter().copied());
        }
        Op::TakeAlongAxis(axis) => {
            shape[resolve(*axis, rank)] = 1;
            shape = broadcast(&shape, &operands[1].shape).expect("the other axes broadcast");
        }
        _ => {}
    }
    shape
}
