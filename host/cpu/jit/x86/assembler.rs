//! Encodes instructions by their mnemonics, at whatever width their registers have.

use super::is_avx512;
use foldhash::HashMap;
use iced_x86::{Code, Encoder, EncodingKind, IcedError, Instruction, MemoryOperand};
use iced_x86::{Mnemonic, Register};
use std::sync::LazyLock;

#[derive(Clone, Copy)]
pub(super) enum Operand {
    Register(Register),
    Memory(MemoryOperand),
    Immediate(i32),
}

/// The forms of each mnemonic, by their number of operands, that this processor can have, with VEX before EVEX.
static FORMS: LazyLock<HashMap<(Mnemonic, usize), Vec<Code>>> = LazyLock::new(|| {
    let mut forms = HashMap::<_, Vec<_>>::default();
    let is_known = |code: &Code| match code.encoding() {
        // No operand tells this return, of 16 bits, from the usual one.
        EncodingKind::Legacy => *code != Code::Retnw,
        EncodingKind::VEX => true,
        encoding => encoding == EncodingKind::EVEX && is_avx512(),
    };
    for code in Code::values().filter(is_known) {
        let mut instruction = Instruction::new();
        instruction.set_code(code);
        let key = (code.mnemonic(), instruction.op_count() as usize);
        forms.entry(key).or_default().push(code);
    }
    forms
});

/// Bytes that can be loaded at any address that is a multiple of 64.
pub(super) struct Assembler {
    pub bytes: Vec<u8>,
    encoder: Encoder,
}

impl Assembler {
    pub fn new() -> Self {
        Self {
            bytes: Vec::new(),
            encoder: Encoder::new(64),
        }
    }

    pub fn emit(&mut self, mnemonic: Mnemonic, operands: &[Operand]) {
        self.emit_masked(mnemonic, operands, Register::None, false);
    }

    /// Uses the first form that takes these operands.
    pub fn emit_masked(
        &mut self,
        mnemonic: Mnemonic,
        operands: &[Operand],
        mask: Register,
        zeroes: bool,
    ) {
        // The encoder would ignore a mask on any other.
        let takes_mask =
            |code: &&Code| mask == Register::None || code.encoding() == EncodingKind::EVEX;
        let mut forms = FORMS[&(mnemonic, operands.len())].iter().filter(takes_mask);
        let encoded = forms.any(|&code| {
            instruction(code, operands).is_ok_and(|mut instruction| {
                instruction.set_op_mask(mask);
                instruction.set_zeroing_masking(zeroes);
                self.encode(&instruction)
            })
        });
        assert!(encoded, "{mnemonic:?} has a form for its operands");
    }

    /// Jumps back to a position.
    pub fn jump(&mut self, condition: Code, target: usize) {
        let encoded =
            Instruction::with_branch(condition, target as u64).is_ok_and(|jump| self.encode(&jump));
        assert!(encoded, "a jump reaches all of a loop");
    }

    /// The position of the next instruction, which is made a multiple of `alignment` by padding.
    pub fn label(&mut self, alignment: usize) -> usize {
        while let gap @ 1.. = self.bytes.len().wrapping_neg() % alignment {
            // A `nop`, with an operand if there is room, and lengthened by prefixes.
            let nop: &[u8] = match gap {
                8.. => &[0x0f, 0x1f, 0x84, 0, 0, 0, 0, 0],
                5.. => &[0x0f, 0x1f, 0x44, 0, 0],
                _ => &[0x90],
            };
            self.bytes
                .extend(std::iter::repeat_n(0x66, (gap - nop.len()).min(3)));
            self.bytes.extend(nop);
        }
        self.bytes.len()
    }

    fn encode(&mut self, instruction: &Instruction) -> bool {
        let fits = (self.encoder.encode(instruction, self.bytes.len() as u64)).is_ok();
        let mut written = self.encoder.take_buffer();
        self.bytes.extend(written.drain(..).filter(|_| fits));
        self.encoder.set_buffer(written);
        fits
    }
}

fn instruction(code: Code, operands: &[Operand]) -> Result<Instruction, IcedError> {
    use Operand::{Immediate as I, Memory as M, Register as R};
    match *operands {
        [] => Ok(Instruction::with(code)),
        [R(a)] => Instruction::with1(code, a),
        [M(a)] => Instruction::with1(code, a),
        [R(a), R(b)] => Instruction::with2(code, a, b),
        [R(a), M(b)] => Instruction::with2(code, a, b),
        [M(a), R(b)] => Instruction::with2(code, a, b),
        [R(a), I(b)] => Instruction::with2(code, a, b),
        [R(a), R(b), R(c)] => Instruction::with3(code, a, b, c),
        [R(a), R(b), M(c)] => Instruction::with3(code, a, b, c),
        [R(a), R(b), I(c)] => Instruction::with3(code, a, b, c),
        [R(a), M(b), I(c)] => Instruction::with3(code, a, b, c),
        [M(a), R(b), I(c)] => Instruction::with3(code, a, b, c),
        [R(a), R(b), R(c), R(d)] => Instruction::with4(code, a, b, c, d),
        [R(a), R(b), M(c), R(d)] => Instruction::with4(code, a, b, c, d),
        [R(a), R(b), R(c), I(d)] => Instruction::with4(code, a, b, c, d),
        [R(a), R(b), M(c), I(d)] => Instruction::with4(code, a, b, c, d),
        _ => unreachable!("no instruction here has such operands"),
    }
}
