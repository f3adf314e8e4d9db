//! Writes out a step, once every demand is met, and tells the scheduler what it reads and stores.

use super::{Demand, Draft, Memory, Place, Supply};
use crate::plan::graph::Primitive;
use crate::plan::schedule::Scheduler;
use crate::plan::{Access, Action, DimSet, Instruction, Param, Size, Stage, Step};
use crate::shape::{Extent, merge_axes};
use evenkeel_ir::DType;
use foldhash::HashMap;
use smallvec::SmallVec;
use std::cmp::Reverse;

struct Assembler<'a, 'g> {
    draft: &'a Draft,
    scheduler: &'a mut Scheduler<'g>,
    stage: Stage,
    code: Vec<Instruction>,
    /// The instruction that meets each demand.
    emitted: HashMap<Demand, usize>,
}

impl Supply {
    fn operands(&self) -> &[Demand] {
        match self {
            Self::Same(demand) => std::slice::from_ref(demand),
            Self::Param(_) | Self::Size(_) => &[],
            Self::Access(.., operands) | Self::Compute(_, operands) => operands,
        }
    }
}

impl Draft {
    pub(super) fn assemble(self, scheduler: &mut Scheduler) {
        let graph = scheduler.graph;
        for &id in &self.stored {
            scheduler.pending.remove(&graph.rank(id));
        }
        for (&id, &times) in &self.computed {
            scheduler.computed[id] = scheduler.computed[id].saturating_add(times);
        }
        let step = Step {
            dims: Vec::new(),
            reduced: 0,
            accesses: Vec::new(),
            operand: None,
            params: Vec::new(),
            scatter_len: self
                .scatter
                .map_or(Size::ZERO, |(id, _)| graph[id].shape.size()),
            scatter_start: None,
            code: [].into(),
        };
        let mut assembler = Assembler {
            draft: &self,
            scheduler,
            stage: Stage {
                step,
                size_params: Vec::new(),
                origins: self
                    .scatter
                    .iter()
                    .map(|&(id, _)| graph.facts[id].origin)
                    .collect(),
                reads: Vec::new(),
                allocates: Vec::new(),
                frees: Vec::new(),
            },
            code: Vec::new(),
            emitted: HashMap::default(),
        };
        self.sinks.iter().for_each(|sink| assembler.sink(sink));
        if let Some((_, Some(start))) = &self.scatter {
            let start = assembler.access(start);
            let step = &mut assembler.stage.step;
            step.scatter_start = Some(step.accesses.len());
            step.accesses.push(start);
        }
        assembler.finish();
    }
}

impl Assembler<'_, '_> {
    /// Emits a sink after all that it needs, depth first.
    fn sink(&mut self, sink: &Supply) {
        let mut open: Vec<Demand> = sink.operands().iter().rev().copied().collect();
        while let Some(&demand) = open.last() {
            let supply = self.draft.supplies[&demand]
                .as_ref()
                .expect("the queue is empty");
            let missing = supply
                .operands()
                .iter()
                .find(|operand| !self.emitted.contains_key(operand));
            if let Some(&operand) = missing {
                open.push(operand);
                continue;
            }
            open.pop();
            if !self.emitted.contains_key(&demand) {
                let graph = self.scheduler.graph;
                let is_read = matches!(supply, Supply::Access(_, Place { memory: Memory::Value(id, _), .. }, _) if *id == demand.id);
                if !is_read
                    && !matches!(
                        graph[demand.id].primitive,
                        Primitive::Param(_) | Primitive::Size(_)
                    )
                {
                    self.stage.origins.push(graph.facts[demand.id].origin);
                }
                let index = self.emit(supply, graph[demand.id].dtype);
                self.emitted.insert(demand, index);
            }
        }
        self.emit(sink, DType::Bool);
    }

    /// The instruction of a supply whose operands are emitted. An access overrides `dtype`.
    fn emit(&mut self, supply: &Supply, mut dtype: DType) -> usize {
        let mut param = |param| {
            self.stage.step.params.push(param);
            Action::Param(self.stage.step.params.len() - 1)
        };
        let action = match supply {
            Supply::Same(demand) => return self.emitted[demand],
            Supply::Param(value) => param(*value),
            Supply::Size(size) => {
                self.stage.size_params.push((*size, dtype));
                param(Param::Size(0))
            }
            Supply::Compute(action, _) => *action,
            Supply::Access(action, place, _) => {
                let access = self.access(place);
                dtype = place.dtype;
                action(intern(&mut self.stage.step.accesses, access))
            }
        };
        let args = supply
            .operands()
            .iter()
            .map(|operand| self.emitted[operand])
            .collect();
        intern(
            &mut self.code,
            Instruction {
                action,
                args,
                dtype,
                varies: 0,
            },
        )
    }

