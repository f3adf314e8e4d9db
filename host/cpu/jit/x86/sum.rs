//! Sums each row of a loop's results, in the order that `simd::stretch` takes a long batch of `f32`.

use super::assembler::Assembler;
use super::assembler::Operand::{Immediate, Memory, Register as In};
use crate::cpu::jit::BLOCK;
use iced_x86::MemoryOperand;
use iced_x86::Mnemonic::*;
use iced_x86::Register::{self, K1, XMM0, YMM0, ZMM0, ZMM27, ZMM28, ZMM29, ZMM30, ZMM31};

/// How many of the last vector registers it takes.
pub(super) const REGISTERS: usize = 5;
/// The lanes of a vector.
pub(super) const LANES: usize = 16;

/// The two totals that blocks are added to in turn.
const NEXT: Register = ZMM31;
const OTHER: Register = ZMM30;
/// The sums of the halves of a block. The first is also that of the vectors after the blocks.
const HALVES: [Register; 2] = [ZMM29, ZMM28];
/// All ones in the lanes of a row's last vector that the one before does not have.
const COUNTED: Register = ZMM27;

const _: () = assert!(BLOCK == 4);

fn add(assembler: &mut Assembler, to: Register, a: Register, b: Register) {
    assembler.emit(Vaddps, &[to, a, b].map(In));
}

fn copy(assembler: &mut Assembler, to: Register, from: Register) {
    assembler.emit(Vmovups, &[to, from].map(In));
}

fn clear(assembler: &mut Assembler, register: Register) {
    assembler.emit(Vxorps, &[register; 3].map(In));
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
    clear(assembler, NEXT);
    clear(assembler, OTHER);
}

/// Takes the vector at a position in a block.
pub(super) fn add_to_block(assembler: &mut Assembler, position: usize, vector: Register) {
    let ([first, second], half) = (HALVES, HALVES[position / 2]);
    match position % 2 {
        0 => copy(assembler, half, vector),
        _ => add(assembler, half, half, vector),
    }
    if position == BLOCK - 1 {
        add(assembler, first, first, second);
        copy(assembler, second, NEXT);
        copy(assembler, NEXT, OTHER);
        add(assembler, OTHER, second, first);
    }
}

/// Takes the vector at a position among those after the blocks, of which there are `count`.
pub(super) fn add_to_rest(
    assembler: &mut Assembler,
    position: usize,
    count: usize,
    mut vector: Register,
) {
    let [rest, last] = HALVES;
    if position == 0 {
        clear(assembler, rest);
    }
    if position == count - 1 {
        assembler.emit(Vandps, &[last, vector, COUNTED].map(In));
        vector = last;
    }
    add(assembler, rest, rest, vector);
}

/// Writes the row's sum through a pointer, and moves that on.
pub(super) fn finish_row(assembler: &mut Assembler, to: Register) {
    let [total, upper] = HALVES;
    add(assembler, total, NEXT, total);
    add(assembler, total, total, OTHER);
    let narrowed =
        |first: Register| [total, upper].map(|register| first + (register as u32 - ZMM0 as u32));
    let ([total_y, upper_y], [total_x, upper_x]) = (narrowed(YMM0), narrowed(XMM0));
    assembler.emit(Vextractf32x8, &[In(upper_y), In(total), Immediate(1)]);
    add(assembler, total_y, total_y, upper_y);
    assembler.emit(Vextractf32x4, &[In(upper_x), In(total_y), Immediate(1)]);
    add(assembler, total_x, total_x, upper_x);
    for lanes in [0b1110, 0b0001] {
        assembler.emit(Vpermilps, &[In(upper_x), In(total_x), Immediate(lanes)]);
        add(assembler, total_x, total_x, upper_x);
    }
    assembler.emit(Vmovss, &[Memory(MemoryOperand::with_base(to)), In(total_x)]);
    assembler.emit(Add, &[In(to), Immediate(size_of::<f32>() as i32)]);
}
