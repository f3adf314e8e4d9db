//! Fusion groups: the element-wise instructions that share one loop of generated code.

use super::jit::{self, Code, INPUTS, LoopKey, Output, REGISTER_TILE, Role, Row, Value};
use super::prepared::InstructionSet;
use crate::plan::{Action, Instruction, Param, Step};
use arrayvec::ArrayVec;
use evenkeel_ir::{DType, Function};
use std::sync::OnceLock;

/// The greatest cost of a group, which bounds its code.
const COST: u32 = 160;
/// The same for a loop that transposes, whose code has a copy of its body for each row of a tile.
const TRANSPOSING_COST: u32 = 16;
/// The bytes of an element that a loop can transpose.
const TRANSPOSED_SIZE: usize = 4;

/// A fusion group: only its last value is used outside it.
pub(super) struct Group {
    pub members: InstructionSet,
    /// The instructions that it reads, and their types.
    pub inputs: Vec<(usize, DType)>,
    pub cost: u32,
    /// The most elements in one of its vectors.
    pub lanes: usize,
    /// Whether it is cheap and narrow enough to transpose an input in registers.
    can_transpose: bool,
    values: Vec<(Value, DType)>,
    compiled: Link,
}

/// What a group's code depends on that can change with the sizes of its step.
#[derive(Clone, PartialEq)]
pub(super) struct Variant {
    pub roles: ArrayVec<Role, INPUTS>,
    pub row: Row,
    pub output: Output,
}

/// An append-only list of the variants compiled so far, which is read without a lock.
type Link = OnceLock<Box<Compiled>>;

struct Compiled {
    variant: Variant,
    code: Option<Code>,
    next: Link,
}

/// The function of an instruction that can be in a group.
fn function(instruction: &Instruction) -> Option<Function> {
    match instruction.action {
        Action::Apply(function) if jit::supports(function) => Some(function),
        _ => None,
    }
}

/// The bits of an instruction that is the same constant at every size.
fn constant(step: &Step, index: usize) -> Option<u64> {
    match step.code[index].action {
        Action::Param(param) if let Param::Constant(bits) = step.params[param] => Some(bits),
        _ => None,
    }
}

/// The values that `members` read from outside, other than constants.
fn inputs_of(step: &Step, members: InstructionSet) -> InstructionSet {
    let args = members.iter().flat_map(|member| &step.code[member].args);
    args.copied()
        .filter(|&arg| !members.contains(arg) && constant(step, arg).is_none())
        .collect()
}

impl Group {
    /// The group that ends in `last`, given the `users` of each instruction.
    pub fn new(step: &Step, last: usize, users: &[InstructionSet]) -> Option<Self> {
        let code = &step.code;
        let last_cost = function(&code[last])?.cost();
        let gather = |most_inputs: usize| {
            let (mut members, mut cost) = (InstructionSet::from_iter([last]), last_cost);
            for index in (0..last).rev() {
                if users[index].is_within(members)
                    && code[index].varies == code[last].varies
                    && cost + code[index].cost() <= COST
                    && function(&code[index]).is_some()
                    && inputs_of(step, members.with(index)).len() <= most_inputs
                {
                    (members, cost) = (members.with(index), cost + code[index].cost());
                }
            }
            (members, inputs_of(step, members), cost)
        };
        // A group can end with fewer inputs than it had on the way.
        let whole = Some(gather(usize::MAX)).filter(|group| group.1.len() <= INPUTS);
        let (members, inputs, cost) = whole.unwrap_or_else(|| gather(INPUTS));
        let (mut values, mut positions) = (Vec::new(), vec![None; last + 1]);
        for member in members.iter() {
            let args = code[member].args.iter().map(|&arg| {
                *positions[arg].get_or_insert_with(|| {
                    let input = || Value::Input(inputs.iter().filter(|&at| at < arg).count());
                    let value = constant(step, arg).map_or_else(input, Value::Constant);
                    values.push((value, code[arg].dtype));
                    values.len() - 1
                })
            });
            let value = Value::Apply(function(&code[member])?, args.collect());
            positions[member] = Some(values.len());
            values.push((value, code[member].dtype));
        }
        let widest = values.iter().map(|value| value.1.size()).max()?;
        let lanes = jit::lanes(widest);
        // Bytes alone fill a vector four times over in loops of their own.
        (widest > 1).then(|| Self {
            members,
            inputs: inputs.iter().map(|at| (at, code[at].dtype)).collect(),
            cost,
            lanes,
            can_transpose: cost <= TRANSPOSING_COST
                && widest == TRANSPOSED_SIZE
                && lanes == REGISTER_TILE,
            values,
            compiled: Link::new(),
        })
    }

    /// The bytes of an element of its result.
    pub fn result_size(&self) -> usize {
        self.values.last().map_or(0, |value| value.1.size())
    }

    /// The machine code of a variant, which is generated on first use.
    pub fn code(&self, variant: &Variant) -> Option<&Code> {
        let compile = || {
            let dtypes = self.inputs.iter().map(|input| input.1);
            Box::new(Compiled {
                variant: variant.clone(),
                code: jit::compile(&LoopKey {
                    inputs: dtypes.zip(variant.roles.iter().copied()).collect(),
                    values: self.values.clone(),
                    row: variant.row,
                    output: variant.output,
                }),
                next: Link::new(),
            })
        };
        let mut compiled = self.compiled.get_or_init(compile);
        while compiled.variant != *variant {
            compiled = compiled.next.get_or_init(compile);
        }
        compiled.code.as_ref()
    }

    /// Whether it should transpose an input in registers, over a box with these extents along two
    /// dimensions: exactly one input is contiguous `down` the box, and no other needs a copy.
    pub fn transposes(&self, step: &Step, [down, along]: [usize; 2], extents: &[usize]) -> bool {
        let (rows, width) = (extents[down], extents[along]);
        if !self.can_transpose || rows.min(width) < REGISTER_TILE {
            return false;
        }
        let mut strided = self.inputs.iter().filter_map(|&(input, dtype)| {
            let Action::Load(access) = step.code[input].action else {
                return None;
            };
            let strides = &step.accesses[access].strides;
            (!matches!(strides[along], 0 | 1)).then(|| (strides[down], dtype.size()))
        });
        // Register tiles that overlap compute their elements twice, where a copy only moves them twice.
        let overlap = |extent: usize| extent.next_multiple_of(REGISTER_TILE) as f64 / extent as f64;
        (strided.next(), strided.next()) == (Some((1, TRANSPOSED_SIZE)), None)
            && overlap(rows) * overlap(width) <= 4.0 / 3.0
    }
}
