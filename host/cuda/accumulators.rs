//! Wires the registers in which a thread accumulates reductions.

use super::layout::{Class, Mode};
use super::splice::{BEGIN, Filling, Section, Value, Values};
use super::wiring::{Pack, Wiring};
use crate::plan::Action;
use crate::plan::PACK_BYTES;
use evenkeel_ir::Fold;

/// The state of one reduction, for one result.
#[derive(Clone)]
pub(super) struct State {
    /// The end of its snippets' names.
    reducer: String,
    registers: Values,
    /// The access whose bytes it adds up, if it does just that and they come in whole packs.
    bytes: Option<usize>,
}

/// The bytes that states take in memory: a word for each register.
pub(super) fn bytes(states: &[State]) -> usize {
    states.iter().map(|state| state.registers.len() * 8).sum()
}

/// Items of one result: packs of `lanes`, `pitch` apart from position `start` on.
pub(super) struct Items<'a> {
    /// Those packs, if they lie along a row.
    pub packs: Option<&'a [Pack]>,
    /// Each item, and whether it exists.
    pub items: Vec<[Value; 2]>,
    pub start: Value,
    pub lanes: usize,
    pub pitch: Value,
}

impl Wiring<'_> {
    /// A state for a reduction, which starts as the summary of nothing.
    pub fn state(&mut self, instruction: usize) -> State {
        let code = &self.recipe.code;
        let Action::Reduce(fold) = code[instruction].action else {
            unreachable!("that is no reduction")
        };
        let reducer = format!("{fold:?}_{:?}", code[code[instruction].args[0]].dtype);
        let bytes = match code[code[instruction].args[0]].action {
            Action::Load(access) if fold == Fold::Sum => Some(access),
            _ => None,
        };
        State {
            bytes: bytes.filter(|&access| {
                let touch = self.recipe.accesses[access];
                touch.mode == Mode::Pack(PACK_BYTES) && touch.varies == self.recipe.all
            }),
            registers: self
                .splicer
                .run(BEGIN, &format!("identity_{reducer}"), &[], &[]),
            reducer,
        }
    }

    fn merge(&mut self, section: Section, state: &State, other: &[Value]) {
        let arguments = [&state.registers[..], other].concat();
        let merged = self.splicer.run(
            section,
            &format!("merge_{}", state.reducer),
            &arguments,
            &[],
        );
        self.splicer.assign(section, &state.registers, &merged);
    }

    pub fn accumulate(
        &mut self,
        section: Section,
        state: &State,
        Items {
            packs,
            items,
            start,
            lanes,
            pitch,
        }: Items,
    ) {
        const BATCH: usize = 16;
        if let (Some(access), Some(packs)) = (state.bytes, packs) {
            return self.add_bytes(section, state, access, packs);
        }
        for (index, batch) in items.chunks(BATCH).enumerate() {
            // The items come before their masks, which would not all stay in predicate registers.
            batch.iter().for_each(|&[item, _]| self.splicer.force(item));
            let count = batch.len().next_power_of_two().max(4);
            let mut arguments = batch.concat();
            arguments.resize(2 * count, Value::FALSE);
            let start = self.scale(index * BATCH / lanes, pitch, start);
            arguments.extend([
                self.index("extend", &[start])[0],
                lanes.into(),
                self.index("extend", &[pitch])[0],
            ]);
            let summary = self.splicer.run(
                section,
                &format!("summarize{count}_{}", state.reducer),
                &arguments,
                &[],
            );
            self.merge(section, state, &summary);
        }
    }

    /// One at a time, bytes would take longer to add than to read.
    fn add_bytes(&mut self, section: Section, state: &State, access: usize, packs: &[Pack]) {
        let shifted = matches!(self.recipe.class, Class::Rows { shifted: true, .. });
        let sum = packs.iter().fold(Value::FALSE, |sum, pack| {
            let words = self.fetch(access, &pack.points[0], pack.ragged, PACK_BYTES);
            let own = pack.ragged.filter(|_| shifted);
            let own = own.map_or([Value::FALSE, PACK_BYTES.into()], |own| {
                [own.start, own.end]
            });
            self.one("add_bytes", &[&[sum], &words[..], &own].concat())
        });
        let sum = self.one("cast_U32_I64", &[sum]);
        self.merge(section, state, &[sum]);
    }

    pub fn result(&mut self, section: Section, state: &State) -> Value {
        self.splicer.run(
            section,
            &format!("finish_{}", state.reducer),
            &state.registers,
            &[],
        )[0]
    }

    pub fn save(&mut self, section: Section, states: &[State], slot: Value, live: Value) {
        for (word, &register) in states.iter().flat_map(|state| &state.registers).enumerate() {
            self.splicer.run(
                section,
                &format!("save_{}", register.bits()),
                &[slot, (word * 8).into(), live, register],
                &[],
            );
        }
    }

    /// The holes through which a skeleton or a snippet reduces these states across threads.
    pub fn accumulator_holes(&mut self, states: &[State]) -> Vec<Filling> {
        let [reset, merge_lane, copy_lane, save, merge_slot] =
            [(); 5].map(|()| self.splicer.section());
        let operand = self.splicer.register(merge_slot, true);
        self.save(save, states, operand, Value::TRUE);
        let mut word = 0usize;
        for state in states {
            let identity =
                self.splicer
                    .run(reset, &format!("identity_{}", state.reducer), &[], &[]);
            self.splicer.assign(reset, &state.registers, &identity);
            let [mut merged, mut copied, mut saved]: [Values; 3] = Default::default();
            for &register in &state.registers {
                let (shuffle, restore) = (
                    format!("shuffle_{}", register.bits()),
                    format!("restore_{}", register.bits()),
                );
                merged.extend(
                    self.splicer
                        .run(merge_lane, &shuffle, &[register, operand], &[]),
                );
                copied.extend(
                    self.splicer
                        .run(copy_lane, &shuffle, &[register, operand], &[]),
                );
                saved.extend(self.splicer.run(
                    merge_slot,
                    &restore,
                    &[operand, (word * 8).into()],
                    &[],
                ));
                word += 1;
            }
            self.merge(merge_lane, state, &merged);
            self.splicer.assign(copy_lane, &state.registers, &copied);
            self.merge(merge_slot, state, &saved);
        }
        let with_operand = [
            ("merge_lane", merge_lane),
            ("copy_lane", copy_lane),
            ("save", save),
            ("merge_slot", merge_slot),
        ];
        with_operand
            .map(|(name, section)| (name, section, Some(operand)))
            .into_iter()
            .chain([("reset", reset, None)])
            .collect()
    }
}
