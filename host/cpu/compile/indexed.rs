//! Lays out the loops that make or follow indices.

use super::{Compiler, access};
use crate::cpu::program::Body;
use crate::plan::{Action, Instruction};
use arrayvec::ArrayVec;
use evenkeel_simd::{Place, indexed};

impl Compiler<'_> {
    pub(super) fn iota(&mut self, index: usize, positions: usize, to: Option<Place>) -> Place {
        let varies = self.step.code[index].varies;
        let body = Body::Iota(self.offsets(&self.step.accesses[positions].strides, varies));
        let place = self.place_of(index, to);
        self.push(body, &[place, access(positions)], self.len(varies), varies);
        place
    }

    pub(super) fn insert(&mut self, index: usize, table: usize, to: Option<Place>) -> Place {
        let Instruction { args, varies, .. } = &self.step.code[index];
        let (keys, slots) = (self.dense(args[0], *varies), self.dense(args[1], 0));
        let places = [self.place_of(index, to), keys, access(table), slots];
        self.push(Body::Insert, &places, self.len(*varies), *varies);
        places[0]
    }

    pub(super) fn gather(&mut self, index: usize, from: usize, to: Option<Place>) -> Place {
        let (instruction, place) = (&self.step.code[index], self.place_of(index, to));
        self.indexed(
            instruction,
            from,
            indexed::gather(instruction.dtype.size()),
            place,
        );
        place
    }

    pub(super) fn scatter(&mut self, sink: &Instruction) {
        let (array, run, values) = match (sink.action, self.prepared.scatter) {
            (Action::Put(array), _) => (array, indexed::put(sink.dtype.size()), sink.args[1]),
            (_, Some(scatter)) => (scatter.access, scatter.run, scatter.values),
            _ => unreachable!("a scatter adds `f64` or `i64`"),
        };
        let values = self.dense(values, sink.varies);
        self.indexed(sink, array, run, values);
    }

    /// A loop over the runs that share an index and are contiguous in the array.
    fn indexed(
        &mut self,
        instruction: &Instruction,
        array: usize,
        run: indexed::Loop,
        values: Place,
    ) {
        let (indices, varies) = (&self.step.code[instruction.args[0]], instruction.varies);
        let (strides, mut within) = (&self.step.accesses[array].strides, 0);
        for dim in self.each(varies).rev() {
            if indices.varies >> dim & 1 == 1 || strides[dim] != self.len(within) as isize {
                break;
            }
            within |= 1 << dim;
        }
        let across = varies & !within;
        let moves = self.each(across).any(|dim| strides[dim] != 0);
        let mut places = ArrayVec::<Place, 5>::from_iter([values]);
        // The loop checks each index anyway, so it stands in for one that would.
        if let Action::Bound(flag) = indices.action {
            let size = self.dense(indices.args[1], 0);
            places.extend([self.dense(indices.args[0], across), access(array), size]);
            places.extend(flag.map(access));
        } else {
            places.extend([self.dense(instruction.args[0], across), access(array)]);
        }
        let body = Body::Indexed {
            run,
            stride: self.step.accesses[array].gather_stride,
            run_len: self.len(within),
            starts: if moves {
                self.offsets(strides, across)
            } else {
                Box::default()
            },
            checks: places.len() - 3,
        };
        self.push(body, &places, self.len(across), varies);
    }
}
