//! Emits a loop's function: its constant pool, its prologue, and its loops over rows and blocks.

use super::assembler::Assembler;
use super::assembler::Operand::{Immediate, Memory, Register as In};
use super::frame::{Frame, POINTERS, Position, SAVED, transposed};
use super::is_avx512;
use super::lower::{Body, Class, Source};
use super::{registers, sum, transpose};
use crate::cpu::jit::code::Image;
use crate::cpu::jit::{BLOCK, LoopKey, Output, REGISTER_TILE, Role};
use evenkeel_simd::Place;
use evenkeel_simd::map::Operands;
use evenkeel_simd::memory::LINE;
use iced_x86::Mnemonic::*;
use iced_x86::Register::{self, RAX, RCX, RDI, RDX, RSI};
use iced_x86::{Code, MemoryOperand};
use std::mem::offset_of;

const OPERANDS: Register = RDI;
/// The second argument, until the places have their addresses.
const BASES: Register = RSI;
/// The third, which then moves to the pointer after the inputs'.
const SUMS: Register = RDX;
/// The rows that are left.
const ROWS: Register = RCX;
/// Elements from the start of a row: to the block being done, the end of the blocks, and the last vector.
const AT: Register = RAX;
const END: Register = RDX;
const LAST: Register = RSI;
fn field(offset: usize) -> MemoryOperand {
    MemoryOperand::with_base_displ(OPERANDS, offset as i64)
}

fn pitch(place: usize) -> MemoryOperand {
    field(offset_of!(Operands, pitches) + place * size_of::<isize>())
}

/// Sets a place's pointer to its start.
fn point(assembler: &mut Assembler, place: usize) {
    let (pointer, place) = (
        POINTERS[place],
        offset_of!(Operands, places) + place * size_of::<Place>(),
    );
    assembler.emit(
        Mov,
        &[In(pointer), Memory(field(place + offset_of!(Place, base)))],
    );
    let base = MemoryOperand::with_base_index_scale(BASES, pointer, size_of::<usize>() as u32);
    assembler.emit(Mov, &[In(pointer), Memory(base)]);
    assembler.emit(
        Add,
        &[
            In(pointer),
            Memory(field(place + offset_of!(Place, offset))),
        ],
    );
}

/// `None` for a loop that sums or transposes, and would have to spill.
pub(super) fn assemble(key: &LoopKey, body: &Body) -> Option<Image> {
    let (frame, mut assembler) = (Frame::new(key, body), Assembler::new());
    for value in frame.constants.iter().map(|&index| &body.values[index]) {
        if let (Source::Constant(bits), Class::Lanes(size)) = (value.source, value.class) {
            let bytes = bits.to_le_bytes();
            assembler
                .bytes
                .extend(bytes[..size].iter().cycle().take(LINE));
        }
    }
    let entry = assembler.bytes.len();
    // Whether it needs a pointer to spill through is known only once it has been tried without.
    let mut spills = frame.function(&mut assembler, false);
    if spills > 0 {
        if frame.vectors < registers::vectors() {
            return None;
        }
        assembler.bytes.truncate(entry);
        spills = frame.function(&mut assembler, true);
    }
    Some(Image {
        bytes: assembler.bytes,
        entry,
        spill_bytes: spills * LINE,
    })
}

