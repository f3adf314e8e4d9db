//! Builds one step. It pushes views down from the stores to the loads, and takes in every value on
//! the way that it can compute without waste.

mod assemble;
mod reductions;

use super::graph::{Graph, Id, Primitive};
use super::schedule::Schedule;
use super::space::{MapId, Space, stacked};
use super::{Access, Action, Param, Step, limits};
use crate::Shape;
use crate::shape::View;
use evenkeel_ir::DType;
use foldhash::{HashMap, HashSet};
use smallvec::SmallVec;
use std::collections::BTreeMap;

/// The elements of a value that the step needs.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Demand {
    id: Id,
    map: MapId,
    /// Whether they are needed while walking the reduced dimensions, rather than after.
    within: bool,
}

/// How a demand is met.
#[derive(Clone)]
enum Supply {
    Same(Demand),
    Param(Param),
    /// An action, what it accesses, and its arguments.
    Run(fn(usize) -> Action, Place, SmallVec<Demand, 4>),
    Compute(Action, SmallVec<Demand, 4>),
}

/// An [`Access`], while the space may still split.
#[derive(Clone, Copy)]
struct Place {
    slot: Option<usize>,
    dtype: DType,
    map: MapId,
    jump: isize,
}

/// What every reduction of a step has in common.
#[derive(Clone, Copy)]
struct Reducing {
    /// The shape and axes reduced.
    geometry: (Shape, u8),
    /// Counts along the reduced dimensions.
    along: MapId,
    /// Gives the items of the first reduction.
    items: MapId,
}

pub(super) struct Fuser<'a, 'g> {
    schedule: &'a mut Schedule<'g>,
    graph: &'g Graph,
    space: Space,
    reducing: Option<Reducing>,
    /// Demands not yet met. The last goes first, so all on a value are known when its turn comes.
    queue: BTreeMap<(u32, Id), Vec<Demand>>,
    supplies: HashMap<Demand, Option<Supply>>,
    /// Pending values that this step might store on its way, if there is room.
    wishes: HashMap<Id, Demand>,
    /// The slots read, which this step therefore cannot fill.
    read: HashSet<usize>,
    sinks: Vec<Supply>,
    /// The value that the step is for, which must not be put off again.
    target: Option<Id>,
    instructions: usize,
    /// Accesses made, and demands waiting that could each become one.
    accesses: usize,
    reductions: usize,
}

impl<'a, 'g> Fuser<'a, 'g> {
    /// A fuser over `size` points, if there are any, and the map that counts them.
    fn new(schedule: &'a mut Schedule<'g>, size: usize) -> Option<(Self, MapId)> {
        let mut space = Space::default();
        let flat = (size != 0).then(|| space.extend(size))?;
        let fuser = Self {
            graph: schedule.graph,
            schedule,
            space,
            reducing: None,
            queue: BTreeMap::new(),
            supplies: HashMap::default(),
            wishes: HashMap::default(),
            read: HashSet::default(),
            sinks: Vec::new(),
            target: None,
            instructions: 1,
            accesses: 2,
            reductions: 0,
        };
        Some((fuser, flat))
    }

    /// The step that stores a value, broadcast to `shape`, in part of a slot.
    pub fn store(
        schedule: &'a mut Schedule<'g>,
        id: Id,
        shape: &Shape,
        slot: usize,
        part: &View,
    ) -> Option<Step> {
        let (mut fuser, flat) = Self::new(schedule, shape.size())?;
        let place = Place {
            slot: Some(slot),
            dtype: fuser.graph[id].dtype,
            map: fuser.first(flat, part),
            jump: 0,
        };
        let value = fuser.operand(flat, id, shape);
        fuser
            .sinks
            .push(Supply::Run(Action::Store, place, [value][..].into()));
        fuser.target = (fuser.graph[id].shape == *shape).then_some(id);
        // The value's own broadcasts split the space first. A reduction under a reshape could
        // otherwise split it in a way that they cannot follow.
        let graph = fuser.graph;
        if let Primitive::Apply(_) = graph[id].primitive {
            for &input in &graph[id].inputs {
                fuser.first(flat, &View::of(&graph[input].shape).broadcast(shape));
            }
        }
        let stage = fuser.graph.facts[id].stage;
        fuser.wish(
            id,
            shape,
            Demand {
                id,
                map: flat,
                within: false,
            },
            |other| other == stage || other == 0,
        );
        Some(fuser.finish())
    }

