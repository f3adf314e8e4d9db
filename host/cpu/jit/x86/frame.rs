//! Where a loop keeps its pointers, constants and spilled values, and how it loads and stores vectors.

use super::assembler::Assembler;
use super::assembler::Operand::{Immediate, Memory, Register as In};
use super::lower::{Body, Class, Index, Source};
use super::{registers, sum, transpose};
use crate::cpu::jit::{BLOCK, LoopKey, Output, Role};
use evenkeel_simd::map::PLACES;
use evenkeel_simd::memory::LINE;
use iced_x86::MemoryOperand;
use iced_x86::Mnemonic::*;
use iced_x86::Register::{self, R8, R9, R10, R11, R12, R13, R14, R15, RBP, RBX};

/// The row of each place. Those from `SAVED` on are callee-saved.
pub(super) const POINTERS: [Register; PLACES] = [R8, R9, R10, R11, RBX, RBP, R12, R13, R14, R15];
pub(super) const SAVED: usize = 4;

/// A vector in a row: a register that counts elements, if any, and how many more.
#[derive(Clone, Copy)]
pub(super) struct Position(pub Register, pub usize);

/// Where a function keeps things.
pub(super) struct Frame<'a> {
    pub key: &'a LoopKey,
    pub body: &'a Body,
    /// How many of the first vector registers are for its values.
    pub vectors: usize,
    /// The invariants that stay in the first registers.
    pub pinned: Vec<Index>,
    /// The constants, which have a line each at the start of the image.
    pub constants: Vec<Index>,
    /// The splats that are not pinned, which have the first spill slots.
    pub spilled_splats: Vec<Index>,
    /// The vectors that are computed at once.
    pub interleaved: usize,
}

/// Which input is transposed.
pub(super) fn transposed(key: &LoopKey) -> Option<usize> {
    key.inputs
        .iter()
        .position(|input| input.1 == Role::Transposed)
}

impl<'a> Frame<'a> {
    pub fn new(key: &'a LoopKey, body: &'a Body) -> Self {
        /// Registers for what an instruction brings from memory.
        const SPARE: usize = 3;
        let vectors = match key.output {
            Output::Summed { .. } => registers::vectors() - sum::REGISTERS,
            _ if transposed(key).is_some() => registers::vectors() - transpose::REGISTERS,
            _ => registers::vectors(),
        };
        let each = registers::pressure(body);
        let fits = |&count: &usize| count * each + SPARE <= vectors;
        let interleaved = [BLOCK, BLOCK / 2]
            .into_iter()
            .find(fits)
            .filter(|_| transposed(key).is_none())
            .unwrap_or(1);
        let with = |test: fn(Source) -> bool| -> Vec<Index> {
            (0..body.values.len())
                .filter(|&index| test(body.values[index].source))
                .collect()
        };
        let splats = with(|source| matches!(source, Source::Splat(_)));
        let constants = with(|source| matches!(source, Source::Constant(_)));
        let room = vectors.saturating_sub(interleaved * each + SPARE);
        Self {
            key,
            body,
            vectors,
            pinned: splats
                .iter()
                .chain(&constants)
                .take(room)
                .copied()
                .collect(),
            spilled_splats: splats.into_iter().skip(room).collect(),
            constants,
            interleaved,
        }
    }

    fn bytes(&self, class: Class) -> usize {
        match class {
            Class::Lanes(size) => size * self.key.row.lanes,
            Class::Mask => 2,
        }
    }

    /// Whether an instruction would read no more than a vector of this class from memory.
    pub fn fills_register(&self, class: Class) -> bool {
        self.bytes(class) >= 16
    }

    pub fn register(&self, number: usize, class: Class) -> Register {
        let first = match self.bytes(class) {
            64 => Register::ZMM0,
            32 => Register::YMM0,
            _ => Register::XMM0,
        };
        first + number as u32
    }

    pub fn element(
        &self,
        place: usize,
        size: usize,
        Position(index, more): Position,
    ) -> MemoryOperand {
        let scale = if index == Register::None {
            1
        } else {
            size as u32
        };
        let displacement = (more * size) as i64;
        MemoryOperand::with_base_index_scale_displ_size(
            POINTERS[place],
            index,
            scale,
            displacement,
            1,
        )
    }

    fn spill_line(&self, line: usize) -> MemoryOperand {
        MemoryOperand::with_base_displ(POINTERS[self.key.inputs.len() + 1], (line * LINE) as i64)
    }

    pub fn spill_slot(&self, slot: usize) -> MemoryOperand {
        self.spill_line(self.spilled_splats.len() + slot)
    }

    /// Where a value that no instruction computes is in memory.
    pub fn memory_operand(&self, index: Index, position: Position) -> Option<MemoryOperand> {
        let among = |list: &[Index]| list.iter().position(|&each| each == index);
        match self.body.values[index].source {
            Source::Constant(_) => among(&self.constants)
                .map(|line| MemoryOperand::with_base_displ(Register::RIP, (line * LINE) as i64)),
            Source::Splat(_) => among(&self.spilled_splats).map(|line| self.spill_line(line)),
            Source::Load(input) => {
                Some(self.element(input + 1, self.key.inputs[input].0.size(), position))
            }
            Source::Instruction(..) => None,
        }
    }

    /// Reads exactly a vector's bytes.
    pub fn load(&self, assembler: &mut Assembler, to: Register, class: Class, from: MemoryOperand) {
        let mnemonic = match (class, self.bytes(class)) {
            (Class::Mask, _) => Kmovw,
            (_, 1) => Vpbroadcastb,
            (_, 2) => Vpbroadcastw,
            (_, 4) => Vmovd,
            (_, 8) => Vmovq,
            _ => Vmovups,
        };
        assembler.emit(mnemonic, &[In(to), Memory(from)]);
    }

    /// Writes a vector of results.
    pub fn store(&self, assembler: &mut Assembler, from: Register, position: Position) {
        let bytes = self.bytes(self.body.values[self.body.result].class);
        let operands = [
            Memory(self.element(0, bytes / self.key.row.lanes, position)),
            In(from),
            Immediate(0),
        ];
        match bytes {
            1 => assembler.emit(Vpextrb, &operands),
            2 => assembler.emit(Vpextrw, &operands),
            4 => assembler.emit(Vmovd, &operands[..2]),
            8 => assembler.emit(Vmovq, &operands[..2]),
            _ if self.key.output == Output::NonTemporal => assembler.emit(Vmovntps, &operands[..2]),
            _ => assembler.emit(Vmovups, &operands[..2]),
        }
    }
}