impl Frame<'_> {
    /// Reads the repeated inputs that are `fixed`, or the others.
    fn splats(&self, assembler: &mut Assembler, wanted: bool) {
        for (index, value) in self.body.values.iter().enumerate() {
            let Source::Splat(input) = value.source else {
                continue;
            };
            let (dtype, Role::Repeated { period, fixed }) = self.key.inputs[input] else {
                continue;
            };
            if fixed != wanted {
                continue;
            }
            let pinned = self.pinned.iter().position(|&each| each == index);
            let to = self.register(pinned.unwrap_or(self.pinned.len()), value.class);
            let mnemonic = match period * dtype.size() {
                1 => Vpbroadcastb,
                2 => Vpbroadcastw,
                4 => Vbroadcastss,
                8 => Vpbroadcastq,
                _ if to.is_xmm() => Vmovups,
                _ if is_avx512() => Vbroadcastf32x4,
                _ => Vbroadcastf128,
            };
            assembler.emit(
                mnemonic,
                &[
                    In(to),
                    Memory(MemoryOperand::with_base(POINTERS[input + 1])),
                ],
            );
            if let Some(memory) = self.memory_operand(index, Position(Register::None, 0)) {
                assembler.emit(Vmovups, &[Memory(memory), In(to)]);
            }
        }
    }

    /// Emits the function, and gives the lines that it spills to.
    fn function(&self, assembler: &mut Assembler, spills: bool) -> usize {
        let (places, sums) = (1 + self.key.inputs.len() + usize::from(spills), self.sums());
        let saved = POINTERS
            .get(SAVED..places + usize::from(sums.is_some()))
            .unwrap_or_default();
        saved
            .iter()
            .for_each(|&register| assembler.emit(Push, &[In(register)]));
        (0..places).for_each(|place| point(assembler, place));
        if let Some(sums) = sums {
            assembler.emit(Mov, &[In(sums), In(SUMS)]);
            sum::prepare(assembler, field(offset_of!(Operands, width)), [AT, ROWS]);
        }
        for (number, &index) in self.pinned.iter().enumerate() {
            let class = self.body.values[index].class;
            if let Some(memory) = self.memory_operand(index, Position(Register::None, 0)) {
                self.load(assembler, self.register(number, class), class, memory);
            }
        }
        self.splats(assembler, true);
        let spilled = match transposed(self.key) {
            Some(input) => self.tiles(assembler, input),
            None => self.rows(assembler),
        };
        assembler.emit(Vzeroupper, &[]);
        saved
            .iter()
            .rev()
            .for_each(|&register| assembler.emit(Pop, &[In(register)]));
        assembler.emit(Ret, &[]);
        self.spilled_splats.len() + spilled
    }

    /// The places whose pointers move by their pitches from one row to the next.
    fn moving(&self) -> impl Iterator<Item = usize> {
        let moves =
            |&place: &usize| match place.checked_sub(1).map(|input| self.key.inputs[input].1) {
                Some(Role::Dense { fixed, .. } | Role::Repeated { fixed, .. }) => !fixed,
                Some(Role::Transposed) => false,
                None => self.stores(),
            };
        (0..=self.key.inputs.len()).filter(moves)
    }

    fn next_row(&self, assembler: &mut Assembler) {
        self.moving()
            .for_each(|place| assembler.emit(Add, &[In(POINTERS[place]), Memory(pitch(place))]));
    }

    /// Emits the loop over rows, and gives the most values that it has spilled at once.
    fn rows(&self, assembler: &mut Assembler) -> usize {
        let row = self.key.row;
        assembler.emit(Mov, &[In(ROWS), Memory(field(offset_of!(Operands, rows)))]);
        assembler.emit(Mov, &[In(LAST), Memory(field(offset_of!(Operands, width)))]);
        if row.has_blocks {
            assembler.emit(
                Lea,
                &[In(END), Memory(MemoryOperand::with_base_displ(LAST, -1))],
            );
            assembler.emit(And, &[In(END), Immediate(-((BLOCK * row.lanes) as i32))]);
        }
        assembler.emit(Sub, &[In(LAST), Immediate(row.lanes as i32)]);
        let each_row = assembler.label(if row.has_blocks { 1 } else { 32 });
        self.splats(assembler, false);
        let spilled = self.row(assembler);
        self.next_row(assembler);
        assembler.emit(Dec, &[In(ROWS)]);
        assembler.jump(Code::Jne_rel32_64, each_row);
        spilled
    }

    /// Emits the loops over register tiles, of which the last in each direction overlaps the one before, and gives
    /// the most values that it has spilled at once.
    fn tiles(&self, assembler: &mut Assembler, input: usize) -> usize {
        /// Where the next tile would start, and where this one does along one of those.
        const ROW: Register = RCX;
        const COLUMN: Register = RAX;
        const START: Register = RDX;
        let (rows, width) = (
            field(offset_of!(Operands, rows)),
            field(offset_of!(Operands, width)),
        );
        let start = |assembler: &mut Assembler, next: Register, extent: MemoryOperand| {
            assembler.emit(Mov, &[In(START), Memory(extent)]);
            assembler.emit(Sub, &[In(START), Immediate(REGISTER_TILE as i32)]);
            assembler.emit(Cmp, &[In(next), In(START)]);
            assembler.emit(Cmovb, &[In(START), In(next)]);
        };
        let repeat =
            |assembler: &mut Assembler, next: Register, extent: MemoryOperand, label: usize| {
                assembler.emit(Add, &[In(next), Immediate(REGISTER_TILE as i32)]);
                assembler.emit(Cmp, &[In(next), Memory(extent)]);
                assembler.jump(Code::Jb_rel32_64, label);
            };
        let by_elements = |assembler: &mut Assembler, place: usize, size: usize| {
            let moved = self.element(place, size, Position(START, 0));
            assembler.emit(Lea, &[In(POINTERS[place]), Memory(moved)]);
        };
        let by_pitches =
            |assembler: &mut Assembler, place: usize, next: Register, extent: MemoryOperand| {
                start(assembler, next, extent);
                assembler.emit(Imul, &[In(START), Memory(pitch(place))]);
                assembler.emit(Add, &[In(POINTERS[place]), In(START)]);
            };
        let (inputs, values) = (&self.key.inputs, &self.key.values);
        assembler.emit(Xor, &[In(ROW), In(ROW)]);
        let each_band = assembler.label(1);
        assembler.emit(Xor, &[In(COLUMN), In(COLUMN)]);
        let each_tile = assembler.label(1);
        (0..=inputs.len()).for_each(|place| point(assembler, place));
        by_pitches(assembler, input + 1, COLUMN, width);
        start(assembler, ROW, rows);
        by_elements(assembler, input + 1, inputs[input].0.size());
        self.moving()
            .for_each(|place| by_pitches(assembler, place, ROW, rows));
        start(assembler, COLUMN, width);
        by_elements(assembler, 0, values[values.len() - 1].1.size());
        for (at, (dtype, _)) in inputs
            .iter()
            .enumerate()
            .filter(|(_, input)| matches!(input.1, Role::Dense { .. }))
        {
            by_elements(assembler, at + 1, dtype.size());
        }
        let loaded = self
            .body
            .values
            .iter()
            .position(|value| value.source == Source::Load(input));
        let (position, mut spilled) = (Position(Register::None, 0), 0);
        for register in transpose::load(assembler, POINTERS[input + 1], pitch(input + 1)) {
            self.splats(assembler, false);
            let store =
                |assembler: &mut Assembler, _, result| self.store(assembler, result, position);
            let ready = loaded.map(|value| (value, register));
            spilled = spilled.max(registers::emit(self, assembler, &[position], ready, store));
            self.next_row(assembler);
        }
        repeat(assembler, COLUMN, width, each_tile);
        repeat(assembler, ROW, rows, each_band);
        spilled
    }

    /// The pointer to a row's sum, if it takes those.
    fn sums(&self) -> Option<Register> {
        matches!(self.key.output, Output::Summed { .. })
            .then(|| POINTERS[self.key.inputs.len() + 1])
    }

    fn stores(&self) -> bool {
        self.key.output != Output::Summed { stored: false }
    }

    /// Emits one row, and gives the most values that it has spilled at once.
    fn row(&self, assembler: &mut Assembler) -> usize {
        let (row, sums) = (self.key.row, self.sums());
        let index = if row.has_blocks { AT } else { Register::None };
        let mut positions: Vec<_> = (0..BLOCK)
            .map(|vector| Position(index, vector * row.lanes))
            .collect();
        let mut spilled = 0;
        let mut vectors = |assembler: &mut Assembler, positions: &[Position], is_block: bool| {
            self.prefetch(assembler, positions);
            for (number, group) in positions.chunks(self.interleaved).enumerate() {
                let finish = |assembler: &mut Assembler, vector: usize, result: Register| {
                    let at = number * self.interleaved + vector;
                    if self.stores() {
                        self.store(assembler, result, positions[at]);
                    }
                    match sums {
                        Some(_) if is_block => sum::add_to_block(assembler, at, result),
                        Some(_) => sum::add_to_rest(assembler, at, positions.len(), result),
                        None => {}
                    }
                };
                spilled = spilled.max(registers::emit(self, assembler, group, None, finish));
            }
        };
        if sums.is_some() {
            sum::start_row(assembler);
        }
        if row.has_blocks {
            assembler.emit(Xor, &[In(AT), In(AT)]);
            let each_block = assembler.label(32);
            vectors(assembler, &positions, true);
            assembler.emit(Add, &[In(AT), Immediate((BLOCK * row.lanes) as i32)]);
            assembler.emit(Cmp, &[In(AT), In(END)]);
            assembler.jump(Code::Jb_rel32_64, each_block);
        }
        positions[row.rest - 1] = Position(LAST, 0);
        vectors(assembler, &positions[..row.rest], false);
        if let Some(sums) = sums {
            sum::finish_row(assembler, sums);
        }
        spilled
    }

    /// Prefetches each input's cache lines, some way ahead of these vectors.
    fn prefetch(&self, assembler: &mut Assembler, positions: &[Position]) {
        for (input, &(dtype, role)) in self.key.inputs.iter().enumerate() {
            let Role::Dense {
                ahead: ahead @ 1.., ..
            } = role
            else {
                continue;
            };
            let every = LINE.div_ceil(dtype.size() * self.key.row.lanes);
            for &Position(index, more) in positions.iter().step_by(every) {
                let line = self.element(
                    input + 1,
                    dtype.size(),
                    Position(index, more + ahead / dtype.size()),
                );
                assembler.emit(Prefetcht1, &[Memory(line)]);
            }
        }
    }
}
