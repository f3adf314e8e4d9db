//! Lays out a loop's function: its constants, its pointers, and its loops over rows and blocks.

use super::assembler::Assembler;
use super::assembler::Operand::{Immediate, Memory, Register as In};
use super::is_avx512;
use super::lower::{Body, Class, Index, Source};
use super::{section, square, sum};
use crate::cpu::jit::{BLOCK, Output, Recipe, Role, SQUARE};
use evenkeel_simd::Place;
use evenkeel_simd::map::{Operands, PLACES};
use evenkeel_simd::memory::LINE;
use iced_x86::Mnemonic::*;
use iced_x86::Register::{
    self, R8, R9, R10, R11, R12, R13, R14, R15, RAX, RBP, RBX, RCX, RDI, RDX, RSI,
};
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
/// The row of each place. The caller expects those from `SAVED` on to be as they were.
const POINTERS: [Register; PLACES] = [R8, R9, R10, R11, RBX, RBP, R12, R13, R14, R15];
const SAVED: usize = 4;

pub(super) struct Image {
    pub bytes: Vec<u8>,
    /// Where the function starts.
    pub entry: usize,
    pub spill_bytes: usize,
}

/// A vector in a row: a register that counts elements, if any, and how many more.
#[derive(Clone, Copy)]
pub(super) struct Position(Register, usize);

/// Where a function keeps things.
pub(super) struct Frame<'a> {
    recipe: &'a Recipe,
    pub body: &'a Body,
    /// How many of the first vector registers are for its values.
    pub vectors: usize,
    /// The invariants that stay in the first registers.
    pub pinned: Vec<Index>,
    /// The constants, which have a line each at the start of the image.
    constants: Vec<Index>,
    /// The splats that are not pinned, which have the first lines of the room to spill.
    parked: Vec<Index>,
    /// The vectors that are computed at once.
    interleaved: usize,
}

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

/// Which input is transposed.
fn transposed(recipe: &Recipe) -> Option<usize> {
    recipe
        .inputs
        .iter()
        .position(|input| input.1 == Role::Transposed)
}

