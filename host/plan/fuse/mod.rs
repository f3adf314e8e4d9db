//! Builds one step. It pushes views down from the stores to the loads, and takes in every value on
//! the way that it can compute without waste.

mod assemble;
mod inline;
mod reductions;

use super::graph::{Graph, Id, Primitive};
use super::layout::Order;
use super::schedule::Scheduler;
use super::space::{MapId, Space};
use super::{Action, Param, Reason, Shape, Size, View, limits};
use crate::shape::Extent;
use evenkeel_ir::DType;
use foldhash::{HashMap, HashSet};
use smallvec::SmallVec;
use std::collections::BTreeMap;
use std::rc::Rc;

/// The elements of a value that the step needs.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Demand {
    id: Id,
    map: MapId,
    /// Whether they are needed inside the loop over the reduced dimensions, rather than after it.
    within: bool,
}

type Demands = SmallVec<Demand, 4>;

/// How a demand is met.
enum Supply {
    Same(Demand),
    Param(Param),
    Size(Size),
    /// An action, what it accesses, and its arguments.
    Access(fn(usize) -> Action, Place, Demands),
    Compute(Action, Demands),
}

/// An `Access`, while the space may still split.
#[derive(Clone, Copy)]
struct Place {
    memory: Memory,
    dtype: DType,
    map: MapId,
    gather_stride: Size,
}

/// What a place is in. Slots are given out only once the step is assembled.
#[derive(Clone, Copy)]
enum Memory {
    /// Its positions are the values themselves.
    None,
    Slot(usize),
    /// The buffer of a value that this step reads, for a reason.
    Value(Id, Reason),
    /// The flag of a checked `Bound`.
    Flag(Id),
}

/// What every reduction of a step has in common.
#[derive(Clone)]
struct Reducing {
    /// The shape and axes reduced.
    geometry: (Shape, u8),
    /// Counts along the reduced dimensions.
    along: MapId,
    /// Gives the items of the first reduction.
    items: MapId,
    /// The order of those that round, and the map to positions in it.
    order: Option<(Rc<Order>, MapId)>,
    /// Whether one gives a position, and so needs its items in row-major order.
    finds_position: bool,
    /// Whether a result is used along the row that it came from.
    is_resident: bool,
}

/// A step in the making. It changes nothing in the scheduler until it is assembled.
struct Fuser<'a> {
    scheduler: &'a Scheduler<'a>,
    graph: &'a Graph,
    draft: Draft,
    /// Demands not yet met. The last goes first, so all on a value are known when it is reached.
    queue: BTreeMap<(u32, Id), Vec<Demand>>,
    /// Pending values that this step might store on its way, if there is room.
    siblings: HashMap<Id, Demand>,
    /// The values read from memory, which this step therefore cannot store.
    read: HashSet<Id>,
    /// The value that the step is for, which must not be put off again.
    target: Option<Id>,
    /// Instructions made, and scalars demanded.
    instructions: usize,
    /// Accesses made, and demands waiting that could each become one.
    accesses: usize,
    reductions: usize,
    /// How many siblings and values with several large computed operands it has taken in, and may.
    forks: usize,
    most_forks: usize,
}

/// What a [`Fuser`] decides.
#[derive(Default)]
struct Draft {
    space: Space,
    reducing: Option<Reducing>,
    supplies: HashMap<Demand, Option<Supply>>,
    sinks: Vec<Supply>,
    /// The pending values that it stores, and how many times it computes each value.
    stored: Vec<Id>,
    computed: HashMap<Id, u8>,
    /// The value that a scatter makes, and its old elements if the device keeps the totals.
    scatter: Option<(Id, Option<Place>)>,
}

