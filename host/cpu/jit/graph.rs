//! Straight-line arithmetic on one lane, with common subexpressions shared.

use evenkeel_ir::DType::{self, Bool, F32, F64};
use indexmap::IndexSet;
use smallvec::SmallVec;

pub(super) type Id = usize;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Operation {
    Input(usize),
    Constant(u64),
    Add,
    Sub,
    Mul,
    Div,
    Fma,
    Sqrt,
    Floor,
    Ceil,
    Round,
    And,
    Or,
    Xor,
    ShiftLeft(u8),
    /// It keeps the sign of a signed type.
    ShiftRight(u8),
    Equal,
    Less,
    LessEqual,
    /// `(mask, if set, if not)`.
    Select,
    /// From this type.
    Convert(DType),
}

/// `dtype` is the type that it works in. A value of another type of that size is taken bit for bit.
/// `u8` and `bf16` are held as a `u32` of the same bits.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Node {
    pub operation: Operation,
    pub dtype: DType,
    pub args: SmallVec<Id, 3>,
}

impl Node {
    /// The type of its value.
    pub fn result(&self) -> DType {
        match self.operation {
            Operation::Equal | Operation::Less | Operation::LessEqual => Bool,
            _ => self.dtype,
        }
    }
}

#[derive(Default)]
pub(super) struct Graph(IndexSet<Node, foldhash::fast::RandomState>);

impl std::ops::Index<Id> for Graph {
    type Output = Node;

    fn index(&self, id: Id) -> &Node {
        &self.0[id]
    }
}

impl Graph {
    pub fn nodes(&self) -> impl Iterator<Item = &Node> {
        self.0.iter()
    }

    pub fn add(&mut self, operation: Operation, dtype: DType, args: &[Id]) -> Id {
        let node = Node {
            operation,
            dtype,
            args: args.into(),
        };
        self.0.insert_full(node).0
    }

    /// Bits beyond the type's size are dropped.
    pub fn constant(&mut self, bits: u64, dtype: DType) -> Id {
        let bits = bits & u64::MAX >> (64 - 8 * dtype.size());
        self.add(Operation::Constant(bits), dtype, &[])
    }

    pub fn bits(&self, id: Id) -> Option<u64> {
        match self[id].operation {
            Operation::Constant(bits) => Some(bits),
            _ => None,
        }
    }

    /// The mask that this one is the opposite of, if it was made so.
    pub fn negated(&self, id: Id) -> Option<Id> {
        let node = &self[id];
        (node.operation == Operation::Xor && node.dtype == Bool)
            .then(|| (self.bits(node.args[1]) == Some(1)).then_some(node.args[0]))?
    }

    fn not(&mut self, mask: Id) -> Id {
        self.negated(mask).unwrap_or_else(|| {
            let set = self.constant(1, Bool);
            self.add(Operation::Xor, Bool, &[mask, set])
        })
    }

    /// [`add`](Self::add), or something cheaper that has the same bits.
    pub fn simplified(&mut self, operation: Operation, dtype: DType, args: &[Id]) -> Id {
        if let (Operation::Select, &[mask, x, y]) = (operation, args) {
            return self.select(dtype, mask, x, y);
        }
        let constants: Option<SmallVec<u64, 3>> = args.iter().map(|&arg| self.bits(arg)).collect();
        match constants.and_then(|args| folded(operation, dtype, &args)) {
            Some(bits) => self.constant(bits, dtype),
            None => self.add(operation, dtype, args),
        }
    }

    fn select(&mut self, dtype: DType, mask: Id, x: Id, y: Id) -> Id {
        if let Some(mask) = self.negated(mask) {
            return self.select(dtype, mask, y, x);
        }
        if dtype == Bool {
            return match (self.bits(x), self.bits(y)) {
                (Some(1), Some(0)) => mask,
                (Some(0), Some(1)) => self.not(mask),
                _ => {
                    let differs = self.add(Operation::Xor, Bool, &[x, y]);
                    let flips = self.add(Operation::And, Bool, &[mask, differs]);
                    self.add(Operation::Xor, Bool, &[flips, y])
                }
            };
        }
        // Two selects between the same two values are one.
        if let (Operation::Select, &[inner, p, q]) = (self[x].operation, &self[x].args[..])
            && q == y
        {
            let both = self.add(Operation::And, Bool, &[mask, inner]);
            return self.select(dtype, both, p, y);
        }
        self.add(Operation::Select, dtype, &[mask, x, y])
    }
}

/// Constant folding, for the operations that the scalar functions make their constants with.
fn folded(operation: Operation, dtype: DType, args: &[u64]) -> Option<u64> {
    // `f64` has over twice the bits of `f32`, so rounding twice gives the same.
    let float = |function: fn(f64, f64) -> f64, a: u64, b: u64| match dtype {
        F64 => function(f64::from_bits(a), f64::from_bits(b)).to_bits(),
        _ => {
            let [a, b] = [a, b].map(|bits| f32::from_bits(bits as u32).into());
            (function(a, b) as f32).to_bits().into()
        }
    };
    let unused = 64 - 8 * dtype.size();
    Some(match (operation, dtype, args) {
        (Operation::Mul, F32 | F64, &[a, b]) => float(|a, b| a * b, a, b),
        (Operation::Div, F32 | F64, &[a, b]) => float(|a, b| a / b, a, b),
        (Operation::Add, DType::I32 | DType::I64, &[a, b]) => a.wrapping_add(b),
        (Operation::Sub, DType::I32 | DType::I64, &[a, b]) => a.wrapping_sub(b),
        (Operation::Xor, _, &[a, b]) => a ^ b,
        (Operation::ShiftRight(count), DType::I32 | DType::I64, &[a]) => {
            ((a << unused) as i64 >> unused >> count) as u64
        }
        _ => return None,
    })
}
