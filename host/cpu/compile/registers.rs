//! Places a tile's values in scratch memory.

use super::{Compiler, Context};
use crate::cpu::program::{Program, base};
use evenkeel_simd::Place;
use evenkeel_simd::memory::LINE;

impl Compiler<'_> {
    pub(super) fn register(&mut self, bytes: usize) -> Place {
        self.registers.push(bytes.next_multiple_of(LINE));
        Place {
            base: base::SCRATCH,
            offset: self.registers.len() - 1,
        }
    }

    /// Gives each register its bytes. One that is written for every tile can reuse a dead one's.
    pub(super) fn finish(mut self) -> Program {
        let Context { step, tiling, .. } = self.context;
        let looped = step
            .each(step.all())
            .filter(|&dim| tiling.tile[dim] < tiling.task[dim])
            .fold(0, |set, dim| set | 1 << dim);
        let in_scratch = |place: &&mut Place| place.base == base::SCRATCH;
        let mut last_use = vec![0; self.registers.len()];
        for (index, each) in self.loops.iter_mut().enumerate() {
            each.operands
                .places
                .iter_mut()
                .filter(in_scratch)
                .for_each(|place| last_use[place.offset] = index);
        }
        // Each register's offset, and whether it is free after its last use.
        let mut assigned: Vec<Option<(usize, bool)>> = vec![None; self.registers.len()];
        let (mut free, mut scratch): (Vec<(usize, usize)>, _) = (Vec::new(), 0);
        for (index, each) in self.loops.iter_mut().enumerate() {
            let (transient, mut dead) = (each.varies & looped == looped, Vec::new());
            for place in each.operands.places.iter_mut().filter(in_scratch) {
                let (register, bytes) = (place.offset, self.registers[place.offset]);
                let (offset, reusable) = assigned[register].get_or_insert_with(|| {
                    let recycled = free.iter().rposition(|block| transient && block.1 == bytes);
                    let offset = recycled.map_or(scratch, |at| free.remove(at).0);
                    scratch = scratch.max(offset + bytes);
                    (offset, transient)
                });
                place.offset = *offset;
                if last_use[register] == index && std::mem::take(reusable) {
                    dead.push((*offset, bytes));
                }
            }
            free.append(&mut dead);
        }
        Program {
            loops: self.loops,
            scratch,
        }
    }
}
