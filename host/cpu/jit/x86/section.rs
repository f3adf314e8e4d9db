//! Emits a body for a few vectors at once, and gives its values registers.
//!
//! The vectors' instructions are interleaved, so that each has others to run while it waits. When
//! registers run out, the value that is needed last gives up its own.

use super::assembler::{Assembler, Operand};
use super::function::{Frame, Position};
use super::is_avx512;
use super::lower::{Body, Class, Form, Index, Source};
use foldhash::HashMap;
use iced_x86::Mnemonic::{self, *};
use iced_x86::{MemoryOperand, Register};
use smallvec::SmallVec;
use std::ops::Range;

/// A value, and the vector that it is of. An invariant is of the first.
type Key = (Index, usize);

/// Registers are numbered from the vectors on to the masks, of which the first cannot select.
const MASKS: Range<usize> = 33..40;

/// The number of vector registers.
pub(super) fn vectors() -> usize {
    if is_avx512() { 32 } else { 16 }
}

/// The vectors and the masks that one vector's instructions have computed and still need, after each.
fn live_after(body: &Body) -> Vec<[usize; 2]> {
    let (mut is_live, mut live) = (vec![false; body.values.len()], [1, 0]);
    is_live[body.result] = true;
    let file = |index: Index| usize::from(body.values[index].class == Class::Mask);
    let mut after = vec![live; body.values.len()];
    for (index, value) in body.values.iter().enumerate().rev() {
        after[index] = live;
        live[file(index)] -= usize::from(is_live[index]);
        for &arg in value
            .args
            .iter()
            .filter(|&&arg| !body.values[arg].is_invariant())
        {
            live[file(arg)] += usize::from(!std::mem::replace(&mut is_live[arg], true));
        }
    }
    after
}

/// The most vector registers that one vector needs.
pub(super) fn pressure(body: &Body) -> usize {
    live_after(body)
        .iter()
        .map(|live| live[0])
        .max()
        .unwrap_or(1)
}

/// The order to compute in. Masks are few, so a vector is done with its own before the next has any.
fn order(body: &Body, count: usize) -> Vec<Key> {
    let after = live_after(body);
    let computed: Vec<Index> = (0..after.len())
        .filter(|&index| !body.values[index].args.is_empty())
        .collect();
    let runs = computed.split_inclusive(|&index| after[index][1] == 0);
    runs.flat_map(|run| {
        (0..count).flat_map(move |vector| run.iter().map(move |&index| (index, vector)))
    })
    .collect()
}

struct Section<'a> {
    frame: &'a Frame<'a>,
    assembler: &'a mut Assembler,
    positions: &'a [Position],
    /// What each register holds.
    held: [Option<Key>; MASKS.end],
    /// The registers that the instruction being emitted reads, as bits.
    busy: u64,
    /// When each value is yet to be read, latest first.
    uses: HashMap<Key, SmallVec<usize, 4>>,
    spilled: Vec<Key>,
}

/// Computes the vectors at these positions, and gives the number of values spilled. `finish` gets
/// the number and the register of each result, which it must leave as it is. A value of the first
/// vector may be `ready`, in a register that is not among the frame's.
pub(super) fn emit(
    frame: &Frame,
    assembler: &mut Assembler,
    positions: &[Position],
    ready: Option<(Index, usize)>,
    finish: impl Fn(&mut Assembler, usize, Register),
) -> usize {
    let body = frame.body;
    let mut section = Section {
        frame,
        assembler,
        positions,
        held: [None; _],
        busy: 0,
        uses: HashMap::default(),
        spilled: Vec::new(),
    };
    for (register, &value) in frame.pinned.iter().enumerate() {
        section.held[register] = Some((value, 0));
        section.uses.entry((value, 0)).or_default().push(usize::MAX);
    }
    if let Some((value, register)) = ready {
        section.held[register] = Some((value, 0));
    }
    let order = order(body, positions.len());
    let results: Vec<Key> = (0..positions.len())
        .map(|vector| section.key(body.result, vector))
        .collect();
    for (time, &key) in results.iter().enumerate().rev() {
        section
            .uses
            .entry(key)
            .or_default()
            .push(order.len() + time);
    }
    for (time, &(index, vector)) in order.iter().enumerate().rev() {
        for &arg in &body.values[index].args {
            let key = section.key(arg, vector);
            section.uses.entry(key).or_default().push(time);
        }
    }
    order.into_iter().for_each(|key| section.compute(key));
    for (vector, key) in results.into_iter().enumerate() {
        let register = section.in_register(key);
        let register = section.named(register, key);
        finish(section.assembler, vector, register);
        section.release(&[key]);
    }
    section.spilled.len()
}

