//! The register allocator, which emits a body for a few vectors at once.
//!
//! The vectors' instructions are interleaved, so that each has others to run while it waits. When
//! registers run out, the value whose next use is furthest away is spilled (Belady's rule).

use super::assembler::{Assembler, Operand};
use super::frame::{Frame, Position};
use super::is_avx512;
use super::lower::{Body, Class, Form, Index, Source};
use foldhash::HashMap;
use iced_x86::Mnemonic::{self, *};
use iced_x86::{MemoryOperand, Register};
use smallvec::SmallVec;
use std::ops::Range;

/// A value, and which of the interleaved vectors it belongs to. An invariant belongs to the first.
type Instance = (Index, usize);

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
fn order(body: &Body, count: usize) -> Vec<Instance> {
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

struct Allocator<'a> {
    frame: &'a Frame<'a>,
    assembler: &'a mut Assembler,
    positions: &'a [Position],
    /// What each register holds.
    held: [Option<Instance>; MASKS.end],
    /// The registers that the instruction being emitted reads, as bits.
    busy: u64,
    /// When each value is yet to be read, latest first.
    uses: HashMap<Instance, SmallVec<usize, 4>>,
    spilled: Vec<Instance>,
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
    let mut allocator = Allocator {
        frame,
        assembler,
        positions,
        held: [None; _],
        busy: 0,
        uses: HashMap::default(),
        spilled: Vec::new(),
    };
    for (register, &value) in frame.pinned.iter().enumerate() {
        allocator.held[register] = Some((value, 0));
        allocator
            .uses
            .entry((value, 0))
            .or_default()
            .push(usize::MAX);
    }
    if let Some((value, register)) = ready {
        allocator.held[register] = Some((value, 0));
    }
    let order = order(body, positions.len());
    let results: Vec<Instance> = (0..positions.len())
        .map(|vector| allocator.instance(body.result, vector))
        .collect();
    for (time, &instance) in results.iter().enumerate().rev() {
        allocator
            .uses
            .entry(instance)
            .or_default()
            .push(order.len() + time);
    }
    for (time, &(index, vector)) in order.iter().enumerate().rev() {
        for &arg in &body.values[index].args {
            let instance = allocator.instance(arg, vector);
            allocator.uses.entry(instance).or_default().push(time);
        }
    }
    order
        .into_iter()
        .for_each(|instance| allocator.compute(instance));
    for (vector, instance) in results.into_iter().enumerate() {
        let register = allocator.in_register(instance);
        let register = allocator.named(register, instance);
        finish(allocator.assembler, vector, register);
        allocator.release(&[instance]);
    }
    allocator.spilled.len()
}