    fn access(
        &mut self,
        &Place {
            memory,
            dtype,
            map,
            gather_stride,
        }: &Place,
    ) -> Access<Size> {
        let map = &self.draft.space[map];
        let (slot, offset) = match memory {
            Memory::None => (None, map.offset),
            Memory::Slot(slot) => (Some(slot), map.offset),
            Memory::Value(id, reason) => {
                let slot = self.scheduler.slot(id, reason);
                if self.stage.reads.iter().all(|read| read.0 != slot) {
                    self.stage
                        .reads
                        .push((slot, self.scheduler.graph[id].shape, dtype));
                }
                (Some(slot), map.offset)
            }
            Memory::Flag(bound) => {
                let (slot, position) = self.scheduler.flag(bound);
                (Some(slot), position.into())
            }
        };
        Access {
            slot,
            dtype,
            offset,
            strides: map.strides.clone(),
            gather_stride,
        }
    }

    /// The space's dimensions from the outermost in, with the order of a rounding reduction if there
    /// is one, and else with the items as they lie in memory, or as the user laid them out.
    fn sorted_dims(&self, reduces: bool) -> SmallVec<usize, 6> {
        let (
            Draft {
                space, reducing, ..
            },
            accesses,
        ) = (self.draft, &self.stage.step.accesses);
        let mut dims: SmallVec<usize, 6> = (0..space.dims.len()).collect();
        let Some(reducing) = reducing else {
            return dims;
        };
        if !reduces {
            // The limits came before the reduction, so nothing may move along its dimensions.
            dims.retain(|dim| accesses.iter().any(|access| access.strides[*dim] != 0));
            return dims;
        }
        let mut loads = self
            .code
            .iter()
            .filter_map(|instruction| match instruction.action {
                Action::Load(access) => Some(&accesses[access].strides),
                _ => None,
            });
        let strides = match reducing.order {
            Some((_, positions)) => &space[positions].strides,
            None => (loads.find(|strides| strides.iter().all(|&stride| stride != 0)))
                .unwrap_or(&space[reducing.items].strides),
        };
        dims.sort_by_key(|&dim| Reverse(strides[dim].abs()));
        if reducing.finds_position {
            let reduced = (0..space.dims.len()).filter(|&dim| self.draft.is_reduced(dim));
            let places = dims.iter_mut().filter(|dim| self.draft.is_reduced(**dim));
            places.zip(reduced).for_each(|(place, dim)| *place = dim);
        }
        dims
    }

    /// Orders and merges the dimensions, and works out what varies along each.
    fn finish(mut self) {
        let reduces =
            (self.code.iter()).any(|instruction| matches!(instruction.action, Action::Reduce(_)));
        let is_reduced = |dim: usize| reduces && self.draft.is_reduced(dim);
        let order = (self.draft.reducing.as_ref()).and_then(|reducing| reducing.order.as_ref());
        let sorted = self.sorted_dims(reduces).into_iter();
        let step = &mut self.stage.step;
        step.operand = order.filter(|_| reduces).map(|order| order.0.operand);
        let steps_as_one = |outer: usize, size: Size, inner: usize| {
            let continues =
                |access: &Access<Size>| access.strides[inner] * size == access.strides[outer];
            let is_fixed = is_reduced(inner) && order.is_some();
            is_reduced(outer) == is_reduced(inner)
                && !is_fixed
                && step.accesses.iter().all(continues)
        };
        let dims = merge_axes(
            sorted.map(|dim| (self.draft.space.dims[dim], dim)),
            steps_as_one,
        );

        step.dims = dims.iter().map(|dim| dim.0).collect();
        step.reduced =
            (dims.iter().rev()).fold(0, |set, dim| set << 1 | DimSet::from(is_reduced(dim.1)));
        for access in &mut step.accesses {
            access.strides = dims.iter().map(|dim| access.strides[dim.1]).collect();
        }
        for index in 0..self.code.len() {
            let Instruction { action, args, .. } = &self.code[index];
            let inherited = args.iter().fold(0, |set, &arg| set | self.code[arg].varies);
            self.code[index].varies = match *action {
                Action::Param(_) | Action::Apply(_) | Action::Bound(_) | Action::HashInsert(_) => {
                    inherited
                }
                Action::Reduce(_) => step.kept(),
                Action::ScatterAdd(_) => step.all(),
                Action::Load(access)
                | Action::Iota(access)
                | Action::Gather(access)
                | Action::Store(access)
                | Action::Put(access) => inherited | step.accesses[access].varies(),
            };
        }
        step.code = self.code.into();
        self.stage.origins.sort_unstable();
        self.stage.origins.dedup();
        self.scheduler.stages.push(self.stage);
    }
}

fn intern<T: PartialEq>(items: &mut Vec<T>, item: T) -> usize {
    (items.iter().position(|known| *known == item)).unwrap_or_else(|| {
        items.push(item);
        items.len() - 1
    })
}
