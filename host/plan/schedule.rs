//! Decides which values go to memory, working back from the results.

use super::fuse;
use super::graph::{Graph, Id, Primitive};
use super::symbolic::Trace;
use super::{Buffer, Checks, Plan, Reason, Shape, Size, Stage, View};
use evenkeel_ir::{DType, ReducerKind};
use evenkeel_kernels::hash_table::VACANT;
use indexmap::IndexSet;
use std::collections::BTreeMap;

pub(super) struct Scheduler<'a> {
    pub graph: &'a Graph,
    /// The slots of the values that later steps read and no step yet writes, by [`Graph::rank`]. A
    /// value leaves when a step is made to store it, and comes back, with a new slot, if an earlier
    /// step needs it too.
    pub pending: BTreeMap<(u32, Id), usize>,
    /// How many times the steps compute each value.
    pub computed: Vec<u8>,
    /// The slot of the hash table that a `HashInsert` fills. A program has at most one.
    pub table: Option<usize>,
    /// The steps so far, last first.
    pub stages: Vec<Stage>,
    buffers: Vec<Buffer>,
    /// The slot of the flags, and the `Bound` that each is for.
    flags: Option<usize>,
    checks: IndexSet<Id>,
}

impl Scheduler<'_> {
    fn buffer(&mut self, id: Id, reason: Reason) -> usize {
        let (value, origin) = (&self.graph[id], self.graph.facts[id].origin);
        self.buffers.push(Buffer {
            shape: value.shape,
            dtype: value.dtype,
            origin,
            reason,
        });
        self.graph.inputs + self.buffers.len() - 1
    }

    /// The slot that will hold a value.
    pub fn slot(&mut self, shaped: Id, reason: Reason) -> usize {
        let id = self.graph.flat(shaped);
        let value = &self.graph[id];
        if let Primitive::Input(slot) = value.primitive {
            return slot;
        }
        if value.primitive == Primitive::Table {
            self.slot(value.inputs[0], reason);
            let slot = self.table.unwrap_or_else(|| self.buffer(id, reason));
            return *self.table.insert(slot);
        }
        if let Some(&slot) = self.pending.get(&self.graph.rank(id)) {
            return slot;
        }
        let slot = self.buffer(shaped, reason);
        if value.shape.size() != 0 {
            self.pending.insert(self.graph.rank(id), slot);
        }
        slot
    }

    /// The slot of the flags, and the position among them of a checked `Bound`'s.
    pub fn flag(&mut self, bound: Id) -> (usize, usize) {
        let slot = (self.flags).unwrap_or_else(|| self.buffer(bound, Reason::IndexCheck));
        let (position, _) = self.checks.insert_full(bound);
        self.buffers[slot - self.graph.inputs].shape =
            Shape::trusted([Size::from(self.checks.len())]);
        (*self.flags.insert(slot), position)
    }

    /// Adds the steps that fill `slot` with a value.
    fn compute(&mut self, id: Id, slot: usize) {
        let graph = self.graph;
        let (value, whole) = (&graph[id], View::of(&graph[id].shape));
        match (&value.primitive, &value.inputs[..]) {
            (&Primitive::Concat(axis), parts) => {
                let mut place = whole;
                for &part in parts {
                    let shape = &graph[part].shape;
                    place.axes[axis].0 = shape[axis];
                    fuse::store(self, part, shape, slot, &place);
                    place.offset += shape[axis] * place.axes[axis].1;
                }
            }
            (&(Primitive::Scatter(axis) | Primitive::Put { axis, .. }), &[start, ..]) => {
                if !fuse::indexed(self, id, axis, slot) {
                    fuse::store(self, start, &value.shape, slot, &whole);
                }
            }
            _ => fuse::store(self, id, &value.shape, slot, &whole),
        }
    }
}