impl Allocator<'_> {
    fn instance(&self, index: Index, vector: usize) -> Instance {
        let is_invariant = self.frame.body.values[index].is_invariant();
        (index, if is_invariant { 0 } else { vector })
    }

    fn class(&self, instance: Instance) -> Class {
        self.frame.body.values[instance.0].class
    }

    fn named(&self, register: usize, instance: Instance) -> Register {
        match self.class(instance) {
            Class::Mask => Register::K1 + (register - MASKS.start) as u32,
            class => self.frame.register(register, class),
        }
    }

    fn register_of(&self, instance: Instance) -> Option<usize> {
        self.held.iter().position(|&held| held == Some(instance))
    }

    /// Where a value is in memory, if it is.
    fn memory_operand(&self, instance: Instance) -> Option<MemoryOperand> {
        let spilled = self.spilled.iter().position(|&other| other == instance);
        (self
            .frame
            .memory_operand(instance.0, self.positions[instance.1]))
        .or_else(|| spilled.map(|slot| self.frame.spill_slot(slot)))
    }

    /// A register for a value, which is not one that is busy.
    fn allocate(&mut self, instance: Instance) -> usize {
        let file = match self.class(instance) {
            Class::Mask => MASKS,
            Class::Lanes(_) => self.frame.pinned.len()..self.frame.vectors,
        };
        let next_use = |&register: &usize| {
            self.held[register].map_or(usize::MAX, |instance| {
                self.uses[&instance][self.uses[&instance].len() - 1]
            })
        };
        let register = (file.rev().filter(|register| self.busy >> register & 1 == 0))
            .max_by_key(next_use)
            .expect("an instruction reads few registers");
        if let Some(evicted) =
            self.held[register].filter(|&held| self.memory_operand(held).is_none())
        {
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
        self.held[register] = Some(instance);
        register
    }

    /// Copies a value to a register.
    fn copy(&mut self, instance: Instance, to: usize) {
        let to = self.named(to, instance);
        match (
            self.register_of(instance)
                .map(|from| self.named(from, instance)),
            self.memory_operand(instance),
        ) {
            (Some(from), _) if from != to => self
                .assembler
                .emit(Vmovups, &[to, from].map(Operand::Register)),
            (_, Some(memory)) => self
                .frame
                .load(self.assembler, to, self.class(instance), memory),
            _ => unreachable!("a value that is needed is somewhere"),
        }
    }

    fn in_register(&mut self, instance: Instance) -> usize {
        let register = self.register_of(instance).unwrap_or_else(|| {
            let register = self.allocate(instance);
            self.copy(instance, register);
            register
        });
        self.busy |= 1 << register;
        register
    }

    /// A value in a register, or where it is if an instruction that `reads_memory` can take it there.
    fn operand(&mut self, instance: Instance, reads_memory: bool) -> Operand {
        let value = &self.frame.body.values[instance.0];
        let stays = reads_memory
            && self.register_of(instance).is_none()
            && self.frame.fills_register(value.class)
            && (value.is_invariant() || self.uses[&instance].len() == 1);
        match self.memory_operand(instance).filter(|_| stays) {
            Some(memory) => Operand::Memory(memory),
            None => {
                let register = self.in_register(instance);
                Operand::Register(self.named(register, instance))
            }
        }
    }

    /// Counts a use of each, and frees the registers of those that have no more.
    fn release(&mut self, instances: &[Instance]) {
        for &instance in instances {
            let uses = self.uses.entry(instance).or_default();
            uses.pop();
            if uses.is_empty() {
                self.held
                    .iter_mut()
                    .for_each(|held| _ = held.take_if(|held| *held == instance));
            }
        }
        self.busy = 0;
    }

    fn compute(&mut self, instance: Instance) {
        let value = &self.frame.body.values[instance.0];
        let Source::Instruction(mnemonic, form, immediate) = value.source else {
            unreachable!("only an instruction has arguments")
        };
        let args: SmallVec<Instance, 3> = value
            .args
            .iter()
            .map(|&arg| self.instance(arg, instance.1))
            .collect();
        let in_memory = match form {
            Form::Fma => return self.fma(instance, [args[0], args[1], args[2]]),
            Form::Memory(position) => Some(position),
            Form::Masked => Some(args.len() - 1),
            Form::Registers | Form::Lowest => None,
        };
        let mut operands: SmallVec<Operand, 5> = (args.iter().enumerate())
            .map(|(position, &arg)| self.operand(arg, in_memory == Some(position)))
            .collect();
        self.release(&args);
        let result = self.allocate(instance);
        let result = Operand::Register(self.named(result, instance));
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
    fn fma(&mut self, instance: Instance, args @ [a, b, c]: [Instance; 3]) {
        let is_last_use = |arg: Instance| {
            self.uses[&arg].len() == args.iter().filter(|&&each| each == arg).count()
        };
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
            let register = self.allocate(instance);
            self.copy(c, register);
            register
        });
        self.release(&args);
        self.held[register] = Some(instance);
        let result = Operand::Register(self.named(register, instance));
        let mnemonic = forms[0][usize::from(self.class(instance) == Class::Lanes(8))];
        self.assembler
            .emit(mnemonic, &[result, operands[0], operands[1]]);
    }
}

const FMA_132: [Mnemonic; 2] = [Vfmadd132ps, Vfmadd132pd];
const FMA_213: [Mnemonic; 2] = [Vfmadd213ps, Vfmadd213pd];
const FMA_231: [Mnemonic; 2] = [Vfmadd231ps, Vfmadd231pd];
