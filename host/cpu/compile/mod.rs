//! Turns a step into the [`Program`] for one shape of tile.
//!
//! A value is computed only along the dimensions that it varies along, and is copied out to more
//! only when a loop needs that. Values that are dense in memory are read and written in place.

mod fused;
mod maps;
mod registers;
mod squares;
mod strides;
mod sums;

pub(super) use fused::{fits_one_loop, is_absorbed, stores_directly};
pub(super) use squares::walks_squares;

use super::jit::Recipe;
use super::program::{FIRST, Folding, Kind, Loop, Program, base};
use super::tiling::Tiling;
use crate::plan::{Action, DimSet, Instruction, Param, Step};
use evenkeel_ir::Fold;
use evenkeel_ir::Function;
use evenkeel_simd::copy::Copier;
use evenkeel_simd::map::{Operands, PLACES};
use evenkeel_simd::memory::LINE;
use evenkeel_simd::{Place, fold, indexed};
use foldhash::HashMap;
use smallvec::SmallVec;

/// How many bytes ahead a loop asks for a large operand.
const AHEAD: usize = 8192;

type Strides = SmallVec<isize, 6>;

/// A reduction that a task accumulates over several tiles.
pub(super) struct Accumulator {
    pub instruction: usize,
    pub loops: fold::Loops,
    /// Where its states are among the task's, in bytes.
    pub offset: usize,
}

impl Accumulator {
    fn states(&self) -> Place {
        Place {
            base: base::STATES,
            offset: self.offset,
        }
    }
}

/// What every program of a step has in common.
pub(super) struct Context<'a> {
    pub step: &'a Step,
    pub tiling: &'a Tiling,
    pub accumulators: &'a [Accumulator],
    /// Whether stores that cover the whole step bypass the cache.
    pub streams: bool,
}

/// A value within a tile.
#[derive(Clone)]
struct Operand {
    place: Place,
    strides: Strides,
}

struct Compiler<'a> {
    context: &'a Context<'a>,
    extents: &'a [usize],
    /// The dimensions along which the tile has more than one point.
    wide: DimSet,
    values: Vec<Option<Operand>>,
    /// Copies of values, each dense along some dimensions.
    copies: HashMap<(usize, DimSet), Place>,
    loops: Vec<Loop>,
    /// That of the last loop, if it is compiled and stores its results as usual.
    recipe: Option<Recipe>,
    /// The bytes of each register. Until they are allocated, a scratch offset is an index here.
    registers: Vec<usize>,
}

impl Context<'_> {
    /// The program for each tile of a task: all but what follows an accumulated reduction.
    pub fn body(&self, extents: &[usize]) -> Program {
        let mut compiler = self.compiler(extents);
        let per_item = |sink: &Instruction| {
            self.accumulators.is_empty() || sink.varies & self.step.reduced != 0
        };
        self.step
            .code
            .iter()
            .filter(|i| i.is_sink() && per_item(i))
            .for_each(|sink| compiler.sink(sink));
        for accumulator in self.accumulators {
            compiler.fold(
                &self.step.code[accumulator.instruction],
                accumulator.loops,
                accumulator.states(),
                false,
            );
        }
        compiler.finish()
    }

    /// The program that turns a task's accumulated states into results.
    pub fn tail(&self, extents: &[usize]) -> Program {
        let mut compiler = self.compiler(extents);
        let sinks = self
            .step
            .code
            .iter()
            .filter(|i| i.is_sink() && i.varies & self.step.reduced == 0);
        sinks.for_each(|sink| compiler.sink(sink));
        compiler.finish()
    }

    fn compiler<'a>(&'a self, extents: &'a [usize]) -> Compiler<'a> {
        let wide = extents
            .iter()
            .rev()
            .fold(0, |set, &extent| set << 1 | DimSet::from(extent > 1));
        let values = vec![None; self.step.code.len()];
        Compiler {
            context: self,
            extents,
            wide,
            values,
            copies: HashMap::default(),
            loops: Vec::new(),
            recipe: None,
            registers: Vec::new(),
        }
    }
}

