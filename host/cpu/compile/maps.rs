//! Lays out the loop of an element-wise instruction, or of the fusion group that it ends.

use super::strides::Strides;
use super::{Compiler, access};
use crate::cpu::group::{Group, Variant};
use crate::cpu::jit::{Code, INPUTS, Output, REGISTER_TILE, Role, Row};
use crate::cpu::program::Body;
use crate::cpu::streaming::Streaming;
use crate::cpu::tiling::SHORTEST_ROW;
use crate::plan::{Action, DimSet};
use arrayvec::ArrayVec;
use evenkeel_simd::Place;
use evenkeel_simd::map::{self, PLACES};
use smallvec::SmallVec;

/// The shortest row that is worth an iteration of its own, for an instruction that is not cheap.
const LONG_ROW: usize = 96;
/// The greatest cost of a cheap instruction.
const CHEAP: u32 = 3;
/// The most bytes that a generated loop repeats along a row.
const REPEATED: usize = 16;

/// How a loop covers a tile.
struct Rows {
    count: usize,
    width: usize,
    /// The result's, which has no place yet, and then each input's.
    places: ArrayVec<Place, PLACES>,
    pitches: [isize; PLACES],
    /// The dimensions that a row runs along.
    along: DimSet,
}

impl<'a> Compiler<'a> {
    /// Computes an element-wise instruction, with the rest of its group.
    pub(super) fn map(&mut self, index: usize, destination: Option<Place>) -> Place {
        // The instructions that wait for their operands, each with its group unless that got no code.
        // Recursion would overflow a small stack.
        let (code, groups) = (&self.step.code, &self.prepared.groups);
        let mut open: SmallVec<_, 16> = SmallVec::new();
        let (mut current, mut group) = (index, groups[index].as_ref());
        loop {
            let is_missing = |&value: &usize| self.places[value].is_none();
            let missing = match group {
                Some(group) => group.inputs.iter().map(|input| input.0).find(is_missing),
                None => code[current].args.iter().copied().find(is_missing),
            };
            if let Some(operand) = missing {
                if let Action::Apply(_) | Action::Bound(_) = code[operand].action {
                    open.push((current, group));
                    (current, group) = (operand, groups[operand].as_ref());
                } else {
                    self.value(operand, None);
                }
                continue;
            }
            let to = destination.filter(|_| current == index);
            let place = match group.take() {
                Some(group) => self.map_group(current, group, to),
                None => Some(self.map_alone(current, to)),
            };
            let Some(place) = place else { continue };
            self.places[current] = Some(place);
            let Some(user) = open.pop() else { return place };
            (current, group) = user;
        }
    }

    /// The generated loop of a group whose inputs are computed, unless the system refuses it memory.
    fn map_group(&mut self, index: usize, group: &'a Group, to: Option<Place>) -> Option<Place> {
        if let Some((code, rows)) = self.transposing(index, group) {
            return Some(self.push_rows(Body::Fused(code.clone()), rows, index, to));
        }
        let (code, rows, variant) = self.fused(index, group)?;
        let place = self.push_rows(Body::Fused(code.clone()), rows, index, to);
        self.last_fused = Some((index, variant));
        Some(place)
    }

    /// Computes a group straight to memory with non-temporal stores if it can, and says whether it did.
    pub(super) fn map_streaming(&mut self, index: usize, group: &'a Group, to: Place) -> bool {
        if let Some((code, rows, variant)) = self.fused(index, group)
            && let Some(streaming) = Streaming::new(group, &variant, rows.width, code.spill_bytes())
        {
            self.push_rows(Body::Streaming(Box::new(streaming)), rows, index, Some(to));
            return true;
        }
        false
    }

    fn push_rows(&mut self, body: Body, mut rows: Rows, index: usize, to: Option<Place>) -> Place {
        rows.places[0] = self.place_of(index, to);
        let operands = self.push(body, &rows.places, rows.count, self.step.code[index].varies);
        (operands.width, operands.pitches) = (rows.width, rows.pitches);
        rows.places[0]
    }

    /// The dimensions among `along` that a value changes along in this tile.
    fn changes(&self, value: usize, along: DimSet) -> DimSet {
        self.step.code[value].varies & along & self.wide
    }

    /// A group's loop along rows.
    fn fused(&mut self, index: usize, group: &'a Group) -> Option<(&'a Code, Rows, Variant)> {
        let inputs: ArrayVec<usize, INPUTS> = group.inputs.iter().map(|input| input.0).collect();
        let reads = |this: &Self, along: DimSet, at: usize| match this.changes(inputs[at], along) {
            0 => 0,
            dims if dims != along & this.wide
                && dims == this.innermost(along)
                && matches!(this.len(dims), 2 | 4)
                && this.len(dims) * group.inputs[at].1.size() <= REPEATED =>
            {
                dims
            }
            _ => along,
        };
        let mut rows = self.rows(index, &inputs, SHORTEST_ROW, reads);
        let role = |at: usize| match reads(self, rows.along, at) {
            dims if dims == rows.along => Role::Dense {
                ahead: self.prefetch(rows.places[at + 1], group.cost),
                fixed: rows.pitches[at + 1] == 0 && rows.count > 1,
            },
            dims => Role::Repeated {
                period: self.len(dims),
                fixed: rows.pitches[at + 1] == 0,
            },
        };
        let variant = Variant {
            roles: (0..inputs.len()).map(role).collect(),
            row: Row::new(rows.width, group.lanes),
            output: Output::Stored,
        };
        let code = group.code(&variant)?;
        if code.spill_bytes() > 0 {
            rows.places.push(self.register(code.spill_bytes()));
        }
        Some((code, rows, variant))
    }