    /// The step of a `Scatter` or `Put`, whose index and value `inputs` are, into a slot.
    pub fn indexed(
        schedule: &'a mut Schedule<'g>,
        id: Id,
        axis: usize,
        inputs: [Id; 2],
        slot: usize,
    ) -> Option<Step> {
        let graph = schedule.graph;
        let target = &graph[id];
        let shape = target.shape.with(axis, graph[inputs[0]].shape[axis]);
        let (mut fuser, flat) = Self::new(schedule, shape.size())?;
        let mut view = View::of(&target.shape);
        let jump = std::mem::replace(&mut view.axes[axis], (shape[axis], 0)).1;
        let place = Place {
            slot: Some(slot),
            dtype: target.dtype,
            map: fuser.first(flat, &view),
            jump,
        };
        let args = inputs
            .iter()
            .map(|&input| fuser.operand(flat, input, &shape))
            .collect();
        let puts = target.primitive == Primitive::Put(axis);
        let action = if puts {
            Action::Put
        } else {
            Action::ScatterAdd
        };
        fuser.sinks.push(Supply::Run(action, place, args));
        fuser.reductions = limits::REDUCTIONS;
        let binned = !puts && graph.is_binned(&target.shape);
        let start = binned.then(|| fuser.read(target.inputs[0], flat, 0));
        let mut step = fuser.finish();
        step.scatter_len = target.shape.size();
        if let Some(Place { slot, dtype, .. }) = start {
            step.scatter_start = Some(step.accesses.len());
            step.accesses.push(Access {
                slot,
                dtype,
                offset: 0,
                strides: smallvec::from_elem(0, step.dims.len()),
                jump: 0,
            });
        }
        Some(step)
    }

    /// A map through a view of the step's own shape, before anything else has split the space.
    fn first(&mut self, flat: MapId, view: &View) -> MapId {
        self.space
            .through(flat, view)
            .expect("a flat space splits into any one shape")
    }

    fn operand(&mut self, flat: MapId, id: Id, shape: &Shape) -> Demand {
        let map = self.first(flat, &View::of(&self.graph[id].shape).broadcast(shape));
        self.demand(Demand {
            id,
            map,
            within: false,
        })
    }

    fn demand(&mut self, mut demand: Demand) -> Demand {
        demand.within &= self.graph.facts[demand.id].stage != 0;
        self.supplies.entry(demand).or_insert_with(|| {
            self.queue
                .entry(self.graph.order(demand.id))
                .or_default()
                .push(demand);
            self.accesses += usize::from(!matches!(
                self.graph[demand.id].primitive,
                Primitive::Param(_)
            ));
            None
        });
        demand
    }

    /// Offers to store, as `like` would be, pending values of `shape` that share an input with `id`.
    fn wish(&mut self, id: Id, shape: &Shape, like: Demand, stage: impl Fn(u32) -> bool) {
        let graph = self.graph;
        let squeezed =
            |shape: &Shape| Shape::trusted(shape.iter().copied().filter(|&size| size != 1));
        for &(other_stage, other) in self.schedule.pending.keys().rev().take(limits::ACCESSES) {
            let related = graph.facts[other].inputs & graph.facts[id].inputs != 0;
            if related && stage(other_stage) && squeezed(&graph[other].shape) == squeezed(shape) {
                self.wishes.insert(other, Demand { id: other, ..like });
                self.queue.entry(graph.order(other)).or_default();
            }
        }
    }

    fn has_room(&self) -> bool {
        self.instructions < limits::INSTRUCTIONS && self.accesses < limits::ACCESSES
    }

    fn finish(mut self) -> Step {
        while let Some(&(stage, id)) = self.queue.keys().next_back() {
            if let Some(wish) = self.wishes.remove(&id).filter(|_| self.has_room()) {
                self.demand(wish);
            }
            let mut demands = self.queue.remove(&(stage, id)).unwrap_or_default();
            // Any that must read the value go first, so that no other then stores it.
            demands.sort_by_key(|demand| !demand.within);
            for demand in demands {
                let supply = self.inline(demand).unwrap_or_else(|| self.load(demand));
                let waited = !matches!(self.graph[id].primitive, Primitive::Param(_));
                self.accesses += usize::from(matches!(supply, Supply::Run(..)));
                self.accesses -= usize::from(waited);
                self.instructions += usize::from(!matches!(supply, Supply::Same(_)));
                self.supplies.insert(demand, Some(supply));
            }
        }
        self.assemble()
    }

    fn read(&mut self, id: Id, map: MapId, jump: isize) -> Place {
        let slot = self.schedule.slot(id);
        self.read.insert(slot);
        Place {
            slot: Some(slot),
            dtype: self.graph[id].dtype,
            map,
            jump,
        }
    }

    fn load(&mut self, demand: Demand) -> Supply {
        Supply::Run(
            Action::Load,
            self.read(demand.id, demand.map, 0),
            SmallVec::new(),
        )
    }

