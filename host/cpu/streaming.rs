//! Runs a compiled loop so that its results bypass the cache, though its rows start anywhere in a line.

use super::jit::{self, Code, Output, Recipe, Role, Row};
use evenkeel_simd::map::{Operands, PLACES};
use evenkeel_simd::memory::{LINE, prefetch, stream};
use evenkeel_simd::{Bases, Place};
use std::array;
use std::mem::MaybeUninit;

/// The elements in a part of a row. Of any type, they are whole lines and whole blocks.
const PART: usize = 64;

pub(super) struct Streaming {
    /// For two or more parts that start a line, and for one part that is written as usual.
    middle: Code,
    edge: Code,
    /// The bytes that each place has for each element of a row.
    steps: [usize; PLACES],
    /// A part must start at a multiple of this, for the inputs that repeat.
    period: usize,
}

impl Streaming {
    /// `None` if rows of that width are too short to gain, or it would need more room to spill.
    pub fn new(recipe: &Recipe, width: usize, spill_bytes: usize) -> Option<Self> {
        let (mut steps, mut period) = ([0; PLACES], 1);
        steps[0] = recipe.values.last()?.1.size();
        for (step, &(dtype, role)) in steps[1..].iter_mut().zip(&recipe.inputs) {
            match role {
                Role::Dense { .. } => *step = dtype.size(),
                Role::Repeated { period: own, .. } => period = period.max(own),
                Role::Transposed => return None,
            }
        }
        if width * steps[0] < 32 * LINE {
            return None;
        }
        let compile = |width: usize, output: Output| {
            let row = Row::new(width, recipe.row.lanes);
            jit::compile(&Recipe {
                row,
                output,
                ..recipe.clone()
            })
            .filter(|code| code.spill_bytes() <= spill_bytes)
        };
        let (middle, edge) = (
            compile(2 * PART, Output::Streamed)?,
            compile(PART, Output::Stored)?,
        );
        Some(Self {
            middle,
            edge,
            steps,
            period,
        })
    }

    /// # Safety
    /// As for [`Code::run`] with the recipe and the width given to `new`, and for [`stream`].
    /// Each row of the results follows the one before with no gap.
    pub unsafe fn run(&self, operands: &Operands, bases: Bases) {
        let (width, size) = (operands.width, self.steps[0]);
        // SAFETY: the caller's promise.
        let mut row: [usize; PLACES] =
            array::from_fn(|at| unsafe { operands.places[at].address(bases) } as usize);
        let mut one = Operands {
            places: array::from_fn(|base| Place { base, offset: 0 }),
            rows: 1,
            ..*operands
        };
        // The last part of a row and then the first of the next, whose ends make whole lines
        // together. So many elements of the former are yet to be written.
        let (mut seam, mut waiting) = (MaybeUninit::<[u64; 2 * PART]>::uninit(), 0);
        let join = seam.as_mut_ptr().cast::<u8>().wrapping_add(PART * size);
        // The last line is shared with the next tile, so it has to be read.
        let end = row[0] + operands.rows * width * size;
        if !end.is_multiple_of(LINE) {
            prefetch(end as *const u8);
        }
        // SAFETY: the caller's promise. Each range is within its row, starts at a multiple of the
        // period, and has a width that its code is for; and a middle starts a line.
        unsafe {
            // Writes the elements from some before the join to some after, which goes to an address.
            let write = |before: usize, after: usize, to: usize| {
                let (from, to) = (join.sub(before * size), (to - before * size) as *mut u8);
                if before + after > 0 {
                    stream(from, to, (before + after) * size);
                }
            };
            for _ in 0..operands.rows {
                let mut run = |code: &Code, start: usize, len: usize, to: *mut u8| {
                    let mut part: [usize; PLACES] =
                        array::from_fn(|at| row[at] + start * self.steps[at]);
                    (part[0], one.width) = (to as usize, len);
                    code.run(&one, part.as_ptr());
                };
                let head = row[0].wrapping_neg() % LINE / size;
                let done = if head.is_multiple_of(self.period) {
                    let middle = (width - head) / PART * PART;
                    if head > 0 {
                        run(&self.edge, 0, PART, join);
                    }
                    run(
                        &self.middle,
                        head,
                        middle,
                        (row[0] + head * size) as *mut u8,
                    );
                    write(waiting, head, row[0]);
                    head + middle
                } else {
                    for start in (0..width / PART).map(|part| part * PART) {
                        run(&self.edge, start, PART, join);
                        write(std::mem::take(&mut waiting), PART, row[0] + start * size);
                    }
                    width / PART * PART
                };
                waiting = width - done;
                if waiting > 0 {
                    run(&self.edge, width - PART, PART, join.sub(PART * size));
                }
                row = array::from_fn(|at| row[at].wrapping_add_signed(operands.pitches[at]));
            }
            write(waiting, 0, end);
        }
    }
}
