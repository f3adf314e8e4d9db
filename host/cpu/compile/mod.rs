//! Turns a step into the [`TileProgram`] for one shape of tile.
//!
//! A value is computed only along the dimensions that it varies along, and is copied out to more
//! only when a loop needs that. Values that are dense in memory are read and written in place.

mod indexed;
mod maps;
mod reductions;
mod registers;
mod strides;

pub(super) use reductions::Accumulators;

use super::extents::{Extents, POINT, smaller};
use super::group::Variant;
use super::prepared::Prepared;
use super::program::{Body, FIRST, Loop, TileProgram, base};
use super::tiling::{BEYOND_L2, BEYOND_L3, Tiling};
use crate::plan::{Action, DimSet, Instruction, Param, Step, limits};
use arrayvec::ArrayVec;
use evenkeel_simd::Place;
use evenkeel_simd::map::{Operands, PLACES};
use evenkeel_simd::memory::LINE;
use smallvec::SmallVec;

/// How many bytes ahead a loop prefetches a large operand.
const PREFETCH: usize = 8192;

pub(super) struct Compiler<'a> {
    prepared: &'a Prepared,
    step: &'a Step,
    tiling: &'a Tiling,
    accumulators: &'a [Accumulators],
    extents: &'a Extents,
    /// The dimensions along which the tile has more than one point: as a set, and in the order of a
    /// dense value's, outermost first.
    wide: DimSet,
    layout: ArrayVec<usize, { limits::DIMS }>,
    /// Where each value is that has been computed. All but loads are dense.
    places: SmallVec<Option<Place>, 48>,
    /// Copies of values, each dense along some dimensions.
    copies: SmallVec<(usize, DimSet, Place), 8>,
    loops: Vec<Loop>,
    /// The instruction and variant of the last loop, if that is generated and stores its results.
    last_fused: Option<(usize, Variant)>,
    /// Until they are allocated, a scratch offset is an index here.
    registers: SmallVec<registers::Register, 24>,
}

fn access(access: usize) -> Place {
    Place {
        base: base::ACCESSES + access,
        offset: 0,
    }
}

impl<'a> Compiler<'a> {
    #[inline(always)]
    pub fn new(
        prepared: &'a Prepared,
        step: &'a Step,
        tiling: &'a Tiling,
        accumulators: &'a [Accumulators],
        extents: &'a Extents,
    ) -> Self {
        let wide = smaller(&POINT, extents, step.all());
        let inner = if tiling.order.by_rows {
            step.reduced
        } else {
            step.kept()
        };
        let loops = prepared.loops.len() + prepared.sinks.len() + 2 * prepared.reductions.len();
        Self {
            prepared,
            step,
            tiling,
            accumulators,
            extents,
            wide,
            layout: (step.each(wide & !inner).chain(step.each(wide & inner))).collect(),
            places: smallvec::from_elem(None, step.code.len()),
            copies: SmallVec::new(),
            loops: Vec::with_capacity(loops),
            last_fused: None,
            registers: SmallVec::new(),
        }
    }

    /// The program for each tile of a task: all but what follows an accumulated reduction.
    pub fn body(&mut self) -> TileProgram {
        let (reduced, accumulates) = (self.step.reduced, self.tiling.accumulates);
        self.sinks(|sink| !accumulates || sink.varies & reduced != 0);
        for each in self.accumulators {
            self.accumulate(each);
        }
        self.allocate_registers()
    }

    /// The program that turns a task's accumulators into results.
    pub fn tail(&mut self) -> TileProgram {
        let reduced = self.step.reduced;
        self.sinks(|sink| sink.varies & reduced == 0);
        self.allocate_registers()
    }

    fn sinks(&mut self, is_due: impl Fn(&Instruction) -> bool) {
        let (code, sinks) = (&self.step.code, &self.prepared.sinks);
        for sink in sinks
            .iter()
            .map(|&sink| &code[sink])
            .filter(|sink| is_due(sink))
        {
            match sink.action {
                Action::Store(to) => self.store(sink, to),
                _ => self.scatter(sink),
            }
        }
    }

    /// How many bytes ahead the next loop, of some cost, should prefetch an operand, or 0.
    fn prefetch(&self, place: Place, cost: u32) -> usize {
        let (step, tiling) = (self.step, self.tiling);
        let is_beyond = |cache: usize, &index: &usize| {
            let access = &step.accesses[index];
            tiling.points.saturating_mul(access.dtype.size()) >= cache
                && step.is_flat(access, step.all())
        };
        let index = place.base.checked_sub(base::ACCESSES);
        let Some(index) = index.filter(|at| tiling.order.by_rows && is_beyond(BEYOND_L2, at))
        else {
            return 0;
        };
        let loads = step.code.iter().filter_map(|each| match each.action {
            Action::Load(access) => Some(access).filter(|at| is_beyond(BEYOND_L2, at)),
            _ => None,
        });
        if !loads.clone().any(|load| load == index) {
            return 0;
        }
        let is_read = (self.loops.iter()).any(|each| each.operands.places[1..].contains(&place));
        let size = step.accesses[index].dtype.size();
        match (is_read, is_beyond(BEYOND_L3, &index)) {
            // This tile is in the cache by now, and a long loop has time to prefetch the next.
            (true, _) if cost > 8 => (self.len(step.all()) * size).next_multiple_of(PREFETCH / 2),
            (true, _) | (_, false) => 0,
            // A quick loop over several operands keeps memory as busy as it can be.
            _ if cost as usize <= 3 * size && tiling.streams && loads.count() > 1 => 0,
            _ => PREFETCH,
        }
    }

