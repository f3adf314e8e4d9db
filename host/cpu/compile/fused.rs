//! Finds the element-wise instructions that can share one compiled loop.

use crate::cpu::jit::{self, INPUTS, Value};
use crate::plan::{Action, Instruction, Param, Step};
use evenkeel_ir::{DType, Function};

/// The greatest cost of a loop, which bounds its code.
const COST: u32 = 160;

/// Instructions whose values only the last one's is needed of.
pub(super) struct Group {
    /// The instructions that it reads.
    pub inputs: Vec<usize>,
    pub values: Vec<(Value, DType)>,
    pub cost: u32,
}

/// The function of an instruction that can be in a group.
fn function(instruction: &Instruction) -> Option<Function> {
    match instruction.action {
        Action::Apply(function) if jit::supports(function) => Some(function),
        _ => None,
    }
}

/// The instructions that read one.
pub(super) fn users(step: &Step, index: usize) -> impl Iterator<Item = usize> {
    (index + 1..step.code.len()).filter(move |&user| step.code[user].args.contains(&index))
}

/// Whether an instruction is likely to share the loop of those that use it, given which functions can.
pub(in crate::cpu) fn is_absorbed(
    step: &Step,
    index: usize,
    can_share: impl Fn(Function) -> bool,
) -> bool {
    let fits = |at: usize| {
        let Instruction { action, varies, .. } = step.code[at];
        varies == step.code[index].varies
            && matches!(action, Action::Apply(function) if can_share(function))
    };
    fits(index) && users(step, index).all(fits)
}

/// Whether a step is small enough for one loop.
pub(in crate::cpu) fn fits_one_loop(step: &Step) -> bool {
    let is_input = |each: &&Instruction| matches!(each.action, Action::Load(_) | Action::Param(_));
    step.code.iter().filter(is_input).count() <= INPUTS
        && step.code.iter().map(Instruction::cost).sum::<u32>() <= COST
}

/// Whether a compiled loop is likely to write each result of a step in place.
pub(in crate::cpu) fn stores_directly(step: &Step) -> bool {
    step.code.iter().all(|each| match each.action {
        Action::Store(access) => {
            step.is_flat(&step.accesses[access], step.all())
                && step.code[each.args[0]].varies == step.all()
                && Group::new(step, each.args[0], |_| false).is_some()
        }
        _ => true,
    })
}

impl Group {
    /// The group that ends in `last`. It leaves out instructions that are `computed` already.
    pub fn new(step: &Step, last: usize, computed: impl Fn(usize) -> bool) -> Option<Self> {
        let code = &step.code;
        let constant = |index: usize| match code[index].action {
            Action::Param(param) if let Param::Constant(bits) = step.params[param] => Some(bits),
            _ => None,
        };
        let inputs_of = |members: &[usize]| {
            let mut inputs: Vec<usize> = members
                .iter()
                .flat_map(|&member| code[member].args.clone())
                .collect();
            inputs.retain(|&input| !members.contains(&input) && constant(input).is_none());
            inputs.sort_unstable();
            inputs.dedup();
            inputs
        };
        let last_cost = function(&code[last])?.cost();
        let gather = |is_limited: bool| {
            let (mut members, mut cost) = (vec![last], last_cost);
            for index in (0..last).rev() {
                if !computed(index)
                    && code[index].varies == code[last].varies
                    && cost + code[index].cost() <= COST
                    && users(step, index).all(|user| members.contains(&user))
                    && function(&code[index]).is_some()
                {
                    members.push(index);
                    match is_limited && inputs_of(&members).len() > INPUTS {
                        true => _ = members.pop(),
                        false => cost += code[index].cost(),
                    }
                }
            }
            (inputs_of(&members), members, cost)
        };
        // A group can have fewer inputs than it had on the way.
        let whole = Some(gather(false)).filter(|group| group.0.len() <= INPUTS);
        let (inputs, members, cost) = whole.unwrap_or_else(|| gather(true));
        let (mut values, mut positions) = (Vec::new(), vec![None; last + 1]);
        for &member in members.iter().rev() {
            let args = code[member].args.iter().map(|&arg| {
                *positions[arg].get_or_insert_with(|| {
                    let input = || Value::Input(inputs.partition_point(|&input| input < arg));
                    values.push((
                        constant(arg).map_or_else(input, Value::Constant),
                        code[arg].dtype,
                    ));
                    values.len() - 1
                })
            });
            let value = Value::Apply(function(&code[member])?, args.collect());
            positions[member] = Some(values.len());
            values.push((value, code[member].dtype));
        }
        let group = Self {
            inputs,
            values,
            cost,
        };
        // Bytes alone fill a vector four times over in loops of their own.
        (group.widest() > 1).then_some(group)
    }

    /// The bytes of its widest value.
    pub fn widest(&self) -> usize {
        self.values
            .iter()
            .map(|value| value.1.size())
            .max()
            .unwrap_or(1)
    }
}
