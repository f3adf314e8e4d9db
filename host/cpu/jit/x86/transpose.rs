//! Loads a register tile of 4-byte elements, transposed.

use super::assembler::Assembler;
use super::assembler::Operand::{Immediate, Memory, Register as In};
use crate::cpu::jit::REGISTER_TILE;
use evenkeel_simd::transpose::{EVEN_LANES, ODD_LANES, Shuffle, register_tile};
use iced_x86::Mnemonic::*;
use iced_x86::{MemoryOperand, Register};

/// How many of the last vector registers it takes.
pub(super) const REGISTERS: usize = REGISTER_TILE + 1;

/// Reads the columns from a pointer on, which it moves, and gives the register of each row.
pub(super) fn load(
    assembler: &mut Assembler,
    pointer: Register,
    pitch: MemoryOperand,
) -> [usize; REGISTER_TILE] {
    let named = |number: usize| In(Register::ZMM0 + number as u32);
    let mut spare = super::registers::vectors() - REGISTERS;
    let lines: [usize; REGISTER_TILE] = std::array::from_fn(|line| spare + 1 + line);
    for line in lines {
        assembler.emit(
            Vmovups,
            &[named(line), Memory(MemoryOperand::with_base(pointer))],
        );
        assembler.emit(Add, &[In(pointer), Memory(pitch)]);
    }
    // A pair's first result goes to the spare register, and its first operand becomes the spare.
    register_tile(lines, |shuffle, a, b| {
        let instructions = match shuffle {
            Shuffle::Unpack32 => [(Vunpcklps, None), (Vunpckhps, None)],
            Shuffle::Unpack64 => [(Vunpcklpd, None), (Vunpckhpd, None)],
            Shuffle::Lanes => [EVEN_LANES, ODD_LANES].map(|lanes| (Vshuff32x4, Some(lanes))),
        };
        for (to, (mnemonic, immediate)) in [spare, b].into_iter().zip(instructions) {
            let mut operands = [to, a, b].map(named).to_vec();
            operands.extend(immediate.map(Immediate));
            assembler.emit(mnemonic, &operands);
        }
        (std::mem::replace(&mut spare, a), b)
    })
}