    /// A group's loop that transposes an input in registers. A copy would be a pass of its own, and
    /// its stores would delay those of the results.
    fn transposing(&mut self, index: usize, group: &'a Group) -> Option<(&'a Code, Rows)> {
        let (varies, size) = (self.step.code[index].varies, group.result_size());
        let mut dims = self.each(varies);
        let (Some(down), Some(along), None) = (dims.next(), dims.next(), { dims }.next()) else {
            return None;
        };
        if !group.transposes(self.step, [down, along], self.extents) {
            return None;
        }
        let mut rows = self.no_inputs(varies, 1 << along, size);
        let mut variant = Variant {
            roles: ArrayVec::new(),
            row: Row::new(REGISTER_TILE, REGISTER_TILE),
            output: Output::Stored,
        };
        for &(input, dtype) in &group.inputs {
            let strides = self.strides(input);
            let fixed = strides[down] == 0;
            let (role, pitch) = match strides[along] {
                0 => (Role::Repeated { period: 1, fixed }, strides[down]),
                1 => (Role::Dense { ahead: 0, fixed }, strides[down]),
                pitch => (Role::Transposed, pitch),
            };
            rows.pitches[rows.places.len()] = pitch * dtype.size() as isize;
            rows.places.push(self.value(input, None));
            variant.roles.push(role);
        }
        Some((group.code(&variant)?, rows))
    }

    /// The precompiled loop of one instruction.
    fn map_alone(&mut self, index: usize, destination: Option<Place>) -> Place {
        let instruction = &self.step.code[index];
        let (args, varies) = (&instruction.args, instruction.varies);
        let loops = match instruction.action {
            Action::Apply(function) => map::of(function),
            _ => map::bound(),
        };
        // The splats and the loop for rows along some dimensions.
        let choose = |this: &Self, along: DimSet| {
            let single = (args.iter().rev()).fold(0, |set, &arg| {
                set << 1 | u8::from(this.changes(arg, along) == 0)
            });
            *(loops.iter().rfind(|each| each.0 & !single == 0)).expect("a loop takes any operands")
        };
        let reads = |this: &Self, along: DimSet, at: usize| match choose(this, along).0 >> at & 1 {
            1 => 0,
            _ => along,
        };
        let shortest = if instruction.cost() > CHEAP {
            LONG_ROW
        } else {
            SHORTEST_ROW
        };
        let rows = self.rows(index, args, shortest, reads);
        let place = self.push_rows(
            Body::Map(choose(self, rows.along).1),
            rows,
            index,
            destination,
        );
        if let Action::Bound(Some(flag)) = instruction.action {
            self.push(Body::Flag, &[access(flag), place], self.len(varies), varies);
        }
        place
    }

    /// The rows of a dense result, whose elements have `size` bytes.
    fn no_inputs(&self, varies: DimSet, along: DimSet, size: usize) -> Rows {
        let mut rows = Rows {
            count: self.len(varies & !along),
            width: self.len(along),
            places: ArrayVec::new(),
            pitches: [0; PLACES],
            along,
        };
        rows.places.push(Place::default());
        rows.pitches[0] = (rows.width * size) as isize;
        rows
    }

    /// Places the inputs of an instruction's loop, given the dimensions that it `reads` each along,
    /// for a row along some. It reads strided and broadcast ones in place where it can, and takes the
    /// longest rows that leave the fewest to be copied.
    fn rows(
        &mut self,
        index: usize,
        inputs: &[usize],
        shortest: usize,
        reads: impl Fn(&Self, DimSet, usize) -> DimSet,
    ) -> Rows {
        let (code, tiling, varies) = (&self.step.code, self.tiling, self.step.code[index].varies);
        let strides: ArrayVec<Strides, INPUTS> =
            inputs.iter().map(|&at| self.strides(at)).collect();
        let pitch = |this: &Self, along: DimSet, at: usize| {
            this.pitch(&strides[at], varies & !along, reads(this, along, at))
        };
        let mut along = varies;
        if (varies & self.wide).count_ones() > 1 {
            // A copy that the next tile can use again costs nothing.
            let next =
                (tiling.loop_order(self.step)).rfind(|&dim| tiling.tile[dim] < tiling.task[dim]);
            let is_recopied =
                |at: &usize| next.is_none_or(|dim| code[inputs[*at]].varies >> dim & 1 == 1);
            let copies = |along: DimSet| {
                let recopied = (0..inputs.len()).filter(is_recopied);
                recopied
                    .filter(|&at| pitch(self, along, at).is_none())
                    .count()
            };
            let (mut fewest, mut shorter) = (copies(varies), varies);
            for dim in self.each(varies) {
                shorter &= !(1 << dim);
                if fewest == 0 || self.len(shorter) < shortest {
                    break;
                }
                (fewest, along) =
                    std::cmp::min_by_key((fewest, along), (copies(shorter), shorter), |it| it.0);
            }
        }

        let mut rows = self.no_inputs(varies, along, code[index].dtype.size());
        for (at, &input) in inputs.iter().enumerate() {
            let (read, across) = (reads(self, along, at), varies & !along);
            let (place, pitch) = match pitch(self, along, at) {
                Some(pitch) => (self.value(input, None), pitch),
                None if self.changes(input, across) == 0 => (self.dense(input, read), 0),
                None => (self.dense(input, across | read), self.len(read) as isize),
            };
            rows.places.push(place);
            rows.pitches[at + 1] = pitch * code[input].dtype.size() as isize;
        }
        rows
    }
}
