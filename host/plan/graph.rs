//! Primitive operations, with equal ones shared.

use super::Param;
use crate::Shape;
use crate::shape::View;
use evenkeel_ir::Fold;
use evenkeel_ir::{DType, Function};
use indexmap::IndexSet;
use smallvec::SmallVec;

/// A value's place in its graph, which is after that of its inputs.
pub(super) type Id = usize;

/// Those named as a `Kind` or an `Action` are that. No `Reduce` is of fewer than two items.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) enum Primitive {
    /// A slot of the tape.
    Input(usize),
    Param(Param),
    Iota,
    Apply(Function),
    Reduce(Fold, u8),
    Reshape,
    /// A value that must have a buffer of its own, told apart from its equals by a number.
    Copy(usize),
    View(View),
    Bound {
        checked: bool,
    },
    Gather(usize),
    Claim,
    Concat(usize),
    Scatter(usize),
    Put(usize),
    Write,
}

#[derive(PartialEq, Eq, Hash)]
pub(super) struct Value {
    pub primitive: Primitive,
    pub inputs: SmallVec<Id, 3>,
    pub shape: Shape,
    pub dtype: DType,
}

/// What lies below a value.
#[derive(Clone, Copy, Default)]
pub(super) struct Facts {
    /// The longest chain of operations that may each need a step of their own.
    pub stage: u32,
    /// Instructions per element, down to those operations.
    pub cost: u32,
    /// A reduction whose results this value is an element-wise function of, one for one.
    pub reduction: Option<Id>,
    /// A bit for each input read. Inputs share bits if there are many.
    pub inputs: u64,
}

#[derive(Default)]
pub(super) struct Graph {
    values: IndexSet<Value, foldhash::fast::RandomState>,
    pub facts: Vec<Facts>,
    /// The most totals of a scatter that the device keeps.
    pub bins: usize,
}

impl std::ops::Index<Id> for Graph {
    type Output = Value;

    fn index(&self, id: Id) -> &Value {
        &self.values[id]
    }
}

impl Graph {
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
        let mut facts = Facts::default();
        for &input in &value.inputs {
            facts.stage = facts.stage.max(self.facts[input].stage);
            facts.cost = facts.cost.saturating_add(self.facts[input].cost);
            facts.inputs |= self.facts[input].inputs;
        }
        let alike = value
            .inputs
            .iter()
            .filter(|&&input| self[input].shape.size() == value.shape.size());
        let reduction = alike
            .filter_map(|&input| self.facts[input].reduction)
            .max_by_key(|&id| self.order(id));
        let staged = Facts {
            stage: facts.stage + 1,
            cost: 0,
            ..facts
        };
        match value.primitive {
            Primitive::Input(slot) => Facts {
                inputs: 1 << (slot % 63),
                ..facts
            },
            Primitive::Iota => Facts {
                inputs: 1 << 63,
                ..facts
            },
            Primitive::Apply(function) => Facts {
                cost: facts.cost.saturating_add(function.cost()),
                reduction,
                ..facts
            },
            Primitive::Reshape | Primitive::Copy(_) => Facts { reduction, ..facts },
            Primitive::Reduce(..) => Facts {
                reduction: Some(id),
                ..staged
            },
            Primitive::Concat(_) | Primitive::Scatter(_) => staged,
            _ => facts,
        }
    }

    /// Whether the device keeps the totals of a scatter to this shape.
    pub fn is_binned(&self, target: &Shape) -> bool {
        (1..=self.bins).contains(&target.size())
    }

    /// A key that sorts every value after its inputs, and values of one stage together.
    pub fn order(&self, id: Id) -> (u32, Id) {
        (self.facts[id].stage, id)
    }

    /// The value under any reshapes.
    pub fn flat(&self, mut id: Id) -> Id {
        while self[id].primitive == Primitive::Reshape {
            id = self[id].inputs[0];
        }
        id
    }
}
