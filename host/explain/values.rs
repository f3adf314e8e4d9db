//! Single elements of any node: fetched from the device if stored, else redone from their operands.

use super::survey::Survey;
use crate::expr::{Kind, Node, Term};
use crate::program::Operation;
use crate::shape::View;
use crate::{Expr, Result, Shape, Site};
use evenkeel_ir::DType;
use foldhash::HashMap;
use smallvec::SmallVec;
use std::sync::LazyLock;

/// An element of a term, by its row-major position.
#[derive(Clone, Copy)]
pub(super) struct Place<'a> {
    pub term: &'a Term,
    pub position: usize,
}

pub(super) type Places<'a> = SmallVec<Place<'a>, 4>;

impl<'a> Place<'a> {
    /// The element of `term` that broadcasts to an index.
    pub fn at(term: &'a Term, index: &[usize]) -> Self {
        let sizes = term.shape().iter();
        let position = sizes
            .zip(&index[index.len() - term.shape().len()..])
            .fold(0, |position, (size, at)| position * size + at % size);
        Self { term, position }
    }

    pub fn index(self) -> Vec<usize> {
        self.term.shape().unravel(self.position)
    }

    pub fn key(self) -> Key {
        (self.term.id(), self.position)
    }
}

/// Equal for one element of one node, however it was reached.
pub(super) type Key = (usize, usize);

/// An element of any type, exactly.
#[derive(Clone, Copy)]
pub(super) enum Value {
    Float(f64),
    Integer(i64),
}

impl Value {
    /// Evaluates one element of a term, on its own device.
    pub fn fetch(site: Site, term: &Term, position: usize) -> Result<Self> {
        let view = View {
            offset: position as isize,
            axes: SmallVec::new(),
        };
        let element = term.viewed_as(site, &view, &Shape::SCALAR);
        Ok(if term.dtype.is_float() {
            Self::Float(Expr::new(element.cast(site, DType::F64)).item()?)
        } else {
            Self::Integer(Expr::new(element.cast(site, DType::I64)).item()?)
        })
    }

    pub fn float(self) -> f64 {
        match self {
            Self::Float(value) => value,
            Self::Integer(value) => value as f64,
        }
    }

    /// The value as a position or a count, unless it is negative.
    pub fn natural(self) -> Option<usize> {
        match self {
            Self::Float(_) => None,
            Self::Integer(value) => value.try_into().ok(),
        }
    }

    fn term(self) -> Term {
        match self {
            Self::Float(value) => Term::scalar(value),
            Self::Integer(value) => Term::scalar(value),
        }
    }
}

pub(super) struct Values<'a> {
    pub survey: Survey<'a>,
    pub site: Site,
    known: HashMap<Key, Value>,
}

impl<'a> Values<'a> {
    pub fn new(site: Site, root: &'a Term) -> Result<Self> {
        Ok(Self {
            survey: Survey::new(site, root)?,
            site,
            known: HashMap::default(),
        })
    }

    /// Works out an element, and each that it depends on at most once, without recursion.
    pub fn get(&mut self, wanted: Place<'a>) -> Result<Value> {
        let mut open: Places = [wanted].into();
        while let Some(&place) = open.last() {
            if self.known.contains_key(&place.key()) {
                open.pop();
                continue;
            }
            let value = match self.whole(place.term) {
                Ok(whole) => Value::fetch(self.site, whole, place.position)?,
                Err(node) => {
                    let (operands, waiting) = (self.needs(node, place), open.len());
                    open.extend(self.unknown(&operands));
                    if open.len() > waiting {
                        continue;
                    }
                    self.redo(node, &operands)?
                }
            };
            self.known.insert(place.key(), value);
        }
        Ok(self.known[&wanted.key()])
    }