impl Compiler<'_> {
    fn access(&self, access: usize) -> Operand {
        let strides = self.context.step.accesses[access].strides.clone();
        Operand {
            place: Place {
                base: base::ACCESSES + access,
                offset: 0,
            },
            strides,
        }
    }

    /// How many bytes ahead the next loop, of some cost, should ask for an operand, or 0.
    fn ahead(&self, place: Place, cost: u32) -> usize {
        let Context {
            step,
            tiling,
            streams,
            ..
        } = self.context;
        let is_read = self
            .loops
            .iter()
            .any(|each| each.operands.places[1..].contains(&place));
        let is_here = |(access, _): &&(usize, bool)| place.base == base::ACCESSES + access;
        let Some(&(access, in_memory)) = tiling.fetched.iter().find(is_here) else {
            return 0;
        };
        let size = step.accesses[access].dtype.size();
        match (is_read, in_memory) {
            // This tile is in the cache by now, and a long loop has time to ask for the next.
            (true, _) if cost > 8 => (self.len(step.all()) * size).next_multiple_of(AHEAD / 2),
            (true, _) | (_, false) => 0,
            // A quick fold of one row reads its two halves at once.
            _ if cost <= 3 && step.kept() == 0 => AHEAD / 4,
            // A quick loop over several operands keeps memory as busy as it can be.
            _ if cost as usize <= 3 * size && *streams && tiling.fetched.len() > 1 => 0,
            _ => AHEAD,
        }
    }

    fn push(&mut self, kind: Kind, used: &[Place], rows: usize, varies: DimSet) -> &mut Operands {
        let mut places = [Place {
            base: base::SCALARS,
            offset: 0,
        }; PLACES];
        places[..used.len()].copy_from_slice(used);
        let (pitches, width) = ([0; PLACES], 0);
        self.recipe = None;
        let pushed = self.loops.push_mut(Loop {
            kind,
            operands: Operands {
                places,
                pitches,
                rows,
                width,
            },
            varies: varies | FIRST,
        });
        &mut pushed.operands
    }

    /// A value, dense along `dims`, which include all that it varies along.
    fn dense(&mut self, value: usize, dims: DimSet) -> Place {
        let from = self.value(value, None);
        let dims = dims & self.wide;
        if self.is_dense(&from.strides, dims) {
            return from.place;
        }
        if let Some(&place) = self.copies.get(&(value, dims)) {
            return place;
        }
        let Instruction { dtype, varies, .. } = self.context.step.code[value];
        let axes = self.axes(dims, &from.strides, &self.dense_strides(dims));
        let place = self.register(self.len(dims) * dtype.size());
        self.push(
            Kind::Copy(Copier::new(axes, dtype.size())),
            &[place, from.place],
            0,
            varies,
        );
        self.copies.insert((value, dims), place);
        place
    }

    /// Computes a value, unless that is done, in `destination` if there is one.
    fn value(&mut self, index: usize, destination: Option<Place>) -> Operand {
        if let Some(operand) = &self.values[index] {
            return operand.clone();
        }
        let step = self.context.step;
        let instruction = &step.code[index];
        let (varies, len) = (instruction.varies, self.len(instruction.varies));
        let strides = self.dense_strides(varies);
        let operand = match instruction.action {
            Action::Load(access) => self.access(access),
            Action::Param(param) => {
                let (base, word) = match step.params[param] {
                    Param::Scalar(scalar) => (base::SCALARS, scalar),
                    Param::Constant(_) | Param::Size(_) => (base::CONSTANTS, param),
                };
                Operand {
                    place: Place {
                        base,
                        offset: word * size_of::<u64>(),
                    },
                    strides,
                }
            }
            Action::Apply(_) | Action::Bound(_) => {
                let place = self.map(index, destination);
                if let Action::Bound(Some(flag)) = instruction.action {
                    self.push(Kind::Flag, &[self.access(flag).place, place], len, varies);
                }
                Operand { place, strides }
            }
            Action::Reduce(reducer) => {
                let place = self.reduction(index, reducer, destination);
                Operand { place, strides }
            }
            _ => {
                let (kind, mut places, count) = self.loop_of(index, len);
                let place = self.place_of(index, destination);
                places.insert(0, place);
                self.push(kind, &places, count, varies);
                Operand { place, strides }
            }
        };
        self.values[index].insert(operand).clone()
    }

    /// Where a value goes: `destination`, or else a new register.
    fn place_of(&mut self, index: usize, destination: Option<Place>) -> Place {
        let Instruction { dtype, varies, .. } = self.context.step.code[index];
        destination.unwrap_or_else(|| self.register(self.len(varies) * dtype.size()))
    }

    /// The results of a reduction: from the task's states, or else from this tile's items alone.
    fn reduction(&mut self, index: usize, reducer: Fold, destination: Option<Place>) -> Place {
        let Context {
            step, accumulators, ..
        } = *self.context;
        let instruction = &step.code[index];
        let loops = fold::of(reducer, step.code[instruction.args[0]].dtype);
        let len = self.len(instruction.varies);
        let states = match accumulators.iter().find(|each| each.instruction == index) {
            Some(accumulator) => accumulator.states(),
            None => {
                let states = destination.filter(|_| loops.finish.is_none());
                let states = states.unwrap_or_else(|| self.register(len * loops.state_size));
                self.fold(instruction, loops, states, true);
                states
            }
        };
        let Some(finish) = loops.finish else {
            return states;
        };
        let place = self.place_of(index, destination);
        self.push(
            Kind::Finish(finish),
            &[place, states],
            len,
            instruction.varies,
        );
        place
    }

    /// The loop that computes `len` elements of an instruction, the places it reads, and its length.
    fn loop_of(&mut self, index: usize, len: usize) -> (Kind, Vec<Place>, usize) {
        let step = self.context.step;
        let instruction @ Instruction { args, varies, .. } = &step.code[index];
        match instruction.action {
            Action::Iota(access) => {
                let Operand { place, strides } = self.access(access);
                (
                    Kind::Iota(self.offsets(&strides, *varies)),
                    vec![place],
                    len,
                )
            }
            Action::Claim(table) => (
                Kind::Claim,
                vec![
                    self.dense(args[0], *varies),
                    self.access(table).place,
                    self.dense(args[1], 0),
                ],
                len,
            ),
            Action::Gather(access) => self.indexed(
                instruction,
                access,
                indexed::gather(instruction.dtype.size()),
            ),
            _ => unreachable!("no such loop computes this"),
        }
    }

    /// Merges the tile's items into `states`, which stand for nothing yet if `fresh`.
    fn fold(&mut self, instruction: &Instruction, loops: fold::Loops, states: Place, fresh: bool) {
        let (step, items) = (self.context.step, instruction.args[0]);
        let (run, outer, inner) = match self.context.tiling.by_rows {
            true => (loops.rows, step.kept(), step.reduced),
            false => (loops.columns, step.reduced, step.kept()),
        };
        let from = self.value(items, None);
        let (place, (rows, width, pitch)) = match self.matrix(&from.strides, outer, inner) {
            Some(matrix) => (from.place, matrix),
            None => (
                self.dense(items, step.all()),
                (self.len(outer), self.len(inner), self.len(inner) as isize),
            ),
        };
        let fold = Folding {
            run,
            width,
            pitch,
            state_size: loops.state_size,
            fresh,
            ahead: self.ahead(place, instruction.cost()),
        };
        if !self.sum_in_last_loop(instruction, fold, [states, place], rows) {
            self.push(Kind::Fold(fold), &[states, place], rows, step.all());
        }
    }

    /// A loop over the runs that share an index and are contiguous in the array.
    fn indexed(
        &mut self,
        instruction: &Instruction,
        access: usize,
        run: indexed::Loop,
    ) -> (Kind, Vec<Place>, usize) {
        let (step, index, array) = (self.context.step, instruction.args[0], self.access(access));
        let mut within = 0;
        for dim in self.each(instruction.varies).rev() {
            if step.code[index].varies >> dim & 1 == 1
                || array.strides[dim] != self.len(within) as isize
            {
                break;
            }
            within |= 1 << dim;
        }
        let across = instruction.varies & !within;
        let starts = Some(self.offsets(&array.strides, across))
            .filter(|starts| starts.iter().any(|&start| start != 0));
        let (jump, starts) = (step.accesses[access].jump, starts.unwrap_or_default());
        let Instruction { action, args, .. } = &step.code[index];
        // The loop checks each index anyway, so it stands in for one that would.
        let (index, size, flag) = match *action {
            Action::Bound(flag) => (
                args[0],
                Some(self.dense(args[1], 0)),
                flag.map(|flag| self.access(flag).place),
            ),
            _ => (index, None, None),
        };
        let kind = Kind::Indexed {
            run,
            jump,
            run_len: self.len(within),
            starts,
            checks: usize::from(size.is_some()) + usize::from(flag.is_some()),
        };
        (
            kind,
            [self.dense(index, across), array.place]
                .into_iter()
                .chain(size)
                .chain(flag)
                .collect(),
            self.len(across),
        )
    }

    fn sink(&mut self, sink: &Instruction) {
        let code = &self.context.step.code;
        let (access, (run, values)) = match sink.action {
            Action::Store(access) => return self.store(sink, self.access(access)),
            Action::Put(access) => (access, (indexed::put(sink.dtype.size()), sink.args[1])),
            Action::ScatterAdd(access) => (access, scatter(code, sink)),
            _ => unreachable!("that is no sink"),
        };
        let (kind, mut places, count) = self.indexed(sink, access, run);
        places.insert(0, self.dense(values, sink.varies));
        self.push(kind, &places, count, sink.varies);
    }

    fn store(&mut self, sink: &Instruction, to: Operand) {
        let (step, value, size) = (self.context.step, sink.args[0], sink.dtype.size());
        let dense = self.is_dense(&to.strides, sink.varies);
        if self.context.streams && sink.varies == step.all() {
            if dense
                && fused::users(step, value).count() == 1
                && step.code[value].varies == sink.varies
                && self.map_streaming(value, to.place)
            {
                return;
            }
            let inner = if dense {
                sink.varies
            } else {
                self.each(sink.varies).next_back().map_or(0, |dim| 1 << dim)
            };
            let matrix = self.matrix(&to.strides, sink.varies & !inner, inner);
            if let Some((rows, width, pitch)) = matrix.filter(|matrix| matrix.1 * size >= 8 * LINE)
            {
                let from = self.dense(value, sink.varies);
                self.push(
                    Kind::Stream(width * size, pitch * size as isize),
                    &[to.place, from],
                    rows,
                    sink.varies,
                );
                return;
            }
        }
        let from = self.value(
            value,
            (dense && step.code[value].varies == sink.varies).then_some(to.place),
        );
        if from.place != to.place {
            let copier = Copier::new(self.axes(sink.varies, &from.strides, &to.strides), size);
            self.push(Kind::Copy(copier), &[to.place, from.place], 0, sink.varies);
        }
    }
}

/// The loop of a scatter, and the instruction that it reads: one that it widens itself, if it can.
fn scatter(code: &[Instruction], sink: &Instruction) -> (indexed::Loop, usize) {
    let wide = sink.args[1];
    let narrow =
        matches!(code[wide].action, Action::Apply(Function::Cast(..))).then(|| code[wide].args[0]);
    let with_loop = |values: usize| {
        Some((
            indexed::scatter_add(code[values].dtype, sink.dtype)?,
            values,
        ))
    };
    (narrow.into_iter().chain([wide]))
        .find_map(with_loop)
        .expect("a scatter adds `f64` or `i64`")
}
