//! Runs a compiled loop that sums its own results, with the bits that a fold of them would give.

use super::jit::Code;
use super::program::{Folding, Frame};
use evenkeel_kernels::reduce::{Reducer, Sum};
use evenkeel_simd::map::{Operands, PLACES};
use std::mem::MaybeUninit;

/// The most rows that the loop has.
pub(super) const SUMS: usize = 64;

/// Which of the loop's places has the states.
pub(super) const STATES: usize = PLACES - 1;

pub(super) struct Summing {
    pub code: Code,
    /// Stores the results, if `code` does not.
    pub storing: Option<Code>,
    /// The fold of the stored results, which has so many rows: as many as the loop, or else one
    /// whose batches are the loop's rows.
    pub fold: Folding,
    pub rows: usize,
}

impl Summing {
    /// # Safety
    /// As for [`Code::run`] and [`Folding::run`], with a fold that sums `f32`.
    #[inline(never)]
    pub unsafe fn run(&self, operands: &Operands, frame: &Frame) {
        let (bases, mut sums) = (frame.bases(), [MaybeUninit::<f32>::uninit(); SUMS]);
        // SAFETY: the caller's promise. The loop sets a sum for each of its rows, which are few.
        unsafe {
            self.code
                .run_summing(operands, bases, sums.as_mut_ptr().cast());
            // One by one, as they were just written.
            let sum = |row: usize| sums.as_ptr().add(row).cast::<f32>().read_volatile();
            let states = operands.places[STATES].address(bases);
            if !(0..operands.rows).all(|row| sum(row).is_finite()) {
                self.storing
                    .iter()
                    .for_each(|code| code.run(operands, bases));
                let items = operands.places[0].address(bases);
                return self.fold.run(states, items, self.rows, frame);
            }
            let states = self.fold.states(states, frame).cast::<f64>();
            let start = |row: usize| {
                if self.fold.fresh {
                    0.0
                } else {
                    *states.add(row)
                }
            };
            let add = |total: f64, row: usize| <Sum as Reducer<f32>>::merge(total, sum(row).into());
            if self.rows == 1 {
                states.write((0..operands.rows).fold(start(0), add));
            } else {
                (0..self.rows).for_each(|row| states.add(row).write(add(start(row), row)));
            }
        }
    }
}
