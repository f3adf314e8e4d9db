//! Writes out a step, once every demand is met.

use super::{Demand, Fuser, Place, Supply};
use crate::plan::{Access, Action, Instruction, Step};
use evenkeel_ir::DType;
use foldhash::HashMap;

impl Fuser<'_, '_> {
    pub(super) fn assemble(self) -> Step {
        let mut step = Step {
            dims: self.space.dims.clone(),
            ..Step::default()
        };
        let mut emitted = HashMap::default();
        for sink in &self.sinks {
            self.emit(&mut step, &mut emitted, sink, DType::Bool);
        }
        let dims: Vec<(usize, usize)> = step.dims.iter().copied().zip(0..).collect();
        match self.reducing {
            Some(reducing)
                if step
                    .code
                    .iter()
                    .any(|i| matches!(i.action, Action::Reduce(_))) =>
            {
                step.reduced = dims
                    .iter()
                    .rev()
                    .fold(0, |set, dim| set << 1 | u16::from(self.is_reduced(dim.1)));
                // Walk the items as they lie in memory, or else as the user laid them out.
                let streamed = step
                    .code
                    .iter()
                    .find_map(|instruction| match instruction.action {
                        Action::Load(access) => Some(&step.accesses[access])
                            .filter(|access| access.varies() == step.all()),
                        _ => None,
                    });
                let strides = streamed
                    .map_or(&self.space[reducing.items].strides, |access| {
                        &access.strides
                    })
                    .clone();
                step.arrange(Some(&strides));
            }
            // The limits came before the reduction, so nothing may move along its dimensions.
            Some(_) => {
                let moves = |dim: &&(usize, usize)| {
                    step.accesses
                        .iter()
                        .any(|access| access.strides[dim.1] != 0)
                };
                step.select(&dims.iter().filter(moves).copied().collect::<Vec<_>>());
                step.arrange(None);
            }
            None => step.arrange(None),
        }
        step
    }

    /// The instruction that meets a demand. It recurses no deeper than a step has instructions.
    fn meet(
        &self,
        step: &mut Step,
        emitted: &mut HashMap<Demand, usize>,
        mut demand: Demand,
    ) -> usize {
        loop {
            if let Some(&index) = emitted.get(&demand) {
                return index;
            }
            match self.supplies[&demand].as_ref().expect("the queue is empty") {
                Supply::Same(other) => demand = *other,
                supply => {
                    let index = self.emit(step, emitted, supply, self.graph[demand.id].dtype);
                    emitted.insert(demand, index);
                    return index;
                }
            }
        }
    }

    fn emit(
        &self,
        step: &mut Step,
        emitted: &mut HashMap<Demand, usize>,
        supply: &Supply,
        dtype: DType,
    ) -> usize {
        let (action, args, dtype) = match supply {
            Supply::Same(demand) => return self.meet(step, emitted, *demand),
            Supply::Param(param) => {
                step.params.push(*param);
                (Action::Param(step.params.len() - 1), &[][..], dtype)
            }
            Supply::Compute(action, args) => (*action, &args[..], dtype),
            Supply::Run(
                action,
                Place {
                    slot,
                    dtype,
                    map,
                    jump,
                },
                args,
            ) => {
                let (offset, strides) = (self.space[*map].offset, self.space[*map].strides.clone());
                let access = Access {
                    slot: *slot,
                    dtype: *dtype,
                    offset,
                    strides,
                    jump: *jump,
                };
                (
                    action(intern(&mut step.accesses, access)),
                    &args[..],
                    *dtype,
                )
            }
        };
        let args = args
            .iter()
            .map(|&arg| self.meet(step, emitted, arg))
            .collect();
        intern(
            &mut step.code,
            Instruction {
                action,
                args,
                dtype,
                varies: 0,
            },
        )
    }
}

fn intern<T: PartialEq>(items: &mut Vec<T>, item: T) -> usize {
    items
        .iter()
        .position(|known| *known == item)
        .unwrap_or_else(|| {
            items.push(item);
            items.len() - 1
        })
}
