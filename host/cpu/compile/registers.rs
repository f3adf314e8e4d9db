//! The register allocator, which places a tile's values in scratch memory.

use super::Compiler;
use crate::cpu::extents::smaller;
use crate::cpu::program::{TileProgram, base};
use evenkeel_simd::Place;
use evenkeel_simd::memory::LINE;
use smallvec::SmallVec;

pub(super) struct Register {
    bytes: usize,
    /// The last loop that uses it.
    last_use: usize,
    offset: Option<usize>,
    /// Whether every tile writes it, so that another register can have its bytes after its last use.
    is_transient: bool,
}

impl Compiler<'_> {
    pub(super) fn register(&mut self, bytes: usize) -> Place {
        self.registers.push(Register {
            bytes: bytes.next_multiple_of(LINE),
            last_use: 0,
            offset: None,
            is_transient: false,
        });
        Place {
            base: base::SCRATCH,
            offset: self.registers.len() - 1,
        }
    }

    /// Gives each register its offset, and returns the program.
    pub(super) fn allocate_registers(&mut self) -> TileProgram {
        let (mut loops, registers) = (std::mem::take(&mut self.loops), &mut self.registers[..]);
        let looped = smaller(&self.tiling.tile, &self.tiling.task, self.step.all());
        for (index, each) in loops.iter().enumerate() {
            let places = each.operands.places.iter();
            for place in places.filter(|place| place.base == base::SCRATCH) {
                registers[place.offset].last_use = index;
            }
        }
        // The offset and the bytes of each dead register, and the first loop that may reuse them.
        let (mut free, mut scratch) = (SmallVec::<(usize, usize, usize), 16>::new(), 0);
        for (index, each) in loops.iter_mut().enumerate() {
            let is_transient = each.varies & looped == looped;
            let places = each.operands.places.iter_mut();
            for place in places.filter(|place| place.base == base::SCRATCH) {
                let register = &mut registers[place.offset];
                let bytes = register.bytes;
                place.offset = *register.offset.get_or_insert_with(|| {
                    register.is_transient = is_transient;
                    let fits = |&(_, own, from): &_| is_transient && own == bytes && from <= index;
                    let recycled = free.iter().rposition(fits);
                    recycled.map_or(scratch, |at| free.remove(at).0)
                });
                scratch = scratch.max(place.offset + bytes);
                if register.last_use == index && std::mem::take(&mut register.is_transient) {
                    free.push((place.offset, bytes, index + 1));
                }
            }
        }
        TileProgram { loops, scratch }
    }
}