    fn push(&mut self, body: Body, used: &[Place], rows: usize, varies: DimSet) -> &mut Operands {
        let unused = Place {
            base: base::SCALARS,
            offset: 0,
        };
        self.last_fused = None;
        let pushed = self.loops.push_mut(Loop {
            body,
            operands: Operands {
                places: [unused; PLACES],
                pitches: [0; PLACES],
                rows,
                width: 0,
            },
            varies: varies | FIRST,
        });
        pushed.operands.places[..used.len()].copy_from_slice(used);
        &mut pushed.operands
    }

    /// A value, dense along `dims`, which include all that it varies along.
    fn dense(&mut self, value: usize, dims: DimSet) -> Place {
        let (from, strides, dims) = (
            self.value(value, None),
            self.strides(value),
            dims & self.wide,
        );
        if self.is_dense(&strides, dims) {
            return from;
        }
        if let Some(copy) = (self.copies.iter()).find(|copy| (copy.0, copy.1) == (value, dims)) {
            return copy.2;
        }
        let Instruction { dtype, varies, .. } = self.step.code[value];
        let place = self.register(self.len(dims) * dtype.size());
        let copier = self.copier(dims, &strides, &self.dense_strides(dims), dtype.size());
        self.push(Body::Copy(copier), &[place, from], 0, varies);
        self.copies.push((value, dims, place));
        place
    }

    /// Computes a value, unless that is done, in `destination` if there is one.
    fn value(&mut self, index: usize, destination: Option<Place>) -> Place {
        if let Some(place) = self.places[index] {
            return place;
        }
        let instruction = &self.step.code[index];
        let word = |base: usize, word: usize| Place {
            base,
            offset: word * size_of::<u64>(),
        };
        let place = match instruction.action {
            Action::Load(from) => access(from),
            Action::Param(param) => match self.step.params[param] {
                Param::Scalar(scalar) => word(base::SCALARS, scalar),
                Param::Constant(_) | Param::Size(_) => word(base::CONSTANTS, param),
            },
            Action::Apply(_) | Action::Bound(_) => self.map(index, destination),
            Action::Reduce(_) => self.reduction(index, destination),
            Action::Iota(positions) => self.iota(index, positions, destination),
            Action::Gather(from) => self.gather(index, from, destination),
            Action::HashInsert(table) => self.insert(index, table, destination),
            Action::Store(_) | Action::Put(_) | Action::ScatterAdd(_) => {
                unreachable!("a sink has no value")
            }
        };
        *self.places[index].insert(place)
    }

    /// Where a value goes: `destination`, or else a new register.
    fn place_of(&mut self, index: usize, destination: Option<Place>) -> Place {
        let Instruction { dtype, varies, .. } = self.step.code[index];
        destination.unwrap_or_else(|| self.register(self.len(varies) * dtype.size()))
    }

    fn store(&mut self, sink: &Instruction, to: usize) {
        let (step, value, size) = (self.step, sink.args[0], sink.dtype.size());
        let (strides, to, varies) = (&step.accesses[to].strides[..], access(to), sink.varies);
        let is_dense = self.is_dense(strides, varies);
        if self.tiling.streams && varies == step.all() {
            if is_dense
                && let Some(group) = self.prepared.group_of_store(step, sink)
                && self.map_streaming(value, group, to)
            {
                return;
            }
            let inner = if is_dense {
                varies
            } else {
                self.innermost(varies)
            };
            let bytes = self.len(inner) * size;
            if let Some(pitch) = self.pitch(strides, varies & !inner, inner)
                && bytes >= 8 * LINE
            {
                let (from, rows) = (self.dense(value, varies), self.len(varies & !inner));
                self.push(
                    Body::Stream(bytes, pitch * size as isize),
                    &[to, from],
                    rows,
                    varies,
                );
                return;
            }
        }
        let is_direct = is_dense && step.code[value].varies == varies;
        let from = self.value(value, is_direct.then_some(to));
        if from != to {
            let copier = self.copier(varies, &self.strides(value), strides, size);
            self.push(Body::Copy(copier), &[to, from], 0, varies);
        }
    }
}