    /// Computes a value in this step, if that is possible and not wasteful, and stores it too if it
    /// is pending.
    fn inline(&mut self, demand: Demand) -> Option<Supply> {
        let (id, facts) = (demand.id, self.graph.facts[demand.id]);
        let value = &self.graph[id];
        let required = self.target == Some(id);
        let affordable = match value.primitive {
            Primitive::Param(_) | Primitive::Iota | Primitive::Reshape => true,
            Primitive::View(_) => self.supplies.len() < limits::DEMANDS,
            _ => self.has_room() && !self.is_wasteful(demand),
        };
        if !(required || affordable) {
            return None;
        }
        // If the reduction below cannot join this step, this value joins that one.
        let items = facts.reduction.map(|reduction| {
            self.items(Demand {
                id: reduction,
                ..demand
            })
        });
        if items == Some(None) && !required {
            return None;
        }
        let order = self.graph.order(id);
        let slot = self.schedule.pending.get(&order).copied();
        let storable =
            slot.filter(|slot| !self.read.contains(slot) && self.is_one_to_one(demand, true));
        // Another step will store it anyway.
        if slot.is_some() && storable.is_none() && !required {
            return None;
        }
        let supply = self.supply(demand, items.flatten())?;
        self.schedule.computed[id] = self.schedule.computed[id].saturating_add(1);
        if let Some(slot) = storable.filter(|_| self.accesses < limits::ACCESSES) {
            self.schedule.pending.remove(&order);
            let place = Place {
                slot: Some(slot),
                dtype: value.dtype,
                map: demand.map,
                jump: 0,
            };
            self.sinks
                .push(Supply::Run(Action::Store, place, [demand][..].into()));
            self.accesses += 1;
        }
        Some(supply)
    }

    /// Whether a value would be computed so often that it should be stored.
    fn is_wasteful(&self, Demand { id, map, .. }: Demand) -> bool {
        let (facts, size) = (self.graph.facts[id], self.graph[id].shape.size());
        let points = self.space.size();
        let costly = if self.reducing.is_some() {
            limits::COSTLY_IN_REDUCTION
        } else {
            limits::COSTLY
        };
        let broadcast =
            points >= limits::COSTLY_FROM && size <= points / 4 && self.space.reach(map) > 1;
        facts.stage == 0 && broadcast && facts.cost >= costly
            || facts.cost >= 2 && self.schedule.computed[id] >= limits::RECOMPUTATIONS
    }

    /// Demands the inputs of a value, if the views between are linear.
    fn supply(&mut self, demand: Demand, items: Option<MapId>) -> Option<Supply> {
        let graph = self.graph;
        let (value, map) = (&graph[demand.id], demand.map);
        let same = |fuser: &mut Self, map| {
            Supply::Same(fuser.demand(Demand {
                id: value.inputs[0],
                map,
                ..demand
            }))
        };
        Some(match value.primitive {
            Primitive::Param(param) => Supply::Param(param),
            Primitive::Iota => Supply::Run(
                Action::Iota,
                Place {
                    slot: None,
                    dtype: value.dtype,
                    map,
                    jump: 0,
                },
                SmallVec::new(),
            ),
            Primitive::Reshape | Primitive::Copy(_) => same(self, map),
            Primitive::View(ref view) => {
                let map = self.space.through(map, view)?;
                same(self, map)
            }
            Primitive::Apply(function) => {
                Supply::Compute(Action::Apply(function), self.operands(demand, 0)?)
            }
            Primitive::Reduce(fold, _) => {
                let items = self.demand(Demand {
                    id: value.inputs[0],
                    map: items?,
                    within: true,
                });
                self.reductions += 1;
                Supply::Compute(Action::Reduce(fold), [items][..].into())
            }
            Primitive::Bound { checked: false } => {
                Supply::Compute(Action::Bound(None), self.operands(demand, 0)?)
            }
            Primitive::Bound { checked: true } => {
                let args = self.operands(demand, 0)?;
                let flag = Place {
                    slot: Some(self.schedule.flag()),
                    dtype: DType::I64,
                    map: self.space.counting(|_| false),
                    jump: 0,
                };
                Supply::Run(|flag| Action::Bound(Some(flag)), flag, args)
            }
            Primitive::Gather(axis) => {
                let (source, mut view) = self.strided(value.inputs[0]);
                let jump = std::mem::replace(&mut view.axes[axis], (1, 0)).1;
                let start = self.space.through(map, &view.broadcast(&value.shape))?;
                let args = self.operands(demand, 1)?;
                Supply::Run(Action::Gather, self.read(source, start, jump), args)
            }
            Primitive::Claim => {
                let (args, start) = (self.operands(demand, 1)?, self.space.counting(|_| false));
                Supply::Run(Action::Claim, self.read(value.inputs[0], start, 1), args)
            }
            Primitive::Input(_)
            | Primitive::Concat(_)
            | Primitive::Scatter(_)
            | Primitive::Put(_)
            | Primitive::Write => return None,
        })
    }

    /// Demands a value's inputs from `first` on, each broadcast to its shape.
    fn operands(&mut self, demand: Demand, first: usize) -> Option<SmallVec<Demand, 4>> {
        let (graph, value) = (self.graph, &self.graph[demand.id]);
        let operand = |&id: &Id| {
            let view = View::of(&graph[id].shape).broadcast(&value.shape);
            Some(Demand {
                id,
                map: self.space.through(demand.map, &view)?,
                ..demand
            })
        };
        let operands: SmallVec<Demand, 4> = value.inputs[first..]
            .iter()
            .map(operand)
            .collect::<Option<_>>()?;
        Some(
            operands
                .into_iter()
                .map(|operand| self.demand(operand))
                .collect(),
        )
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