/// Adds the step that stores a value, broadcast to `shape`, in part of a slot.
pub(super) fn store(scheduler: &mut Scheduler, id: Id, shape: &Shape, slot: usize, part: &View) {
    add_step(scheduler, shape, |fuser, flat| {
        let (graph, map) = (fuser.graph, fuser.draft.space.through_flat(flat, part));
        let value = fuser.operand(flat, id, shape);
        fuser.store(value, slot, map);
        fuser.target = (graph[id].shape == *shape).then_some(id);
        // The value's own broadcasts split the space first. A reduction under a reshape could
        // otherwise split it in a way that they cannot follow.
        if let Primitive::Apply(_) = graph[id].primitive {
            for &input in &graph[id].inputs {
                (fuser.draft.space)
                    .through_flat(flat, &View::of(&graph[input].shape).broadcast(shape));
            }
        }
        let (depth, within) = (graph.facts[id].depth, false);
        fuser.offer_siblings(
            Demand {
                id,
                map: flat,
                within,
            },
            shape,
            |other| other == depth || other == 0,
        );
    });
}

/// Adds the step of a `Scatter` or a `Put` into a slot. Unless it gives `true`, an earlier step must
/// put the starting values there.
pub(super) fn indexed(scheduler: &mut Scheduler, id: Id, axis: usize, slot: usize) -> bool {
    let graph = scheduler.graph;
    let (value, inputs) = (&graph[id], &graph[id].inputs);
    let shape = value.shape.with(axis, graph[inputs[1]].shape[axis]);
    let adds = value.primitive == Primitive::Scatter(axis);
    let is_binned = adds && graph.is_binned(&value.shape);
    add_step(scheduler, &shape, |fuser, flat| {
        let mut view = View::of(&value.shape);
        let gather_stride = std::mem::replace(&mut view.axes[axis], (shape[axis], Size::ZERO)).1;
        let place = Place {
            memory: Memory::Slot(slot),
            dtype: value.dtype,
            map: fuser.draft.space.through_flat(flat, &view),
            gather_stride,
        };
        let operands = inputs[1..]
            .iter()
            .map(|&input| fuser.operand(flat, input, &shape));
        let action = if adds {
            Action::ScatterAdd
        } else {
            Action::Put
        };
        let sink = Supply::Access(action, place, operands.collect());
        fuser.draft.sinks.push(sink);
        fuser.reductions = limits::REDUCTIONS;
        let origin = fuser.draft.space.counting(|_| false);
        let start = is_binned.then(|| fuser.read(inputs[0], origin, Size::ZERO, Reason::Scatter));
        fuser.draft.scatter = Some((id, start));
    });
    is_binned && shape.size() != 0
}

/// Adds a step over the points of a shape, if there are any. `start` gives it its sinks, from the
/// map that counts those points.
///
/// A long sum of costly terms would take in as many additions or siblings as fit, and leave every
/// term to be stored. Such a step is built again with fewer forks, until its terms fit too.
fn add_step(scheduler: &mut Scheduler, shape: &Shape, start: impl Fn(&mut Fuser, MapId)) {
    let mut most_forks = usize::MAX;
    while shape.size() != 0 {
        let mut fuser = Fuser {
            scheduler,
            graph: scheduler.graph,
            draft: Draft::default(),
            queue: BTreeMap::new(),
            siblings: HashMap::default(),
            read: HashSet::default(),
            target: None,
            instructions: 1,
            accesses: 2,
            reductions: 0,
            forks: 0,
            most_forks,
        };
        let flat = fuser.draft.space.extend(shape.size());
        start(&mut fuser, flat);
        fuser.meet_demands();
        let is_new = |id: &&Id| !scheduler.pending.contains_key(&fuser.graph.rank(**id));
        let temporaries = fuser
            .read
            .iter()
            .filter(is_new)
            .filter(|&&id| fuser.is_large_and_computed(id));
        if fuser.forks == 0 || temporaries.count() <= limits::TEMPORARIES {
            let draft = fuser.draft;
            return draft.assemble(scheduler);
        }
        most_forks = fuser.forks / 2;
    }
}