impl Section<'_> {
    fn key(&self, index: Index, vector: usize) -> Key {
        let is_invariant = self.frame.body.values[index].is_invariant();
        (index, if is_invariant { 0 } else { vector })
    }

    fn class(&self, key: Key) -> Class {
        self.frame.body.values[key.0].class
    }

    fn named(&self, register: usize, key: Key) -> Register {
        match self.class(key) {
            Class::Mask => Register::K1 + (register - MASKS.start) as u32,
            class => self.frame.register(register, class),
        }
    }

    fn register_of(&self, key: Key) -> Option<usize> {
        self.held.iter().position(|&held| held == Some(key))
    }

    /// Where a value is in memory, if it is.
    fn home(&self, key: Key) -> Option<MemoryOperand> {
        let spilled = self.spilled.iter().position(|&other| other == key);
        (self.frame.home(key.0, self.positions[key.1]))
            .or_else(|| spilled.map(|slot| self.frame.spill_slot(slot)))
    }

    /// A register for a value, which is not one that is busy.
    fn allocate(&mut self, key: Key) -> usize {
        let file = match self.class(key) {
            Class::Mask => MASKS,
            Class::Lanes(_) => self.frame.pinned.len()..self.frame.vectors,
        };
        let next_use = |&register: &usize| {
            self.held[register].map_or(usize::MAX, |key| self.uses[&key][self.uses[&key].len() - 1])
        };
        let register = (file.rev().filter(|register| self.busy >> register & 1 == 0))
            .max_by_key(next_use)
            .expect("an instruction reads few registers");
        if let Some(evicted) = self.held[register].filter(|&held| self.home(held).is_none()) {
            let slot = self.frame.spill_slot(self.spilled.len());
            let mnemonic = if MASKS.contains(&register) {
                Kmovw
            } else {
                Vmovups
            };
            let operands = [
                Operand::Memory(slot),
                Operand::Register(self.named(register, evicted)),
            ];
            self.assembler.emit(mnemonic, &operands);
            self.spilled.push(evicted);
        }
        self.held[register] = Some(key);
        register
    }

    /// Copies a value to a register.
    fn copy(&mut self, key: Key, to: usize) {
        let to = self.named(to, key);
        match (
            self.register_of(key).map(|from| self.named(from, key)),
            self.home(key),
        ) {
            (Some(from), _) if from != to => self
                .assembler
                .emit(Vmovups, &[to, from].map(Operand::Register)),
            (_, Some(home)) => self.frame.load(self.assembler, to, self.class(key), home),
            _ => unreachable!("a value that is needed is somewhere"),
        }
    }

    fn in_register(&mut self, key: Key) -> usize {
        let register = self.register_of(key).unwrap_or_else(|| {
            let register = self.allocate(key);
            self.copy(key, register);
            register
        });
        self.busy |= 1 << register;
        register
    }

    /// A value in a register, or where it is if an instruction that `reads_memory` can take it there.
    fn operand(&mut self, key: Key, reads_memory: bool) -> Operand {
        let value = &self.frame.body.values[key.0];
        let stays = reads_memory
            && self.register_of(key).is_none()
            && self.frame.fills_register(value.class)
            && (value.is_invariant() || self.uses[&key].len() == 1);
        match self.home(key).filter(|_| stays) {
            Some(home) => Operand::Memory(home),
            None => {
                let register = self.in_register(key);
                Operand::Register(self.named(register, key))
            }
        }
    }

    /// Counts a use of each, and frees the registers of those that have no more.
    fn release(&mut self, keys: &[Key]) {
        for &key in keys {
            let uses = self.uses.entry(key).or_default();
            uses.pop();
            if uses.is_empty() {
                self.held
                    .iter_mut()
                    .for_each(|held| _ = held.take_if(|held| *held == key));
            }
        }
        self.busy = 0;
    }

    fn compute(&mut self, key: Key) {
        let value = &self.frame.body.values[key.0];
        let Source::Instruction(mnemonic, form, immediate) = value.source else {
            unreachable!("only an instruction has arguments")
        };
        let args: SmallVec<Key, 3> = value.args.iter().map(|&arg| self.key(arg, key.1)).collect();
        let in_memory = match form {
            Form::Fma => return self.fma(key, [args[0], args[1], args[2]]),
            Form::Memory(position) => Some(position),
            Form::Masked => Some(args.len() - 1),
            Form::Registers | Form::Lowest => None,
        };
        let mut operands: SmallVec<Operand, 5> = (args.iter().enumerate())
            .map(|(position, &arg)| self.operand(arg, in_memory == Some(position)))
            .collect();
        self.release(&args);
        let result = self.allocate(key);
        let result = Operand::Register(self.named(result, key));
        let mut mask = Register::None;
        match (form, operands[0]) {
            (Form::Masked, Operand::Register(first)) => (mask, operands[0]) = (first, result),
            _ => operands.insert(0, result),
        }
        for operand in operands.iter_mut().filter(|_| form == Form::Lowest) {
            if let Operand::Register(register) = operand {
                *register = Register::XMM0 + register.number() as u32;
            }
        }
        operands.extend(immediate.map(|byte| Operand::Immediate(byte.into())));
        let zeroes = form == Form::Masked && args.len() == 2;
        self.assembler
            .emit_masked(mnemonic, &operands, mask, zeroes);
    }

    /// `a * b + c`, over one of them that is not needed again, or else over a copy of `c`.
    fn fma(&mut self, key: Key, args @ [a, b, c]: [Key; 3]) {
        let is_last_use =
            |arg: Key| self.uses[&arg].len() == args.iter().filter(|&&each| each == arg).count();
        let dying =
            (0..3).find(|&at| is_last_use(args[at]) && self.register_of(args[at]).is_some());
        let tied = dying.unwrap_or(2);
        // The forms in which the others come in this order, and in the opposite one.
        let (mut others, mut forms) = match tied {
            0 => ([b, c], [FMA_213, FMA_132]),
            1 => ([a, c], [FMA_213, FMA_132]),
            _ => ([a, b], [FMA_231; 2]),
        };
        if self.register_of(others[0]).is_none() {
            others.reverse();
            forms.reverse();
        }
        let tied_register = dying.map(|at| self.in_register(args[at]));
        let operands = [
            self.operand(others[0], false),
            self.operand(others[1], true),
        ];
        let register = tied_register.unwrap_or_else(|| {
            let register = self.allocate(key);
            self.copy(c, register);
            register
        });
        self.release(&args);
        self.held[register] = Some(key);
        let result = Operand::Register(self.named(register, key));
        let mnemonic = forms[0][usize::from(self.class(key) == Class::Lanes(8))];
        self.assembler
            .emit(mnemonic, &[result, operands[0], operands[1]]);
    }
}

const FMA_132: [Mnemonic; 2] = [Vfmadd132ps, Vfmadd132pd];
const FMA_213: [Mnemonic; 2] = [Vfmadd213ps, Vfmadd213pd];
const FMA_231: [Mnemonic; 2] = [Vfmadd231ps, Vfmadd231pd];
