//! Decides which values go to memory, working back from the roots.

use super::fuse::Fuser;
use super::graph::{Graph, Id, Primitive};
use super::{Plan, Step};
use crate::shape::View;
use evenkeel_ir::Fold;
use std::collections::BTreeMap;

/// The values that later steps read and no step yet writes.
pub(super) struct Schedule<'a> {
    pub graph: &'a Graph,
    /// The slot of each, by [`Graph::order`]. A value leaves when a step is made to store it, and
    /// comes back, with a new slot, if an earlier step needs it too.
    pub pending: BTreeMap<(u32, Id), usize>,
    /// How many steps compute each value.
    pub computed: Vec<u8>,
    inputs: usize,
    buffers: Vec<u128>,
    flag: Option<usize>,
}

impl Schedule<'_> {
    fn buffer(&mut self, bytes: u128) -> usize {
        self.buffers.push(bytes);
        self.inputs + self.buffers.len() - 1
    }

    /// The slot that will hold a value.
    pub fn slot(&mut self, id: Id) -> usize {
        let id = self.graph.flat(id);
        let value = &self.graph[id];
        if let Primitive::Input(slot) = value.primitive {
            return slot;
        }
        if let Some(&slot) = self.pending.get(&self.graph.order(id)) {
            return slot;
        }
        let slot = self.buffer(value.shape.size() as u128 * value.dtype.size() as u128);
        if value.shape.size() != 0 {
            self.pending.insert(self.graph.order(id), slot);
        }
        slot
    }

    pub fn flag(&mut self) -> usize {
        let slot = self.flag.unwrap_or_else(|| self.buffer(8));
        *self.flag.insert(slot)
    }

    /// The slot of a target that is changed in place, and the part of it that is.
    fn target(&mut self, id: Id) -> (usize, View) {
        match &self.graph[id].primitive {
            Primitive::View(view) => (self.slot(self.graph[id].inputs[0]), view.clone()),
            _ => (self.slot(id), View::of(&self.graph[id].shape)),
        }
    }

    /// Adds the steps that fill `slot` with a value, last first.
    fn compute(&mut self, id: Id, slot: usize, steps: &mut Vec<Step>) {
        let graph = self.graph;
        let (value, whole) = (&graph[id], View::of(&graph[id].shape));
        match (&value.primitive, &value.inputs[..]) {
            (&Primitive::Concat(axis), parts) => {
                let mut place = whole;
                for &part in parts {
                    let shape = &graph[part].shape;
                    place.axes[axis].0 = shape[axis];
                    steps.extend(Fuser::store(self, part, shape, slot, &place));
                    place.offset += shape[axis] as isize * place.axes[axis].1;
                }
            }
            (&Primitive::Scatter(axis), &[start, index, values]) => {
                let step = Fuser::indexed(self, id, axis, [index, values], slot);
                let is_whole = step
                    .as_ref()
                    .is_some_and(|step| step.scatter_start.is_some());
                steps.extend(step);
                if !is_whole {
                    steps.extend(Fuser::store(self, start, &value.shape, slot, &whole));
                }
            }
            _ => steps.extend(Fuser::store(self, id, &value.shape, slot, &whole)),
        }
    }
}

/// Values whose computing checks each index that computing the roots might skip.
fn index_checks(graph: &mut Graph, roots: &[Id]) -> Vec<Id> {
    let mut whole = vec![false; graph.facts.len()];
    roots.iter().for_each(|&root| whole[root] = true);
    let mut skipped = Vec::new();
    for id in (0..whole.len()).rev() {
        let value = &graph[id];
        if value.shape.size() == 0 {
            continue;
        }
        if !whole[id] && value.primitive == (Primitive::Bound { checked: true }) {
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
    skipped
        .into_iter()
        .map(|id| graph.fold(Fold::Min, id, u8::MAX))
        .collect()
}

pub(super) fn schedule(mut graph: Graph, roots: &[Id], inputs: usize) -> Plan {
    let checks = index_checks(&mut graph, roots);
    // Each output needs a buffer of its own, which is no input's.
    let mut distinct = indexmap::IndexSet::<Id>::default();
    for (number, &root) in roots.iter().enumerate() {
        let id = graph.flat(root);
        if matches!(graph[id].primitive, Primitive::Input(_)) || !distinct.insert(id) {
            distinct.insert(graph.add(
                Primitive::Copy(number),
                &[id],
                graph[id].shape,
                graph[id].dtype,
            ));
        }
    }
    let graph = &graph;
    let computed = vec![0; graph.facts.len()];
    let mut schedule = Schedule {
        graph,
        pending: BTreeMap::new(),
        computed,
        inputs,
        buffers: Vec::new(),
        flag: None,
    };
    let (mut steps, mut outputs) = (Vec::new(), Vec::new());
    for root in distinct {
        match (&graph[root].primitive, &graph[root].inputs[..]) {
            (Primitive::Write, &[target, value]) => {
                let (slot, part) = schedule.target(target);
                steps.extend(Fuser::store(
                    &mut schedule,
                    value,
                    &graph[root].shape,
                    slot,
                    &part,
                ));
            }
            (&Primitive::Put(axis), &[target, index, values]) => {
                let slot = schedule.slot(target);
                steps.extend(Fuser::indexed(
                    &mut schedule,
                    root,
                    axis,
                    [index, values],
                    slot,
                ));
            }
            _ => outputs.push(schedule.slot(root)),
        }
    }
    for check in checks {
        schedule.slot(check);
    }
    while let Some((order @ (_, id), slot)) = schedule.pending.pop_last() {
        schedule.compute(id, slot, &mut steps);
        assert!(
            !schedule.pending.contains_key(&order),
            "a step put off the value that it is for"
        );
    }
    steps.reverse();
    Plan {
        steps,
        buffers: schedule.buffers,
        outputs,
        flag: schedule.flag,
    }
}
