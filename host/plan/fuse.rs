//! Builds one step. It pushes views down from the stores to the loads, and takes in every value on
//! the way that it can compute without waste.

use super::graph::{Graph, Id, Primitive};
use super::schedule::Schedule;
use super::space::{MapId, Space, fits_on_chip, is_trailing, stacked};
use super::{Access, Action, Instruction, Param, Step, limits};
use crate::Shape;
use crate::shape::View;
use evenkeel_kernels::DType;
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
    Run(fn(usize) -> Action, Place, SmallVec<[Demand; 4]>),
    Compute(Action, SmallVec<[Demand; 4]>),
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
        let action = if target.primitive == Primitive::Put(axis) {
            Action::Put
        } else {
            Action::ScatterAdd
        };
        fuser.sinks.push(Supply::Run(action, place, args));
        fuser.reductions = limits::REDUCTIONS;
        Some(Step {
            scatter_len: target.shape.size(),
            ..fuser.finish()
        })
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

    fn is_reduced(&self, dim: usize) -> bool {
        self.reducing
            .is_some_and(|reducing| self.space[reducing.along].strides[dim] != 0)
    }

    /// Whether a map gives each element of a value once, along the kept dimensions or, if
    /// `or_all`, along all of them.
    fn is_one_to_one(&self, Demand { id, map, .. }: Demand, or_all: bool) -> bool {
        let moves = || self.space[map].strides.iter().map(|&stride| stride != 0);
        let kept = moves()
            .enumerate()
            .all(|(dim, moves)| moves != self.is_reduced(dim));
        self.space.reach(map) == self.graph[id].shape.size()
            && (kept || or_all && moves().all(|moves| moves))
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

    /// The map of a reduction's items, if the step can take that reduction in. The first one
    /// decides the reduced dimensions.
    fn items(&mut self, demand: Demand) -> Option<MapId> {
        let Primitive::Reduce(_, axes) = self.graph[demand.id].primitive else {
            return None;
        };
        let source = self.graph[demand.id].inputs[0];
        let shape = self.graph[source].shape;
        let (whole, count) = (View::of(&shape), shape.reduced_size(axes));
        let geometry = (shape, axes);
        let one_to_one = self.is_one_to_one(demand, false);
        let along = match self.reducing {
            _ if self.reductions >= limits::REDUCTIONS => return None,
            Some(reducing) => {
                let possible = one_to_one
                    && reducing.geometry == geometry
                    && (!demand.within || fits_on_chip(&shape, axes));
                Some(possible.then_some(reducing.along)?)
            }
            None if one_to_one => None,
            None => Some(self.rows(demand, &shape, axes)?),
        };
        let kept = self.space.through(demand.map, &whole.only(!axes))?;
        let reduced = whole.only(axes).merged();
        if along.is_none() && self.space.dims.len() + reduced.axes.len() > limits::DIMS {
            return None;
        }
        let along = along.unwrap_or_else(|| self.space.extend(count));
        let reduced = self.space.through(along, &reduced)?;
        let items = self.space.sum(kept, reduced);
        if self.reducing.is_none() {
            self.reducing = Some(Reducing {
                geometry,
                along,
                items,
            });
            let stage = self.graph.facts[source].stage;
            self.wish(
                source,
                &shape,
                Demand {
                    id: source,
                    map: items,
                    within: true,
                },
                |other| other <= stage,
            );
        }
        Some(items)
    }

    /// The map along the rows, if the step gives each result of a reduction to the row it came from.
    fn rows(&mut self, Demand { id, map, .. }: Demand, shape: &Shape, axes: u8) -> Option<MapId> {
        let still = self.space[map].strides.clone();
        let along = self.space.counting(|dim| still[dim] == 0);
        let trailing = still
            .iter()
            .skip_while(|&&stride| stride != 0)
            .all(|&stride| stride == 0);
        let fits = fits_on_chip(shape, axes)
            && trailing == is_trailing(shape, axes)
            && self.space.reach(along) == shape.reduced_size(axes)
            && self.space.reach(map) == self.graph[id].shape.size();
        fits.then_some(along)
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
    fn operands(&mut self, demand: Demand, first: usize) -> Option<SmallVec<[Demand; 4]>> {
        let (graph, value) = (self.graph, &self.graph[demand.id]);
        let operand = |&id: &Id| {
            let view = View::of(&graph[id].shape).broadcast(&value.shape);
            Some(Demand {
                id,
                map: self.space.through(demand.map, &view)?,
                ..demand
            })
        };
        let operands: SmallVec<[Demand; 4]> = value.inputs[first..]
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

    fn assemble(self) -> Step {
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