    /// The elements that one element of `node` is computed from, or the one that it is a copy of.
    pub fn operands(&mut self, node: &'a Node, place: Place<'a>) -> Result<Places<'a>> {
        loop {
            let operands = self.needs(node, place);
            let Some(unknown) = self.unknown(&operands).next() else {
                return Ok(operands);
            };
            self.get(unknown)?;
        }
    }

    fn unknown(&self, places: &[Place<'a>]) -> impl Iterator<Item = Place<'a>> {
        let places = places.iter().copied();
        places.filter(|place| !self.known.contains_key(&place.key()))
    }

    /// A term with the same elements that depends on no other, or else the node to redo.
    fn whole(&self, term: &'a Term) -> Result<&Term, &'a Node> {
        match term.kind {
            Kind::Apply(_) | Kind::View(_) => self.survey.stored(term).ok_or(term),
            Kind::Scalar(_)
            | Kind::Data(_)
            | Kind::Placeholder(_)
            | Kind::Source(..)
            | Kind::Failed(_) => Ok(term),
        }
    }

    /// The [`operands`](Self::operands), or a mask or an index that must be known to find them.
    fn needs(&self, node: &'a Node, place: Place<'a>) -> Places<'a> {
        let (inputs, mut index) = (&node.inputs[..], place.index());
        let first = |position| Place {
            term: &inputs[0],
            position,
        };
        let chosen_by = |chooser: Place<'a>, choose: &mut dyn FnMut(Value) -> Place<'a>| {
            self.known
                .get(&chooser.key())
                .map_or(chooser, |&value| choose(value))
        };
        let operation = match node.kind {
            Kind::View(ref view) => return [first(view.locate(place.position))].into(),
            Kind::Apply(operation) => operation,
            Kind::Scalar(_)
            | Kind::Data(_)
            | Kind::Placeholder(_)
            | Kind::Source(..)
            | Kind::Failed(_) => return Places::new(),
        };
        let copied = match operation {
            Operation::Reshape => first(place.position),
            Operation::Concat(axis) => {
                let (axis, mut parts) = (usize::from(axis), inputs);
                while let Some(rest) = index[axis].checked_sub(parts[0].shape()[axis]) {
                    (index[axis], parts) = (rest, &parts[1..]);
                }
                Place::at(&parts[0], &index)
            }
            Operation::Select => chosen_by(Place::at(&inputs[0], &index), &mut |mask| {
                Place::at(&inputs[if mask.float() != 0.0 { 1 } else { 2 }], &index)
            }),
            Operation::Gather(axis) => chosen_by(Place::at(&inputs[1], &index), &mut |pick| {
                let axis = usize::from(axis);
                match pick.natural().filter(|&at| at < inputs[0].shape()[axis]) {
                    Some(at) => {
                        index[axis] = at;
                        Place::at(&inputs[0], &index)
                    }
                    // Without a fill the index was checked, and only a rounding can have moved it.
                    None => {
                        static ZERO: LazyLock<Term> = LazyLock::new(|| Term::scalar(0u8));
                        Place::at(inputs.get(2).unwrap_or(&ZERO), &index)
                    }
                }
            }),
            Operation::Map(_) | Operation::Cast => {
                return inputs.iter().map(|term| Place::at(term, &index)).collect();
            }
            Operation::Source(_)
            | Operation::Reduce(..)
            | Operation::Softmax { .. }
            | Operation::ScatterAdd { .. }
            | Operation::Write => {
                unreachable!("a reduction is stored, and a write is in no user's expression")
            }
        };
        [copied].into()
    }

    /// Scalars run on the CPU, so this compiles and launches nothing on a GPU.
    fn redo(&self, node: &Node, operands: &[Place]) -> Result<Value> {
        // Of the rest, `needs` has given the one element that this is a copy of.
        let Kind::Apply(operation @ (Operation::Map(_) | Operation::Cast)) = node.kind else {
            return Ok(self.known[&operands[0].key()]);
        };
        let scalar = |place: &Place| {
            let value = self.known[&place.key()];
            value.term().cast(self.site, place.term.dtype)
        };
        let result = Term::elementwise(
            self.site,
            operation,
            node.dtype,
            &mut operands.iter().map(scalar).collect::<Vec<_>>(),
        );
        Value::fetch(self.site, &result, 0)
    }
}
