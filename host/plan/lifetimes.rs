//! Orders the steps so that temporaries are short-lived, and finds where each lives and dies.

use super::{Action, Plan, Stage};
use std::cmp::Reverse;

impl Stage {
    /// The slots that it uses, each with whether it writes there.
    pub(super) fn slots(&self) -> impl Iterator<Item = (usize, bool)> {
        let used = self
            .step
            .code
            .iter()
            .filter_map(|instruction| match instruction.action {
                Action::Load(access) | Action::Gather(access) | Action::Bound(Some(access)) => {
                    Some((access, false))
                }
                Action::Store(access)
                | Action::Put(access)
                | Action::ScatterAdd(access)
                | Action::HashInsert(access) => Some((access, true)),
                Action::Param(_)
                | Action::Iota(_)
                | Action::Apply(_)
                | Action::Reduce(_)
                | Action::Bound(None) => None,
            });
        let start = self.step.scatter_start.map(|access| (access, false));
        (used.chain(start))
            .filter_map(|(access, writes)| Some((self.step.accesses[access].slot?, writes)))
    }
}

/// Runs each step as late as it can be: depth first from the last ones, and of a step's
/// dependencies, first the one that needs the most memory beyond its results (Sethi and Ullman).
pub(super) fn order_stages(plan: &mut Plan) {
    let bytes = |slot: usize| {
        let buffer = slot
            .checked_sub(plan.inputs)
            .map(|buffer| &plan.buffers[buffer]);
        let sizes = |buffer: &super::Buffer| {
            buffer
                .shape
                .iter()
                .map(|size| size.sample())
                .fold(buffer.dtype.size(), usize::saturating_mul)
        };
        buffer.map_or(0, sizes)
    };
    let mut last_writer = vec![None; plan.inputs + plan.buffers.len()];
    // For each stage, those that it follows, the bytes of its results, and its peak with theirs.
    let mut needs: Vec<(Vec<usize>, usize, usize)> = Vec::new();
    let mut is_last = vec![true; plan.stages.len()];
    for (index, stage) in plan.stages.iter().enumerate() {
        let mut earlier: Vec<usize> = stage
            .slots()
            .filter_map(|(slot, _)| last_writer[slot])
            .collect();
        earlier.sort_by_key(|&other| (Reverse(needs[other].2 - needs[other].1), other));
        earlier.dedup();
        let (mut live, mut peak, mut results) = (0usize, 0, 0usize);
        for &other in &earlier {
            peak = peak.max(live.saturating_add(needs[other].2));
            (live, is_last[other]) = (live.saturating_add(needs[other].1), false);
        }
        for (slot, _) in stage.slots().filter(|&(_, writes)| writes) {
            (last_writer[slot], results) = (Some(index), results.saturating_add(bytes(slot)));
        }
        needs.push((earlier, results, peak.max(live.saturating_add(results))));
    }

    // A step that writes to an input is the last so far, and stays so.
    let last = (0..is_last.len()).rev().filter(|&index| is_last[index]);
    let mut open: Vec<(usize, usize)> = last.map(|index| (index, 0)).collect();
    let mut unplaced: Vec<Option<Stage>> = plan.stages.drain(..).map(Some).collect();
    while let Some((index, visited)) = open.pop() {
        match needs[index].0.get(visited) {
            Some(&earlier) if unplaced[index].is_some() => {
                open.extend([(index, visited + 1), (earlier, 0)])
            }
            _ => plan.stages.extend(unplaced[index].take()),
        }
    }
}

/// Tells each stage the temporaries that it is the first to use, and the last.
pub(super) fn place_temporaries(plan: &mut Plan) {
    let mut lives = vec![None; plan.inputs + plan.buffers.len()];
    for (index, stage) in plan.stages.iter().enumerate() {
        for (slot, _) in stage.slots() {
            lives[slot].get_or_insert((index, index)).1 = index;
        }
    }
    if let Some(checks) = &mut plan.checks {
        checks.stages = lives[checks.slot].take().map_or(0, |(_, last)| last + 1);
    }
    plan.outputs
        .iter()
        .flatten()
        .for_each(|&slot| lives[slot] = None);
    for (slot, life) in lives.into_iter().enumerate().skip(plan.inputs) {
        if let Some((first, last)) = life {
            plan.stages[first].allocates.push(slot);
            plan.stages[last].frees.push(slot);
        }
    }
}
