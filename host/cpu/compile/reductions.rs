//! Lays out the loops of a reduction.

use super::Compiler;
use crate::cpu::group::Variant;
use crate::cpu::jit::{Output, Role, Row};
use crate::cpu::program::{Body, base};
use crate::cpu::reduction::{Reduction, Segmented, Summing};
use crate::plan::{Action, Instruction};
use evenkeel_ir::{DType, ReducerKind};
use evenkeel_kernels::reduce::BATCH;
use evenkeel_simd::Place;
use evenkeel_simd::reduce::{Loops, SHORT_ROW};

/// The accumulators of a reduction that a task keeps from tile to tile.
pub(in crate::cpu) struct Accumulators {
    pub instruction: usize,
    pub loops: &'static Loops,
    /// The offset in bytes of those of the task's results, and of those of a tile's phases.
    pub offset: usize,
    pub partials: usize,
}

fn among_accumulators(offset: usize) -> Place {
    Place {
        base: base::ACCUMULATORS,
        offset,
    }
}

impl Compiler<'_> {
    /// The results of a reduction: from the task's accumulators, or else from this tile's items alone.
    #[inline(never)]
    pub(super) fn reduction(&mut self, index: usize, destination: Option<Place>) -> Place {
        let position = (self.prepared.reductions).partition_point(|each| each.0 < index);
        let (loops, varies) = (self.prepared.reductions[position].1, self.step.kept());
        let accumulators = match self.accumulators.get(position) {
            Some(kept) => among_accumulators(kept.offset),
            None => {
                let place = destination.filter(|_| loops.finish.is_none());
                let bytes = self.len(varies) * loops.accumulator_size;
                let place = place.unwrap_or_else(|| self.register(bytes));
                self.reduce(&self.step.code[index], loops, place, None);
                place
            }
        };
        let Some(finish) = loops.finish else {
            return accumulators;
        };
        let places = [self.place_of(index, destination), accumulators];
        self.push(Body::Finish(finish), &places, self.len(varies), varies);
        places[0]
    }

    /// Merges the tile's items into the task's accumulators.
    pub(super) fn accumulate(&mut self, kept: &Accumulators) {
        let [accumulators, partials] = [kept.offset, kept.partials].map(among_accumulators);
        self.reduce(
            &self.step.code[kept.instruction],
            kept.loops,
            accumulators,
            Some(partials),
        );
    }

    fn reduce(
        &mut self,
        instruction: &Instruction,
        loops: &'static Loops,
        accumulators: Place,
        partials: Option<Place>,
    ) {
        let (step, order, value) = (self.step, &self.tiling.order, instruction.args[0]);
        let (outer, inner) = match order.by_rows {
            true => (step.kept(), step.reduced),
            false => (step.reduced, step.kept()),
        };
        let (place, width) = (self.value(value, None), self.len(inner) as isize);
        let (items, pitch) = match self.pitch(&self.strides(value), outer, inner) {
            Some(pitch) if order.phases == 1 || pitch == width => (place, pitch),
            _ => (self.dense(value, step.all()), width),
        };
        let reduction = Reduction {
            loops,
            by_rows: order.by_rows,
            results: self.len(step.kept()),
            items: self.len(step.reduced),
            pitch,
            prefetch: self.prefetch(items, instruction.cost()),
        };
        if order.phases > 1 || reduction.items > order.segments.len.min(order.parts.len) {
            let bytes = order.phases * reduction.results * loops.accumulator_size;
            let partials = partials.unwrap_or_else(|| self.register(bytes));
            let body = Body::Segmented(Box::new(Segmented {
                reduction,
                item_size: step.code[value].dtype.size(),
                phases: order.phases,
                segments: order.segments,
                parts: order.parts,
            }));
            self.push(body, &[accumulators, items, partials], 0, step.all());
        } else if self
            .sum_in_last_loop(instruction, reduction, accumulators)
            .is_none()
        {
            self.push(
                Body::Reduce(reduction),
                &[accumulators, items],
                0,
                step.all(),
            );
        }
    }

    /// Has the last loop sum its own results, if those are the items and it can.
    fn sum_in_last_loop(
        &mut self,
        instruction: &Instruction,
        reduction: Reduction,
        accumulators: Place,
    ) -> Option<()> {
        let (value, mut variant) = self.last_fused.take()?;
        let (group, last) = (
            self.prepared.groups[value].as_ref()?,
            self.loops.last_mut()?,
        );
        // The loop's rows are to be the reduction's batches.
        let width = reduction.items.min(BATCH);
        let rows = reduction.results * reduction.items / width;
        let fits = (instruction.action, instruction.args[0])
            == (Action::Reduce(ReducerKind::Sum), value)
            && self.step.code[value].dtype == DType::F32
            && self.step.code[value].varies == self.step.all()
            && reduction.by_rows
            && width > SHORT_ROW
            && reduction.items.is_multiple_of(width)
            && (reduction.results == 1 || reduction.results == rows)
            && rows <= Summing::ROWS;
        if !fits || !matches!(&last.body, Body::Fused(code) if code.spill_bytes() == 0) {
            return None;
        }
        let mut operands = last.operands;
        if operands.rows == 1 {
            operands.pitches[0] = (width * size_of::<f32>()) as isize;
            for (at, (role, input)) in variant.roles.iter().zip(&group.inputs).enumerate() {
                operands.pitches[1 + at] = match *role {
                    Role::Dense { .. } => (width * input.1.size()) as isize,
                    Role::Repeated { period, .. } if width.is_multiple_of(period) => 0,
                    _ => return None,
                };
            }
        } else if (operands.rows, operands.width) != (rows, width) {
            return None;
        }
        (operands.rows, operands.width) = (rows, width);
        operands.places[Summing::ACCUMULATORS] = accumulators;
        variant.row = Row::new(width, variant.row.lanes);
        let stored = self.prepared.reused.contains(value);
        let storing = match stored {
            true => None,
            false => Some(
                group
                    .code(&variant)
                    .filter(|code| code.spill_bytes() == 0)?
                    .clone(),
            ),
        };
        let output = Output::Summed { stored };
        let code = group.code(&Variant { output, ..variant })?.clone();
        last.operands = operands;
        last.body = Body::Summing(Box::new(Summing {
            code,
            storing,
            reduction,
        }));
        Some(())
    }
}
