//! Emits the registers in which a thread accumulates reductions, and the code that merges them.

use super::emit::{Emitter, Pack};
use super::layout::{Mapping, Mode};
use super::splice::{
    self, BATCH, BEGIN, FALSE, HoleCode, PtxValue, PtxValues, Section, TRUE, ZERO,
};
use crate::plan::{Action, Instruction, PACK_BYTES};
use evenkeel_ir::ReducerKind;

/// The registers of one reduction, for one result.
#[derive(Clone)]
pub(super) struct Accumulator {
    /// The end of its snippets' names.
    reducer: String,
    registers: PtxValues,
    /// The access whose bytes it sums, if it does just that and they come in whole packs.
    summed_bytes: Option<usize>,
}

/// A thread's elements of one result: packs that are `pitch` apart, from position `start` on.
pub(super) struct Elements<'a> {
    /// Those packs, if they lie along a row. If not, each has one element.
    pub packs: Option<&'a [Pack]>,
    /// Each element, and its predicate.
    pub values: Vec<[PtxValue; 2]>,
    pub start: PtxValue,
    pub pitch: PtxValue,
}

/// The end of the names of a reduction's snippets, if the instruction is one.
fn reducer(code: &[Instruction], instruction: &Instruction) -> Option<String> {
    let Action::Reduce(reducer) = instruction.action else {
        return None;
    };
    Some(format!("{reducer:?}_{:?}", code[instruction.args[0]].dtype))
}

/// The bytes that accumulators take in memory: a word for each register.
pub(super) fn bytes(accumulators: &[Accumulator]) -> usize {
    accumulators.iter().map(|it| it.registers.len() * 8).sum()
}

/// The [`bytes`] of one result's accumulators, over all the reductions in some code.
pub(super) fn bytes_per_result(code: &[Instruction]) -> usize {
    let registers = |reducer| splice::result_count(&format!("identity_{reducer}"));
    let reducers = code.iter().filter_map(|each| reducer(code, each));
    reducers.map(registers).sum::<usize>() * 8
}

impl Emitter<'_> {
    /// An accumulator for a reduction, which starts as the reducer's identity.
    pub fn accumulator(&mut self, reduction: usize) -> Accumulator {
        let (code, reduction) = (&self.key.code, &self.key.code[reduction]);
        let reducer = reducer(code, reduction).expect("that is a reduction");
        let summed_bytes = match (reduction.action, code[reduction.args[0]].action) {
            (Action::Reduce(ReducerKind::Sum), Action::Load(access)) => Some(access),
            _ => None,
        };
        Accumulator {
            summed_bytes: summed_bytes.filter(|&access| {
                let key = self.key.accesses[access];
                key.mode == Mode::Pack(PACK_BYTES) && key.varies == self.key.all
            }),
            registers: self.splicer.run(BEGIN, format!("identity_{reducer}"), &[]),
            reducer,
        }
    }

    fn merge(&mut self, section: Section, into: &Accumulator, other: &[PtxValue]) {
        let arguments = [&into.registers[..], other].concat();
        let merged = (self.splicer).run(section, format!("merge_{}", into.reducer), &arguments);
        self.splicer.assign(section, &into.registers, &merged);
    }

    /// Reduces each batch of elements in a tree, and merges the batches in order.
    pub fn accumulate(&mut self, section: Section, into: &Accumulator, elements: Elements) {
        if let (Some(access), Some(packs)) = (into.summed_bytes, elements.packs) {
            return self.add_bytes(section, into, access, packs);
        }
        let (batch_len, pack_len) = match self.key.mapping {
            Mapping::Rows { batch, .. } => (batch, self.key.tile.pack_len),
            _ => (BATCH, 1),
        };
        for (index, batch) in elements.values.chunks(batch_len).enumerate() {
            // The values come before their predicates, which would not all stay in predicate registers.
            batch.iter().for_each(|it| self.splicer.force(it[0]));
            let count = batch.len().next_power_of_two().max(4);
            let mut arguments = batch.concat();
            arguments.resize(2 * count, FALSE);
            let start = self.mad(index * batch_len / pack_len, elements.pitch, elements.start);
            let [start, pitch] = [start, elements.pitch].map(|it| self.index("extend", &[it]));
            arguments.extend([start, pack_len.into(), pitch]);
            let name = format!("reduce{count}_{}", into.reducer);
            let reduced = self.splicer.run(section, name, &arguments);
            self.merge(section, into, &reduced);
        }
    }

    /// One at a time, bytes would take longer to add than to read.
    fn add_bytes(&mut self, section: Section, into: &Accumulator, access: usize, packs: &[Pack]) {
        let peeled = matches!(self.key.mapping, Mapping::Rows { peeled: true, .. });
        let sum = packs.iter().fold(ZERO, |sum, pack| {
            let words = self.load_pack(access, pack, 0, PACK_BYTES);
            let own = pack.partial.filter(|_| peeled);
            let own = own.map_or([ZERO, PACK_BYTES.into()], |partial| partial.own);
            self.call("add_bytes", &[&[sum], &words[..], &own].concat())
        });
        let sum = self.call("cast_U32_I64", &[sum]);
        self.merge(section, into, &[sum]);
    }

    pub fn result(&mut self, section: Section, of: &Accumulator) -> PtxValue {
        (self.splicer).run(section, format!("finish_{}", of.reducer), &of.registers)[0]
    }

    /// Stores accumulators at the generic address `slot`, under a predicate.
    pub fn save(&mut self, section: Section, saved: &[Accumulator], slot: [PtxValue; 2]) {
        for (word, &register) in saved.iter().flat_map(|it| &it.registers).enumerate() {
            let arguments = [slot[0], (word * 8).into(), slot[1], register];
            (self.splicer).run(section, format!("save_{}", register.bits()), &arguments);
        }
    }

    /// The holes through which a skeleton or a snippet merges these accumulators across threads.
    pub fn accumulator_holes(&mut self, accumulators: &[Accumulator]) -> Vec<HoleCode> {
        let [reset, merge_lane, copy_lane, save, merge_slot] =
            [(); 5].map(|()| self.splicer.section());
        // The lane or the slot.
        let operand = self.splicer.register(merge_slot, true);
        self.save(save, accumulators, [operand, TRUE]);
        let mut offsets = (0..).step_by(8).map(PtxValue::Literal);
        for each in accumulators {
            let splicer = &mut self.splicer;
            let identity = splicer.run(reset, format!("identity_{}", each.reducer), &[]);
            splicer.assign(reset, &each.registers, &identity);
            let [mut merged, mut copied, mut restored]: [PtxValues; 3] = Default::default();
            for (&register, offset) in each.registers.iter().zip(&mut offsets) {
                let [shuffle, restore] =
                    ["shuffle", "restore"].map(|name| format!("{name}_{}", register.bits()));
                merged.extend(splicer.run(merge_lane, &shuffle, &[register, operand]));
                copied.extend(splicer.run(copy_lane, &shuffle, &[register, operand]));
                restored.extend(splicer.run(merge_slot, restore, &[operand, offset]));
            }
            splicer.assign(copy_lane, &each.registers, &copied);
            self.merge(merge_lane, each, &merged);
            self.merge(merge_slot, each, &restored);
        }
        vec![
            ("reset", reset, None),
            ("merge_lane", merge_lane, Some(operand)),
            ("copy_lane", copy_lane, Some(operand)),
            ("save", save, Some(operand)),
            ("merge_slot", merge_slot, Some(operand)),
        ]
    }
}