/// `None` for a loop that sums or transposes, and would have to spill.
pub(super) fn assemble(recipe: &Recipe, body: &Body) -> Option<Image> {
    let (frame, mut assembler) = (Frame::new(recipe, body), Assembler::new());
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
        if frame.vectors < section::vectors() {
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

impl<'a> Frame<'a> {
    fn new(recipe: &'a Recipe, body: &'a Body) -> Self {
        /// Registers for what an instruction brings from memory.
        const SPARE: usize = 3;
        let vectors = match recipe.output {
            Output::Summed { .. } => section::vectors() - sum::REGISTERS,
            _ if transposed(recipe).is_some() => section::vectors() - square::REGISTERS,
            _ => section::vectors(),
        };
        let each = section::pressure(body);
        let fits = |&count: &usize| count * each + SPARE <= vectors;
        let interleaved = [BLOCK, BLOCK / 2]
            .into_iter()
            .find(fits)
            .filter(|_| transposed(recipe).is_none())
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
            recipe,
            body,
            vectors,
            pinned: splats
                .iter()
                .chain(&constants)
                .take(room)
                .copied()
                .collect(),
            parked: splats.into_iter().skip(room).collect(),
            constants,
            interleaved,
        }
    }

    fn bytes(&self, class: Class) -> usize {
        match class {
            Class::Lanes(size) => size * self.recipe.row.lanes,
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

    fn element(&self, place: usize, size: usize, Position(index, more): Position) -> MemoryOperand {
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

    fn line_to_spill(&self, line: usize) -> MemoryOperand {
        MemoryOperand::with_base_displ(POINTERS[self.recipe.inputs.len() + 1], (line * LINE) as i64)
    }

    pub fn spill_slot(&self, slot: usize) -> MemoryOperand {
        self.line_to_spill(self.parked.len() + slot)
    }

    /// Where a value that no instruction computes is in memory.
    pub fn home(&self, index: Index, position: Position) -> Option<MemoryOperand> {
        let among = |list: &[Index]| list.iter().position(|&each| each == index);
        match self.body.values[index].source {
            Source::Constant(_) => among(&self.constants)
                .map(|line| MemoryOperand::with_base_displ(Register::RIP, (line * LINE) as i64)),
            Source::Splat(_) => among(&self.parked).map(|line| self.line_to_spill(line)),
            Source::Load(input) => {
                Some(self.element(input + 1, self.recipe.inputs[input].0.size(), position))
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
    fn store(&self, assembler: &mut Assembler, from: Register, position: Position) {
        let bytes = self.bytes(self.body.values[self.body.result].class);
        let operands = [
            Memory(self.element(0, bytes / self.recipe.row.lanes, position)),
            In(from),
            Immediate(0),
        ];
        match bytes {
            1 => assembler.emit(Vpextrb, &operands),
            2 => assembler.emit(Vpextrw, &operands),
            4 => assembler.emit(Vmovd, &operands[..2]),
            8 => assembler.emit(Vmovq, &operands[..2]),
            _ if self.recipe.output == Output::Streamed => assembler.emit(Vmovntps, &operands[..2]),
            _ => assembler.emit(Vmovups, &operands[..2]),
        }
    }

    /// Reads the repeated inputs that are `fixed`, or the others.
    fn splats(&self, assembler: &mut Assembler, wanted: bool) {
        for (index, value) in self.body.values.iter().enumerate() {
            let Source::Splat(input) = value.source else {
                continue;
            };
            let (dtype, Role::Repeated { period, fixed }) = self.recipe.inputs[input] else {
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
            if let Some(home) = self.home(index, Position(Register::None, 0)) {
                assembler.emit(Vmovups, &[Memory(home), In(to)]);
            }
        }
    }

    /// Emits the function, and gives the lines that it spills to.
    fn function(&self, assembler: &mut Assembler, spills: bool) -> usize {
        let (places, sums) = (
            1 + self.recipe.inputs.len() + usize::from(spills),
            self.sums(),
        );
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
            if let Some(home) = self.home(index, Position(Register::None, 0)) {
                self.load(assembler, self.register(number, class), class, home);
            }
        }
        self.splats(assembler, true);
        let spilled = match transposed(self.recipe) {
            Some(input) => self.squares(assembler, input),
            None => self.rows(assembler),
        };
        assembler.emit(Vzeroupper, &[]);
        saved
            .iter()
            .rev()
            .for_each(|&register| assembler.emit(Pop, &[In(register)]));
        assembler.emit(Ret, &[]);
        self.parked.len() + spilled
    }

    /// The places whose pointers move by their pitches from one row to the next.
    fn moving(&self) -> impl Iterator<Item = usize> {
        let moves = |&place: &usize| match place
            .checked_sub(1)
            .map(|input| self.recipe.inputs[input].1)
        {
            Some(Role::Dense { fixed, .. } | Role::Repeated { fixed, .. }) => !fixed,
            Some(Role::Transposed) => false,
            None => self.stores(),
        };
        (0..=self.recipe.inputs.len()).filter(moves)
    }

    fn next_row(&self, assembler: &mut Assembler) {
        self.moving()
            .for_each(|place| assembler.emit(Add, &[In(POINTERS[place]), Memory(pitch(place))]));
    }

    /// Emits the loop over rows, and gives the most values that it has spilled at once.
    fn rows(&self, assembler: &mut Assembler) -> usize {
        let row = self.recipe.row;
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

    /// Emits the loops over squares, of which the last each way goes back over others, and gives
    /// the most values that it has spilled at once.
    fn squares(&self, assembler: &mut Assembler, input: usize) -> usize {
        /// Where the next square would start, and where this one does along one of those.
        const ROW: Register = RCX;
        const COLUMN: Register = RAX;
        const START: Register = RDX;
        let (rows, width) = (
            field(offset_of!(Operands, rows)),
            field(offset_of!(Operands, width)),
        );
        let start = |assembler: &mut Assembler, next: Register, extent: MemoryOperand| {
            assembler.emit(Mov, &[In(START), Memory(extent)]);
            assembler.emit(Sub, &[In(START), Immediate(SQUARE as i32)]);
            assembler.emit(Cmp, &[In(next), In(START)]);
            assembler.emit(Cmovb, &[In(START), In(next)]);
        };
        let repeat =
            |assembler: &mut Assembler, next: Register, extent: MemoryOperand, label: usize| {
                assembler.emit(Add, &[In(next), Immediate(SQUARE as i32)]);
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
        let (inputs, values) = (&self.recipe.inputs, &self.recipe.values);
        assembler.emit(Xor, &[In(ROW), In(ROW)]);
        let each_band = assembler.label(1);
        assembler.emit(Xor, &[In(COLUMN), In(COLUMN)]);
        let each_square = assembler.label(1);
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
        for register in square::load(assembler, POINTERS[input + 1], pitch(input + 1)) {
            self.splats(assembler, false);
            let store =
                |assembler: &mut Assembler, _, result| self.store(assembler, result, position);
            let ready = loaded.map(|value| (value, register));
            spilled = spilled.max(section::emit(self, assembler, &[position], ready, store));
            self.next_row(assembler);
        }
        repeat(assembler, COLUMN, width, each_square);
        repeat(assembler, ROW, rows, each_band);
        spilled
    }

    /// The pointer to a row's sum, if it takes those.
    fn sums(&self) -> Option<Register> {
        matches!(self.recipe.output, Output::Summed { .. })
            .then(|| POINTERS[self.recipe.inputs.len() + 1])
    }

    fn stores(&self) -> bool {
        self.recipe.output != Output::Summed { stored: false }
    }

    /// Emits one row, and gives the most values that it has spilled at once.
    fn row(&self, assembler: &mut Assembler) -> usize {
        let (row, sums) = (self.recipe.row, self.sums());
        let index = if row.has_blocks { AT } else { Register::None };
        let mut positions: Vec<_> = (0..BLOCK)
            .map(|vector| Position(index, vector * row.lanes))
            .collect();
        let mut spilled = 0;
        let mut vectors = |assembler: &mut Assembler, positions: &[Position], is_block: bool| {
            self.fetch(assembler, positions);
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
                spilled = spilled.max(section::emit(self, assembler, group, None, finish));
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

    /// Asks for each line that these vectors will be at, some way further on.
    fn fetch(&self, assembler: &mut Assembler, positions: &[Position]) {
        for (input, &(dtype, role)) in self.recipe.inputs.iter().enumerate() {
            let Role::Dense {
                ahead: ahead @ 1.., ..
            } = role
            else {
                continue;
            };
            let every = LINE.div_ceil(dtype.size() * self.recipe.row.lanes);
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
