//! Lays out a compiled loop that transposes one of its inputs in registers, a square at a time.
//!
//! A copy would be a pass of its own, and its stores would keep the results' waiting.

use super::Compiler;
use super::fused::Group;
use crate::cpu::jit::{self, Output, Recipe, Role, Row, SQUARE};
use crate::cpu::program::Kind;
use crate::plan::{Action, Step};
use evenkeel_simd::Place;
use evenkeel_simd::map::PLACES;

/// The greatest cost of such a loop, whose code has a copy of its body for each row of a square.
const COST: u32 = 16;
/// The bytes of an element that it can transpose.
const SIZE: usize = 4;

impl Group {
    fn fits_squares(&self) -> bool {
        self.cost <= COST && self.widest() == SIZE && jit::lanes(SIZE) == SQUARE
    }
}

/// Whether a step is likely to be one such loop.
pub(in crate::cpu) fn walks_squares(step: &Step) -> bool {
    let is_transposed = |&input: &usize| match step.code[input].action {
        Action::Load(access) => matches!(step.accesses[access].strides[..], [1, ..0 | 2..]),
        _ => false,
    };
    let mut sinks = step.code.iter().filter(|each| each.is_sink());
    let (Some(sink), None) = (sinks.next(), sinks.next()) else {
        return false;
    };
    matches!(
        (&step.dims[..], sink.action),
        ([(SQUARE..), (SQUARE..)], Action::Store(_))
    ) && step.reduced == 0
        && Group::new(step, sink.args[0], |_| false).is_some_and(|group| {
            let is_read = |&input: &usize| step.code[input].args.is_empty();
            group.fits_squares()
                && group.inputs.iter().all(is_read)
                && group
                    .inputs
                    .iter()
                    .filter(|input| is_transposed(input))
                    .count()
                    == 1
        })
}

impl Compiler<'_> {
    /// Computes an instruction as [`map`](Self::map) does, if its group can be such a loop.
    pub(super) fn map_by_squares(
        &mut self,
        index: usize,
        destination: Option<Place>,
    ) -> Option<Place> {
        let step = self.context.step;
        let varies = step.code[index].varies;
        let &[down, along] = &self.each(varies).collect::<Vec<_>>()[..] else {
            return None;
        };
        let (rows, width) = (self.extents[down], self.extents[along]);
        // Squares that overlap compute their elements twice, where a copy would only move them twice.
        let covered = rows.next_multiple_of(SQUARE) * width.next_multiple_of(SQUARE);
        if rows.min(width) < SQUARE || 3 * covered > 4 * rows * width {
            return None;
        }
        let group =
            Group::new(step, index, |at| self.values[at].is_some()).filter(Group::fits_squares)?;
        let (mut places, mut pitches, mut inputs) =
            (vec![Place::default()], [0; PLACES], Vec::new());
        pitches[0] = (width * step.code[index].dtype.size()) as isize;
        for &input in &group.inputs {
            let (operand, dtype) = (self.value(input, None), step.code[input].dtype);
            let (role, pitch) = match (operand.strides[down], operand.strides[along]) {
                (pitch, 0) => (
                    Role::Repeated {
                        period: 1,
                        fixed: pitch == 0,
                    },
                    pitch,
                ),
                (pitch, 1) => (
                    Role::Dense {
                        ahead: 0,
                        fixed: pitch == 0,
                    },
                    pitch,
                ),
                (1, pitch) if dtype.size() == SIZE => (Role::Transposed, pitch),
                _ => return None,
            };
            pitches[places.len()] = pitch * dtype.size() as isize;
            places.push(operand.place);
            inputs.push((dtype, role));
        }
        if inputs
            .iter()
            .filter(|input| input.1 == Role::Transposed)
            .count()
            != 1
        {
            return None;
        }
        let code = jit::compile(&Recipe {
            inputs,
            values: group.values,
            row: Row::new(SQUARE, SQUARE),
            output: Output::Stored,
        })?;
        places[0] = self.place_of(index, destination);
        let operands = self.push(Kind::Fused(code), &places, rows, varies);
        (operands.width, operands.pitches) = (width, pitches);
        Some(places[0])
    }
}
