//! Runs a compiled loop so that its results bypass the cache, though its rows start anywhere in a line.

use super::jit::{self, Code, Output, Recipe, Role, Row};
use evenkeel_kernels::simd::map::{Operands, PLACES};
use evenkeel_kernels::simd::memory::{LINE, prefetch, stream};
use evenkeel_kernels::simd::{Bases, Place};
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
        let (middle, edge) = (compile(2 * PART, Output::Streamed)?, compile(PART, Output::Stored)?);
        Some(Self {
            middle,
            edge,
            steps,
            period,
        })
    }

    /// # Safety
    /// As for [`Code::run`] with the recipe and the width given to `new`, and for [`stream`].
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
        for _ in 0..operands.rows {
            let from = |start: usize| -> [usize; PLACES] {
                array::from_fn(|at| row[at] + start * self.steps[at])
            };
            let head = row[0].wrapping_neg() % LINE / size;
            let middle = match head % self.period {
                0 => head..width - (width - head) % PART,
                _ => 0..0,
            };
            // The last line is shared with the next row, so it has to be read.
            if !(row[0] + width * size).is_multiple_of(LINE) {
                prefetch((row[0] + width * size) as *const u8);
            }
            // SAFETY: the caller's promise. Each range is within the row, starts at a multiple of
            // the period, and has a width that its code is for; and the middle starts a line.
            unsafe {
                if !middle.is_empty() {
                    one.width = middle.len();
                    self.middle.run(&one, from(middle.start).as_ptr());
                }
                one.width = PART;
                let edge = |start: usize, len: usize| {
                    let mut results = MaybeUninit::<[u64; PART]>::uninit();
                    let (first, results) =
                        (start.min(width - PART), results.as_mut_ptr().cast::<u8>());
                    let mut part = from(first);
                    part[0] = results as usize;
                    self.edge.run(&one, part.as_ptr());
                    stream(
                        results.add((start - first) * size),
                        (row[0] + start * size) as *mut u8,
                        len * size,
                    );
                };
                if middle.start > 0 {
                    edge(0, middle.start);
                }
                (middle.end..width)
                    .step_by(PART)
                    .for_each(|start| edge(start, PART.min(width - start)));
            }
            row = array::from_fn(|at| row[at].wrapping_add_signed(operands.pitches[at]));
        }
    }
}
