//! Sums each row of a loop's results, by running the reduction's own [`Tree`] on registers.

use super::assembler::Assembler;
use super::assembler::Operand::{Immediate, Memory, Register as In};
use crate::cpu::jit::BLOCK;
use evenkeel_simd::reduce::tree::{self, Machine, Tree};
use iced_x86::MemoryOperand;
use iced_x86::Mnemonic::*;
use iced_x86::Register::{self, K1, XMM0, YMM0, ZMM0, ZMM27, ZMM28, ZMM29, ZMM30, ZMM31};

/// How many of the last vector registers it takes.
pub(super) const REGISTERS: usize = 5;
/// The lanes of a vector.
pub(super) const LANES: usize = tree::LANES;

/// All ones in the lanes of a row's last vector that the one before does not have.
const COUNTED: Register = ZMM27;

const _: () = assert!(BLOCK == tree::BLOCK);

fn tree() -> Tree<Register> {
    Tree {
        totals: [ZMM31, ZMM30],
        halves: [ZMM29, ZMM28],
    }
}

impl Machine for Assembler {
    type Vector = Register;

    fn clear(&mut self, to: &mut Register) {
        self.emit(Vxorps, &[*to; 3].map(In));
    }

    fn copy(&mut self, to: &mut Register, from: Register) {
        self.emit(Vmovups, &[*to, from].map(In));
    }

    fn combine(&mut self, to: &mut Register, a: Register, b: Register) {
        self.emit(Vaddps, &[*to, a, b].map(In));
    }

    fn halve<const N: usize>(&mut self, total: &mut Register, spare: Register) {
        let (mnemonic, to, from, selector) = match N {
            8 => (Vextractf32x8, YMM0, ZMM0, 1),
            4 => (Vextractf32x4, XMM0, YMM0, 1),
            2 => (Vpermilps, XMM0, XMM0, 0b1110),
            _ => (Vpermilps, XMM0, XMM0, 0b0001),
        };
        let [mut lower, upper] = [*total, spare].map(|register| resized(register, to));
        let from = resized(*total, from);
        self.emit(mnemonic, &[In(upper), In(from), Immediate(selector)]);
        let addend = lower;
        self.combine(&mut lower, addend, upper);
    }
}

/// A ZMM register, at the width of the register numbered 0 that is `first`.
fn resized(register: Register, first: Register) -> Register {
    first + (register as u32 - ZMM0 as u32)
}

/// Gets ready for rows of some width. It overwrites two general registers.
pub(super) fn prepare(
    assembler: &mut Assembler,
    width: MemoryOperand,
    [count, bits]: [Register; 2],
) {
    assembler.emit(Mov, &[In(count), Memory(width)]);
    assembler.emit(Neg, &[In(count)]);
    assembler.emit(And, &[In(count), Immediate(LANES as i32 - 1)]);
    assembler.emit(Or, &[In(bits), Immediate(-1)]);
    assembler.emit(Shlx, &[bits, bits, count].map(In));
    assembler.emit(Kmovq, &[K1, bits].map(In));
    assembler.emit(Vpmovm2d, &[COUNTED, K1].map(In));
}

pub(super) fn start_row(assembler: &mut Assembler) {
    tree().start(assembler);
}

/// Takes the vector at a position in a block.
pub(super) fn add_to_block(assembler: &mut Assembler, position: usize, vector: Register) {
    tree().push_to_block(assembler, position, vector);
    if position == BLOCK - 1 {
        tree().end_block(assembler);
    }
}

/// Takes the vector at a position among those after the blocks, of which there are `count`.
pub(super) fn add_to_rest(
    assembler: &mut Assembler,
    position: usize,
    count: usize,
    mut vector: Register,
) {
    if position == 0 {
        tree().start_rest(assembler);
    }
    if position == count - 1 {
        let spare = tree().halves[1];
        assembler.emit(Vandps, &[spare, vector, COUNTED].map(In));
        vector = spare;
    }
    tree().push_to_rest(assembler, vector);
}

/// Writes the row's sum through a pointer, and advances that.
pub(super) fn finish_row(assembler: &mut Assembler, to: Register) {
    let total = resized(tree().finish(assembler), XMM0);
    assembler.emit(Vmovss, &[Memory(MemoryOperand::with_base(to)), In(total)]);
    assembler.emit(Add, &[In(to), Immediate(size_of::<f32>() as i32)]);
}
