//! Lays out the loop of an element-wise instruction.

use super::{Compiler, Operand, pairs};
use crate::cpu::program::{Kind, base};
use crate::cpu::tiling::SHORTEST_ROW;
use crate::plan::DimSet;
use evenkeel_kernels::simd::Place;
use evenkeel_kernels::simd::map::SHORT;
use std::iter::once;

/// The shortest row that is worth a turn of its own, for an instruction that is not cheap.
const LONG_ROW: usize = 96;
/// The greatest cost of a cheap instruction.
const CHEAP: u32 = 3;

impl Compiler<'_> {
    /// Computes an element-wise instruction, row by row. It reads strided and broadcast inputs in
    /// place where it can, and takes the longest rows that leave the fewest to be copied.
    pub(super) fn map(&mut self, index: usize, destination: Option<Place>) -> Place {
        let code = &self.context.step.code;
        let (loops, args) = pairs::loops(code, index, |arg| self.values[arg].is_some());
        let (varies, wide) = (code[index].varies, self.wide);
        let inputs: Vec<Operand> = args.iter().map(|&arg| self.value(arg, None)).collect();
        // The loop for rows along some dimensions, and those that it reads each input along.
        let choose = |along: DimSet| {
            let single = args.iter().rev().fold(0, |set, &arg| {
                set << 1 | u8::from(code[arg].varies & along & wide == 0)
            });
            let &(splats, run) = loops
                .iter()
                .rfind(|each| each.0 & !single == 0)
                .expect("a loop takes any operands");
            let read = |at: usize| if splats >> at & 1 == 1 { 0 } else { along };
            (run, (0..args.len()).map(read).collect::<Vec<_>>())
        };
        // A copy that the next tile can use again costs nothing.
        let tiling = self.context.tiling;
        let next = (tiling.order.iter()).rfind(|&&dim| tiling.tile[dim] < tiling.task[dim]);
        let copies = |along: DimSet| {
            let (reads, across) = (choose(along).1, varies & !along);
            let is_copied = |&at: &usize| {
                self.matrix(&inputs[at].strides, across, reads[at])
                    .is_none()
                    && next.is_none_or(|dim| code[args[at]].varies >> dim & 1 == 1)
            };
            (0..args.len()).filter(is_copied).count()
        };
        let shortest = if code[index].cost() > CHEAP {
            LONG_ROW
        } else {
            SHORTEST_ROW
        };
        let shorter = self.each(varies).scan(varies, |along, dim| {
            *along &= !(1 << dim);
            Some(*along).filter(|&along| self.len(along) >= shortest)
        });
        let along = once(varies)
            .chain(shorter)
            .min_by_key(|&along| copies(along))
            .unwrap_or(varies);
        let ((run, reads), across) = (choose(along), varies & !along);

        let width = self.len(along);
        let (mut places, mut pitches) = (vec![Place::default()], [0; 5]);
        pitches[0] = (width * code[index].dtype.size()) as isize;
        for (at, (&arg, input)) in args.iter().zip(&inputs).enumerate() {
            let (place, pitch) = match self.matrix(&input.strides, across, reads[at]) {
                Some((_, _, pitch)) => (input.place, pitch),
                None if code[arg].varies & across & wide == 0 => (self.dense(arg, reads[at]), 0),
                None => (
                    self.dense(arg, across | reads[at]),
                    self.len(reads[at]) as isize,
                ),
            };
            places.push(place);
            pitches[at + 1] = pitch * code[arg].dtype.size() as isize;
        }
        places[0] = self.place_of(index, destination);
        let ahead = self.ahead(index);
        let operands = self.push(Kind::Map(run), &places, self.len(across), varies);
        (operands.width, operands.pitches, operands.ahead) = (width, pitches, ahead);
        places[0]
    }

    /// The next tiles that an instruction's loop asks for. The processor itself keeps ahead of the
    /// first loop, and a short one has no time to spare.
    fn ahead(&mut self, index: usize) -> [(Place, usize); 2] {
        let step = self.context.step;
        let instruction = &step.code[index];
        let has_time = instruction.cost() > SHORT
            && instruction.varies == step.all()
            && !self.loops.is_empty();
        let points = self.len(step.all());
        std::array::from_fn(|_| {
            let stream = |access: usize| {
                let size = step.accesses[access].dtype.size();
                (
                    Place {
                        base: base::ACCESSES + access,
                        offset: points * size,
                    },
                    size,
                )
            };
            self.unfetched
                .pop_if(|_| has_time)
                .map(stream)
                .unwrap_or_default()
        })
    }
}