/// Values whose computing checks each index that computing the roots might skip.
fn index_checks(graph: &mut Graph, roots: &[Id]) -> Vec<Id> {
    // Whether every element of each value is computed.
    let mut whole = vec![false; graph.facts.len()];
    roots.iter().for_each(|&root| whole[root] = true);
    let is_check = |id: Id| graph[id].primitive == Primitive::Bound { checked: true };
    let first = (0..whole.len()).find(|&id| is_check(id));
    let mut skipped = Vec::new();
    for id in (first.unwrap_or(whole.len())..whole.len()).rev() {
        let value = &graph[id];
        if value.shape.size() == 0 {
            continue;
        }
        if !whole[id] && is_check(id) {
            skipped.push(id);
        } else if !whole[id]
            || matches!(&value.primitive, Primitive::View(view) if view.distinct() < graph[value.inputs[0]].shape.size())
        {
            continue;
        }
        let read = match value.primitive {
            // A gather reads only part of a source that is a view.
            Primitive::Gather(_) => &value.inputs[1..],
            Primitive::Scatter(_) if graph[value.inputs[1]].shape.size() == 0 => &value.inputs[..1],
            _ => &value.inputs[..],
        };
        read.iter().for_each(|&input| whole[input] = true);
    }
    let check = |id: Id| {
        graph.origin = graph.facts[id].origin;
        graph.apply_reducer(ReducerKind::Min, id, u8::MAX)
    };
    skipped.into_iter().map(check).collect()
}

pub(super) fn schedule(mut graph: Graph, roots: &[Id]) -> Plan {
    let checks = index_checks(&mut graph, roots);
    // Each result needs a buffer of its own, which is no input's.
    let mut seen = IndexSet::<Id>::default();
    let distinct = |(number, &root): (usize, &Id)| {
        let (id, shape, dtype) = (graph.flat(root), graph[root].shape, graph[root].dtype);
        if matches!(graph[id].primitive, Primitive::Input(_)) || !seen.insert(id) {
            graph.origin = graph.facts[root].origin;
            return graph.add(Primitive::Copy(number), &[root], shape, dtype);
        }
        root
    };
    let roots: Vec<Id> = roots.iter().enumerate().map(distinct).collect();
    let vacant = Primitive::Param(super::Param::Constant(VACANT as u64));
    let vacant = graph.add(vacant, &[], Shape::SCALAR, DType::I64);

    let graph = &graph;
    let mut scheduler = Scheduler {
        graph,
        pending: BTreeMap::new(),
        computed: vec![0; graph.facts.len()],
        table: None,
        stages: Vec::new(),
        buffers: Vec::new(),
        flags: None,
        checks: IndexSet::default(),
    };
    let output = |root: Id| match (&graph[root].primitive, &graph[root].inputs[..]) {
        (Primitive::Write, &[target, value]) => {
            let (array, part) = match &graph[target].primitive {
                Primitive::View(view) => (graph[target].inputs[0], view.clone()),
                _ => (target, View::of(&graph[target].shape)),
            };
            let slot = scheduler.slot(array, Reason::Result);
            fuse::store(&mut scheduler, value, &graph[root].shape, slot, &part);
            None
        }
        (
            &Primitive::Put {
                axis,
                in_place: true,
            },
            &[target, ..],
        ) => {
            let slot = scheduler.slot(target, Reason::Result);
            fuse::indexed(&mut scheduler, root, axis, slot);
            None
        }
        _ => Some(scheduler.slot(root, Reason::Result)),
    };
    let outputs = roots.into_iter().map(output).collect();
    for check in checks {
        scheduler.slot(check, Reason::IndexCheck);
    }
    while let Some((rank @ (_, id), slot)) = scheduler.pending.pop_last() {
        scheduler.compute(id, slot);
        assert!(
            !scheduler.pending.contains_key(&rank),
            "a step put off the value that it is for"
        );
    }
    if let Some(table) = scheduler.table {
        let shape = scheduler.buffers[table - graph.inputs].shape;
        fuse::store(&mut scheduler, vacant, &shape, table, &View::of(&shape));
    }
    scheduler.stages.reverse();
    let origins = (scheduler.checks.iter())
        .map(|&id| graph.facts[id].origin)
        .collect();
    Plan {
        stages: scheduler.stages,
        inputs: graph.inputs,
        buffers: scheduler.buffers,
        outputs,
        checks: scheduler.flags.map(|slot| Checks {
            slot,
            origins,
            stages: 0,
        }),
        trace: Trace::default(),
    }
}
