//! Has a compiled loop sum its own results, in place of a fold that would read them back.

use super::Compiler;
use super::fused::users;
use crate::cpu::jit::{self, Output, Recipe, Role, Row};
use crate::cpu::program::{Folding, Kind};
use crate::cpu::summing::{STATES, SUMS, Summing};
use crate::plan::{Action, Instruction};
use evenkeel_ir::DType;
use evenkeel_ir::Fold;
use evenkeel_kernels::reduce::BATCH;
use evenkeel_simd::{Place, fold};

impl Compiler<'_> {
    /// Adds a fold of so many rows to the last loop, if that computes its items and can
    /// take it, and says whether it did.
    pub(super) fn sum_in_last_loop(
        &mut self,
        reduction: &Instruction,
        fold: Folding,
        [states, items]: [Place; 2],
        rows: usize,
    ) -> bool {
        let (step, value) = (self.context.step, reduction.args[0]);
        let (Some(last), Some(recipe)) = (self.loops.last_mut(), self.recipe.take()) else {
            return false;
        };
        let Kind::Fused(storing) = &last.kind else {
            return false;
        };
        // The loop's rows are to be the fold's batches.
        let width = fold.width.min(BATCH);
        let count = rows * fold.width / width;
        let fits = reduction.action == Action::Reduce(Fold::Sum)
            && step.code[value].dtype == DType::F32
            && step.code[value].varies == step.all()
            && self.context.tiling.by_rows
            && last.operands.places[0] == items
            && storing.spill_bytes() == 0
            && fold::sums_in_order(fold.width)
            && fold.width.is_multiple_of(width)
            && (rows == 1 || count == rows)
            && count <= SUMS;
        if !fits {
            return false;
        }
        let mut operands = last.operands;
        let mut inputs = recipe.inputs;
        if operands.rows == 1 {
            operands.pitches[0] = (width * size_of::<f32>()) as isize;
            for (pitch, (dtype, role)) in operands.pitches[1..].iter_mut().zip(&mut inputs) {
                match role {
                    Role::Dense { .. } => *pitch = (width * dtype.size()) as isize,
                    Role::Repeated { period, .. } if width.is_multiple_of(*period) => *pitch = 0,
                    _ => return false,
                }
            }
        } else if (operands.rows, operands.width) != (count, width) {
            return false;
        }
        (operands.rows, operands.width, operands.places[STATES]) = (count, width, states);
        let compile = |output: Output| {
            jit::compile(&Recipe {
                inputs: inputs.clone(),
                values: recipe.values.clone(),
                row: Row::new(width, recipe.row.lanes),
                output,
            })
        };
        let stored = users(step, value).count() > 1;
        let Some(code) = compile(Output::Summed { stored }) else {
            return false;
        };
        let storing = if stored {
            None
        } else {
            match compile(Output::Stored) {
                Some(code) if code.spill_bytes() == 0 => Some(code),
                _ => return false,
            }
        };
        last.kind = Kind::Summing(Box::new(Summing {
            code,
            storing,
            fold,
            rows,
        }));
        last.operands = operands;
        true
    }
}
