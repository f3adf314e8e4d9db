//! Lays out the loop of an element-wise instruction.

use super::fused::Group;
use super::{Compiler, Operand};
use crate::cpu::jit::{self, Output, Recipe, Role, Row};
use crate::cpu::program::Kind;
use crate::cpu::streaming::Streaming;
use crate::cpu::tiling::SHORTEST_ROW;
use crate::plan::{Action, DimSet};
use evenkeel_simd::Place;
use evenkeel_simd::map::{self, PLACES};
use std::iter::once;

/// The shortest row that is worth a turn of its own, for an instruction that is not cheap.
const LONG_ROW: usize = 96;
/// The greatest cost of a cheap instruction.
const CHEAP: u32 = 3;
/// The most bytes that a compiled loop repeats along a row.
const REPEATED: usize = 16;

/// How a loop walks a tile.
struct Rows {
    count: usize,
    width: usize,
    /// The result's, which has no place yet, and then each input's.
    places: Vec<Place>,
    pitches: [isize; PLACES],
    /// The dimensions that a row runs along, and those of them that each input is read along.
    along: DimSet,
    reads: Vec<DimSet>,
}

impl Compiler<'_> {
    /// Computes an element-wise instruction, with those before it that can share its loop.
    pub(super) fn map(&mut self, index: usize, destination: Option<Place>) -> Place {
        if let Some(place) = self.map_by_squares(index, destination) {
            return place;
        }
        let fused = self.fused(index);
        let (kind, rows, recipe) = match fused {
            Some((kind, rows, recipe)) => (kind, rows, Some(recipe)),
            None => {
                let (kind, rows) = self.alone(index);
                (kind, rows, None)
            }
        };
        let place = self.place_of(index, destination);
        self.push_rows(kind, rows, place, index);
        self.recipe = recipe;
        place
    }

    /// Computes a value that nothing else reads straight to memory, past the cache, and says so.
    /// Otherwise it may compute it as [`map`](Self::map) does.
    pub(super) fn map_streaming(&mut self, index: usize, to: Place) -> bool {
        let Some((kind, rows, recipe)) = self.fused(index) else {
            return false;
        };
        if let Kind::Fused(code) = &kind
            && let Some(streaming) = Streaming::new(&recipe, rows.width, code.spill_bytes())
        {
            self.push_rows(Kind::Streaming(Box::new(streaming)), rows, to, index);
            return true;
        }
        let place = self.place_of(index, None);
        self.push_rows(kind, rows, place, index);
        let strides = self.dense_strides(self.context.step.code[index].varies);
        self.values[index] = Some(Operand { place, strides });
        false
    }

    fn push_rows(&mut self, kind: Kind, mut rows: Rows, to: Place, index: usize) {
        rows.places[0] = to;
        let varies = self.context.step.code[index].varies;
        let operands = self.push(kind, &rows.places, rows.count, varies);
        (operands.width, operands.pitches) = (rows.width, rows.pitches);
    }

    /// The dimensions among `along` that a value changes along in this tile.
    fn changes(&self, value: usize, along: DimSet) -> DimSet {
        self.context.step.code[value].varies & along & self.wide
    }

    /// The compiled loop of an instruction's group.
    fn fused(&mut self, index: usize) -> Option<(Kind, Rows, Recipe)> {
        let step = self.context.step;
        let group = Group::new(step, index, |at| self.values[at].is_some())?;
        let reads = |this: &Self, along: DimSet| {
            let innermost = this.each(along).next_back().map_or(0, |dim| 1 << dim);
            let read = |&input: &usize| match this.changes(input, along) {
                0 => 0,
                dims if dims == innermost
                    && dims != along & this.wide
                    && matches!(this.len(dims), 2 | 4)
                    && this.len(dims) * step.code[input].dtype.size() <= REPEATED =>
                {
                    dims
                }
                _ => along,
            };
            group.inputs.iter().map(read).collect()
        };
        let mut rows = self.rows(index, &group.inputs, SHORTEST_ROW, reads);
        let role = |(at, &input): (usize, &usize)| {
            let role = match rows.reads[at] {
                dims if dims == rows.along => Role::Dense {
                    ahead: self.ahead(rows.places[at + 1], group.cost),
                    fixed: rows.pitches[at + 1] == 0 && rows.count > 1,
                },
                dims => Role::Repeated {
                    period: self.len(dims),
                    fixed: rows.pitches[at + 1] == 0,
                },
            };
            (step.code[input].dtype, role)
        };
        let recipe = Recipe {
            inputs: group.inputs.iter().enumerate().map(role).collect(),
            row: Row::new(rows.width, jit::lanes(group.widest())),
            values: group.values,
            output: Output::Stored,
        };
        let code = jit::compile(&recipe)?;
        if code.spill_bytes() > 0 {
            rows.places.push(self.register(code.spill_bytes()));
        }
        Some((Kind::Fused(code), rows, recipe))
    }

    /// The loop of one instruction.
    fn alone(&mut self, index: usize) -> (Kind, Rows) {
        let instruction = &self.context.step.code[index];
        let (args, loops) = match instruction.action {
            Action::Apply(function) => (&instruction.args, map::of(function)),
            _ => (&instruction.args, map::bound()),
        };
        // The splats and the loop for rows along some dimensions.
        let choose = |this: &Self, along: DimSet| {
            let single = (args.iter().rev()).fold(0, |set, &arg| {
                set << 1 | u8::from(this.changes(arg, along) == 0)
            });
            *(loops.iter().rfind(|each| each.0 & !single == 0)).expect("a loop takes any operands")
        };
        let reads = |this: &Self, along: DimSet| {
            let splats = choose(this, along).0;
            (0..args.len())
                .map(|at| if splats >> at & 1 == 1 { 0 } else { along })
                .collect()
        };
        let shortest = if instruction.cost() > CHEAP {
            LONG_ROW
        } else {
            SHORTEST_ROW
        };
        let rows = self.rows(index, args, shortest, reads);
        (Kind::Map(choose(self, rows.along).1), rows)
    }

    /// Computes the inputs of an instruction's loop. It reads strided and broadcast ones in place
    /// where it can, and takes the longest rows that leave the fewest to be copied.
    fn rows(
        &mut self,
        index: usize,
        args: &[usize],
        shortest: usize,
        reads: impl Fn(&Self, DimSet) -> Vec<DimSet>,
    ) -> Rows {
        let (code, tiling) = (&self.context.step.code, self.context.tiling);
        let varies = code[index].varies;
        let inputs: Vec<Operand> = args.iter().map(|&arg| self.value(arg, None)).collect();
        // A copy that the next tile can use again costs nothing.
        let next = (tiling.order.iter()).rfind(|&&dim| tiling.tile[dim] < tiling.task[dim]);
        let copies = |along: DimSet| {
            let (reads, across) = (reads(self, along), varies & !along);
            let is_copied = |&at: &usize| {
                self.matrix(&inputs[at].strides, across, reads[at])
                    .is_none()
                    && next.is_none_or(|dim| code[args[at]].varies >> dim & 1 == 1)
            };
            (0..args.len()).filter(is_copied).count()
        };
        let shorter = self.each(varies).scan(varies, |along, dim| {
            *along &= !(1 << dim);
            Some(*along).filter(|&along| self.len(along) >= shortest)
        });
        let along = once(varies)
            .chain(shorter)
            .min_by_key(|&along| copies(along))
            .unwrap_or(varies);
        let (reads, across) = (reads(self, along), varies & !along);

        let width = self.len(along);
        let (mut places, mut pitches) = (vec![Place::default()], [0; PLACES]);
        pitches[0] = (width * code[index].dtype.size()) as isize;
        for (at, (&arg, input)) in args.iter().zip(&inputs).enumerate() {
            let (place, pitch) = match self.matrix(&input.strides, across, reads[at]) {
                Some((_, _, pitch)) => (input.place, pitch),
                None if self.changes(arg, across) == 0 => (self.dense(arg, reads[at]), 0),
                None => (
                    self.dense(arg, across | reads[at]),
                    self.len(reads[at]) as isize,
                ),
            };
            places.push(place);
            pitches[at + 1] = pitch * code[arg].dtype.size() as isize;
        }
        Rows {
            count: self.len(across),
            width,
            places,
            pitches,
            along,
            reads,
        }
    }
}
