//! Decides whether a step computes a value itself, or reads it from an earlier one.

use super::{Demand, Demands, Fuser, Memory, Place, Supply};
use crate::plan::graph::{Id, Primitive};
use crate::plan::space::{MapId, stacked};
use crate::plan::{Action, Reason, Size, View, limits};
use crate::shape::Extent;

impl Fuser<'_> {
    /// Computes a value in this step, and stores it too if it is pending; or says why it has to be
    /// read from memory.
    pub(super) fn inline(&mut self, demand: Demand) -> Result<Supply, Reason> {
        let (id, facts) = (demand.id, self.graph.facts[demand.id]);
        let required = self.target == Some(id);
        if !required {
            self.check_cost(demand)?;
        }
        // If the reduction below cannot join this step, this value joins that one.
        let items = (facts.reduction).map(|id| self.items(Demand { id, ..demand }));
        if items == Some(None) && !required {
            return Err(Reason::Reduction);
        }
        let pending = self.scheduler.pending.get(&self.graph.rank(id));
        let pending = pending.filter(|_| !self.draft.stored.contains(&id));
        let is_read = self.read.contains(&id);
        let storable = pending.filter(|_| !is_read && self.is_one_to_one(demand, true));
        // Another step will store it anyway.
        if (pending.is_some() || is_read) && storable.is_none() && !required {
            return Err(Reason::Reused);
        }
        let supply = self.supply(demand, items.flatten())?;
        let computed = self.draft.computed.entry(id).or_default();
        *computed = computed.saturating_add(1);
        if let Some(&slot) = storable.filter(|_| self.accesses < limits::ACCESSES) {
            self.draft.stored.push(id);
            self.store(demand, slot, demand.map);
            self.accesses += 1;
        }
        Ok(supply)
    }

    /// Fails if the step has no room for a value, or would compute it so often that it should be stored.
    fn check_cost(&mut self, Demand { id, map, .. }: Demand) -> Result<(), Reason> {
        let (value, facts, space) = (&self.graph[id], self.graph.facts[id], &self.draft.space);
        let require = |condition: bool, reason| condition.then_some(()).ok_or(reason);
        match value.primitive {
            Primitive::Param(_)
            | Primitive::Size(_)
            | Primitive::Iota
            | Primitive::Reshape
            | Primitive::Input(_) => return Ok(()),
            Primitive::View(_) => {
                return require(self.draft.supplies.len() < limits::DEMANDS, Reason::Limit);
            }
            Primitive::Concat(_) => return Err(Reason::Concat),
            Primitive::HashInsert
            | Primitive::Table
            | Primitive::Scatter(_)
            | Primitive::Put { .. }
            | Primitive::Write => return Err(Reason::Scatter),
            Primitive::Apply(_)
            | Primitive::Reduce(..)
            | Primitive::Copy(_)
            | Primitive::Bound { .. }
            | Primitive::Gather(_) => require(self.has_room(), Reason::Limit)?,
        }
        let costly = match self.draft.reducing {
            Some(_) => limits::COSTLY_IN_REDUCTION,
            None => limits::COSTLY,
        };
        let is_broadcast = || {
            space.size() >= limits::LARGE
                && value.shape.size() <= space.size() / 4
                && space.reach(map) > 1
        };
        require(
            facts.depth > 0 || facts.cost < costly || !is_broadcast(),
            Reason::CostlyBroadcast,
        )?;
        let here = self.draft.computed.get(&id).copied().unwrap_or(0);
        let computed = self.scheduler.computed[id].saturating_add(here);
        require(
            facts.cost < 2 || computed < limits::RECOMPUTATIONS,
            Reason::Reused,
        )?;
        if value
            .inputs
            .iter()
            .filter(|&&input| self.is_large_and_computed(input))
            .count()
            > 1
        {
            require(self.forks < self.most_forks, Reason::Limit)?;
            self.forks += 1;
        }
        Ok(())
    }

    /// Demands the inputs of a value, if the views between are linear.
    fn supply(&mut self, demand: Demand, items: Option<MapId>) -> Result<Supply, Reason> {
        let (value, map) = (&self.graph[demand.id], demand.map);
        let first = |map| Demand {
            id: value.inputs[0],
            map,
            ..demand
        };
        let place = |memory, map, gather_stride| Place {
            memory,
            dtype: value.dtype,
            map,
            gather_stride,
        };
        Ok(match value.primitive {
            Primitive::Param(param) => Supply::Param(param),
            Primitive::Size(size) => Supply::Size(size),
            Primitive::Iota => Supply::Access(
                Action::Iota,
                place(Memory::None, map, Size::ZERO),
                Demands::new(),
            ),
            Primitive::Reshape | Primitive::Copy(_) => Supply::Same(self.demand(first(map))),
            Primitive::View(ref view) => {
                let map = self.through(map, view)?;
                Supply::Same(self.demand(first(map)))
            }
            Primitive::Apply(function) => {
                Supply::Compute(Action::Apply(function), self.operands(demand, 0)?)
            }
            Primitive::Reduce(reducer, ..) => {
                let items = first(items.ok_or(Reason::Reduction)?);
                let items = self.demand(Demand {
                    within: true,
                    ..items
                });
                self.reductions += 1;
                Supply::Compute(Action::Reduce(reducer), [items].into())
            }
            Primitive::Bound { checked: false } => {
                Supply::Compute(Action::Bound(None), self.operands(demand, 0)?)
            }
            Primitive::Bound { checked: true } => {
                let (operands, origin) = (
                    self.operands(demand, 0)?,
                    self.draft.space.counting(|_| false),
                );
                let flag = place(Memory::Flag(demand.id), origin, Size::ZERO);
                Supply::Access(|flag| Action::Bound(Some(flag)), flag, operands)
            }
            Primitive::Gather(axis) => {
                let (source, mut view) = self.strided(value.inputs[0]);
                let gather_stride =
                    std::mem::replace(&mut view.axes[axis], (Size::ONE, Size::ZERO)).1;
                let start = self.through(map, &view.broadcast(&value.shape))?;
                let operands = self.operands(demand, 1)?;
                Supply::Access(
                    Action::Gather,
                    self.read(source, start, gather_stride, Reason::GatherSource),
                    operands,
                )
            }
            Primitive::HashInsert => {
                let (operands, origin) = (
                    self.operands(demand, 0)?,
                    self.draft.space.counting(|_| false),
                );
                let table = self
                    .scheduler
                    .table
                    .expect("the table's readers come later");
                Supply::Access(
                    Action::HashInsert,
                    place(Memory::Slot(table), origin, Size::ONE),
                    operands,
                )
            }
            Primitive::Concat(_) => return Err(Reason::Concat),
            Primitive::Input(_)
            | Primitive::Table
            | Primitive::Scatter(_)
            | Primitive::Put { .. }
            | Primitive::Write => return Err(Reason::Scatter),
        })
    }

    fn through(&mut self, map: MapId, view: &View) -> Result<MapId, Reason> {
        self.draft
            .space
            .through(map, view)
            .ok_or(Reason::NotStrided)
    }

    /// Demands a value's inputs from `first` on, each broadcast to its shape.
    fn operands(&mut self, demand: Demand, first: usize) -> Result<Demands, Reason> {
        let (graph, value) = (self.graph, &self.graph[demand.id]);
        let operand = |&id: &Id| {
            let view = View::of(&graph[id].shape).broadcast(&value.shape);
            let map = self.through(demand.map, &view)?;
            Ok(Demand { id, map, ..demand })
        };
        let operands: Demands = value.inputs[first..]
            .iter()
            .map(operand)
            .collect::<Result<_, _>>()?;
        Ok(operands
            .into_iter()
            .map(|operand| self.demand(operand))
            .collect())
    }

    /// A value as strides into another, which is under as many views as strides can express.
    fn strided(&self, mut id: Id) -> (Id, View) {
        let mut view = View::of(&self.graph[id].shape);
        loop {
            id = self.graph.flat(id);
            let Primitive::View(inner) = &self.graph[id].primitive else {
                return (id, view);
            };
            let Some(both) = stacked(&view, inner) else {
                return (id, view);
            };
            (id, view) = (self.graph[id].inputs[0], both);
        }
    }
}