impl Fuser<'_> {
    /// Demands a value, broadcast to the step's shape, before anything else has split the space.
    fn operand(&mut self, flat: MapId, id: Id, shape: &Shape) -> Demand {
        let view = View::of(&self.graph[id].shape).broadcast(shape);
        let (map, within) = (self.draft.space.through_flat(flat, &view), false);
        self.demand(Demand { id, map, within })
    }

    fn demand(&mut self, mut demand: Demand) -> Demand {
        demand.within &= self.graph.facts[demand.id].depth != 0;
        let is_param = self.is_param(demand.id);
        self.draft.supplies.entry(demand).or_insert_with(|| {
            self.queue
                .entry(self.graph.rank(demand.id))
                .or_default()
                .push(demand);
            *if is_param {
                &mut self.instructions
            } else {
                &mut self.accesses
            } += 1;
            None
        });
        demand
    }

    fn is_param(&self, id: Id) -> bool {
        matches!(
            self.graph[id].primitive,
            Primitive::Param(_) | Primitive::Size(_)
        )
    }

    /// Whether reading a value would take a temporary that is comparable with the step.
    fn is_large_and_computed(&self, id: Id) -> bool {
        let (facts, size) = (self.graph.facts[id], self.graph[id].shape.size());
        (facts.cost, facts.depth) != (0, 0)
            && size >= limits::LARGE
            && size > self.draft.space.size() / 4
    }

    /// Sibling fusion: offers to store, with the map of `like`, the pending values of `shape` and of
    /// a chosen depth that share an input with it.
    fn offer_siblings(&mut self, like: Demand, shape: &Shape, chosen: impl Fn(u32) -> bool) {
        let graph = self.graph;
        let squeezed =
            |shape: &Shape| Shape::trusted(shape.iter().copied().filter(|&size| size != 1));
        for &(depth, id) in self.scheduler.pending.keys().rev().take(limits::ACCESSES) {
            let related = graph.facts[id].inputs & graph.facts[like.id].inputs != 0;
            if related && chosen(depth) && squeezed(&graph[id].shape) == squeezed(shape) {
                self.siblings.insert(id, Demand { id, ..like });
                self.queue.entry(graph.rank(id)).or_default();
            }
        }
    }

    fn has_room(&self) -> bool {
        self.instructions < limits::INSTRUCTIONS && self.accesses < limits::ACCESSES
    }

    fn meet_demands(&mut self) {
        while let Some(&(depth, id)) = self.queue.keys().next_back() {
            let sibling = self
                .siblings
                .remove(&id)
                .filter(|_| self.has_room() && self.forks < self.most_forks);
            let demanded = self.draft.supplies.len();
            let sibling = sibling.map(|sibling| self.demand(sibling));
            let optional = sibling.filter(|_| self.draft.supplies.len() > demanded);
            let mut demands = self.queue.remove(&(depth, id)).unwrap_or_default();
            // Any that must read the value go first, so that no other then stores it.
            demands.sort_by_key(|demand| !demand.within);
            for demand in demands {
                let is_optional = optional == Some(demand);
                let supply = match self.inline(demand) {
                    Ok(supply) => supply,
                    Err(_) if is_optional => {
                        self.accesses -= 1;
                        continue;
                    }
                    Err(reason) => {
                        let place = self.read(id, demand.map, Size::ZERO, reason);
                        Supply::Access(Action::Load, place, Demands::new())
                    }
                };
                self.forks += usize::from(is_optional);
                if !self.is_param(id) {
                    self.accesses -= usize::from(!matches!(supply, Supply::Access(..)));
                    self.instructions += usize::from(!matches!(supply, Supply::Same(_)));
                }
                self.draft.supplies.insert(demand, Some(supply));
            }
        }
    }

    fn read(&mut self, id: Id, map: MapId, gather_stride: Size, reason: Reason) -> Place {
        self.read.insert(self.graph.flat(id));
        Place {
            memory: Memory::Value(id, reason),
            dtype: self.graph[id].dtype,
            map,
            gather_stride,
        }
    }

    fn store(&mut self, value: Demand, slot: usize, map: MapId) {
        let place = Place {
            memory: Memory::Slot(slot),
            dtype: self.graph[value.id].dtype,
            map,
            gather_stride: Size::ZERO,
        };
        (self.draft.sinks).push(Supply::Access(Action::Store, place, [value].into()));
    }
}
