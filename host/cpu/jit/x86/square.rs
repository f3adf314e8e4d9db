//! Loads a square of 4-byte elements into vector registers, transposed.

use super::assembler::Assembler;
use super::assembler::Operand::{Immediate, Memory, Register as In};
use crate::cpu::jit::SQUARE;
use iced_x86::Mnemonic::*;
use iced_x86::{MemoryOperand, Register};

/// How many of the last vector registers it takes.
pub(super) const REGISTERS: usize = SQUARE + 1;

/// Reads the columns from a pointer on, which it moves, and gives the register of each row.
pub(super) fn load(
    assembler: &mut Assembler,
    pointer: Register,
    pitch: MemoryOperand,
) -> [usize; SQUARE] {
    let named = |number: usize| In(Register::ZMM0 + number as u32);
    let mut spare = super::section::vectors() - REGISTERS;
    let mut lines: [usize; SQUARE] = std::array::from_fn(|line| spare + 1 + line);
    for line in lines {
        assembler.emit(
            Vmovups,
            &[named(line), Memory(MemoryOperand::with_base(pointer))],
        );
        assembler.emit(Add, &[In(pointer), Memory(pitch)]);
    }
    // Each round mixes the lines that are some way apart: first within each 16 bytes, and then across.
    for (apart, [first, second]) in [
        (1, [(Vunpcklps, None), (Vunpckhps, None)]),
        (2, [(Vunpcklpd, None), (Vunpckhpd, None)]),
        (4, [(Vshuff32x4, Some(0x88)), (Vshuff32x4, Some(0xdd))]),
        (8, [(Vshuff32x4, Some(0x88)), (Vshuff32x4, Some(0xdd))]),
    ] {
        for line in (0..SQUARE).filter(|line| line & apart == 0) {
            let (a, b) = (lines[line], lines[line + apart]);
            for (to, (mnemonic, immediate)) in [(spare, first), (b, second)] {
                let operands: Vec<_> = [to, a, b]
                    .map(named)
                    .into_iter()
                    .chain(immediate.map(Immediate))
                    .collect();
                assembler.emit(mnemonic, &operands);
            }
            (lines[line], spare) = (spare, a);
        }
    }
    // The first two rounds leave the middle two of each four rows exchanged.
    std::array::from_fn(|row| lines[row / 4 * 4 + [0, 2, 1, 3][row % 4]])
}
