//! Primitive operations, with equal ones shared.

use super::layout::Order;
use super::{Param, Shape, Size, Target, View};
use evenkeel_ir::{DType, Function, ReducerKind};
use indexmap::IndexSet;
use smallvec::SmallVec;
use std::rc::Rc;

/// A value's place in its graph, which is after that of its inputs.
pub(super) type Id = usize;

/// Those named as an `Operation` or an `Action` are that.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) enum Primitive {
    /// One of the program's slots.
    Input(usize),
    Param(Param),
    /// A size, as an `i64` or an `f64`.
    Size(Size),
    Iota,
    Apply(Function),
    /// Of two or more items, along a bit set of axes, and in a fixed order if it rounds.
    Reduce(ReducerKind, u8, Option<Rc<Order>>),
    Reshape,
    /// A value that must have a buffer of its own, told apart from its equals by a number.
    Copy(usize),
    View(View),
    Bound {
        checked: bool,
    },
    Gather(usize),
    /// `(keys, len)`: the position of each key in a hash table of that length, once it is inserted.
    HashInsert,
    /// The hash table that its input, a `HashInsert`, has filled.
    Table,
    Concat(usize),
    /// `(start, indices, values)`: `start`, with the values added at the indices along an axis.
    Scatter(usize),
    /// The same, with the values stored at distinct indices, and in `start` itself if `in_place`.
    Put {
        axis: usize,
        in_place: bool,
    },
    Write,
}

#[derive(PartialEq, Eq, Hash)]
pub(super) struct Value {
    pub primitive: Primitive,
    pub inputs: SmallVec<Id, 3>,
    pub shape: Shape,
    pub dtype: DType,
}

/// What is known of a value and those below it.
#[derive(Clone, Copy, Default)]
pub(super) struct Facts {
    /// The first of the program's instructions to need it.
    pub origin: usize,
    /// The longest chain of operations that may each need a step of their own.
    pub depth: u32,
    /// Instructions per element, down to those operations.
    pub cost: u32,
    /// A reduction whose results this value is an element-wise function of, one for one.
    pub reduction: Option<Id>,
    /// A bit for each input read. Inputs share bits if there are many.
    pub inputs: u64,
}

pub(super) struct Graph {
    values: IndexSet<Value, foldhash::fast::RandomState>,
    pub facts: Vec<Facts>,
    pub target: Target,
    /// The number of the program's input slots.
    pub inputs: usize,
    /// The program's instruction that is being expanded, and the order of its reductions.
    pub origin: usize,
    pub order: Option<Rc<Order>>,
}

impl std::ops::Index<Id> for Graph {
    type Output = Value;

    fn index(&self, id: Id) -> &Value {
        &self.values[id]
    }
}

impl Graph {
    pub fn new(target: Target) -> Self {
        Self {
            values: IndexSet::default(),
            facts: Vec::new(),
            target,
            inputs: 0,
            origin: 0,
            order: None,
        }
    }

    pub fn add(&mut self, primitive: Primitive, inputs: &[Id], shape: Shape, dtype: DType) -> Id {
        let (id, new) = self.values.insert_full(Value {
            primitive,
            inputs: inputs.into(),
            shape,
            dtype,
        });
        if new {
            self.facts.push(self.facts_of(id));
        }
        id
    }

    fn facts_of(&self, id: Id) -> Facts {
        let value = &self[id];
        let mut facts = Facts {
            origin: self.origin,
            ..Facts::default()
        };
        for &input in &value.inputs {
            facts.depth = facts.depth.max(self.facts[input].depth);
            facts.cost = facts.cost.saturating_add(self.facts[input].cost);
            facts.inputs |= self.facts[input].inputs;
        }
        let reduction = || {
            let of_input = |&input: &Id| {
                let reduction = self.facts[input].reduction?;
                (self[input].shape.size() == value.shape.size()).then_some(reduction)
            };
            (value.inputs.iter().filter_map(of_input)).max_by_key(|&id| self.rank(id))
        };
        match value.primitive {
            Primitive::Input(slot) => facts.inputs = 1 << (slot % 63),
            Primitive::Iota => facts.inputs = 1 << 63,
            Primitive::Apply(function) => {
                facts.cost = facts.cost.saturating_add(function.cost());
                facts.reduction = reduction();
            }
            Primitive::Reshape | Primitive::Copy(_) => facts.reduction = reduction(),
            Primitive::Reduce(..) => {
                (facts.depth, facts.cost, facts.reduction) = (facts.depth + 1, 0, Some(id));
            }
            Primitive::Concat(_)
            | Primitive::Scatter(_)
            | Primitive::HashInsert
            | Primitive::Table => {
                (facts.depth, facts.cost) = (facts.depth + 1, 0);
            }
            Primitive::Param(_)
            | Primitive::Size(_)
            | Primitive::View(_)
            | Primitive::Bound { .. }
            | Primitive::Gather(_)
            | Primitive::Put { .. }
            | Primitive::Write => {}
        }
        facts
    }

    /// Whether the device keeps the totals of a scatter to this shape.
    pub fn is_binned(&self, target: &Shape) -> bool {
        target.size() != 0 && target.size() <= self.target.bins
    }

    /// A key that sorts every value after its inputs, and values of one depth together.
    pub fn rank(&self, id: Id) -> (u32, Id) {
        (self.facts[id].depth, id)
    }

    /// The value under any reshapes.
    pub fn flat(&self, mut id: Id) -> Id {
        while self[id].primitive == Primitive::Reshape {
            id = self[id].inputs[0];
        }
        id
    }
}
