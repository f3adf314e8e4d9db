//! Turns a step into the [`Program`] for one shape of tile.
//!
//! A value is computed only along the dimensions that it varies along, and is copied out to more
//! only when a loop needs that. Values that are dense in memory are read and written in place.

mod pairs;
mod registers;
mod strides;

use super::program::{FIRST, Kind, Loop, Place, Program, base};
use super::tiling::Tiling;
use crate::plan::{Action, DimSet, Instruction, Param, Step};
use evenkeel_kernels::simd::copy::Copier;
use evenkeel_kernels::simd::memory::LINE;
use evenkeel_kernels::simd::{fold, indexed};
use foldhash::HashMap;
use smallvec::SmallVec;

type Strides = SmallVec<[isize; 6]>;

/// A reduction that a task accumulates over several tiles.
pub(super) struct Accumulator {
    pub instruction: usize,
    pub loops: fold::Loops,
    /// Where its states are among the task's, in bytes.
    pub offset: usize,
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
            let states = Place {
                base: base::STATES,
                offset: accumulator.offset,
            };
            compiler.fold(
                &self.step.code[accumulator.instruction],
                accumulator.loops,
                states,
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

    fn push(&mut self, kind: Kind, used: &[Place], len: usize, varies: DimSet) {
        let mut places = [Place {
            base: base::SCALARS,
            offset: 0,
        }; 5];
        places[..used.len()].copy_from_slice(used);
        self.loops.push(Loop {
            kind,
            places,
            len,
            varies: varies | FIRST,
        });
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
                    Param::Constant(_) => (base::CONSTANTS, param),
                };
                Operand {
                    place: Place {
                        base,
                        offset: word * size_of::<u64>(),
                    },
                    strides,
                }
            }
            _ => {
                let (kind, mut places, count) = self.loop_of(index, len);
                let place =
                    destination.unwrap_or_else(|| self.register(len * instruction.dtype.size()));
                places.insert(0, place);
                self.push(kind, &places, count, varies);
                if let Action::Bound(Some(flag)) = instruction.action {
                    self.push(Kind::Flag, &[self.access(flag).place, place], len, varies);
                }
                Operand { place, strides }
            }
        };
        self.values[index].insert(operand).clone()
    }

    /// The loop that computes `len` elements of an instruction, the places it reads, and its length.
    fn loop_of(&mut self, index: usize, len: usize) -> (Kind, Vec<Place>, usize) {
        let step = self.context.step;
        let instruction @ Instruction { args, varies, .. } = &step.code[index];
        match instruction.action {
            Action::Apply(_) | Action::Bound(_) => self.map(index),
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
            Action::Reduce(reducer) => {
                if let Some(accumulator) = self
                    .context
                    .accumulators
                    .iter()
                    .find(|each| each.instruction == index)
                {
                    let states = Place {
                        base: base::STATES,
                        offset: accumulator.offset,
                    };
                    return (Kind::Finish(accumulator.loops), vec![states], len);
                }
                self.value(args[0], None);
                let loops = fold::of(reducer, step.code[args[0]].dtype);
                let states = self.register(len * loops.state_size);
                self.push(Kind::Reset(loops), &[states], len, step.all());
                self.fold(instruction, loops, states);
                (Kind::Finish(loops), vec![states], len)
            }
            Action::Param(_)
            | Action::Load(_)
            | Action::Store(_)
            | Action::Put(_)
            | Action::ScatterAdd(_) => {
                unreachable!("no loop computes this")
            }
        }
    }

    /// The loop of an element-wise instruction. Where rows are long, it runs once for each and
    /// reads strided and broadcast operands in place. Otherwise those are copied.
    fn map(&mut self, index: usize) -> (Kind, Vec<Place>, usize) {
        const LONG_ROW: usize = 160;
        let code = &self.context.step.code;
        let (loops, args) = pairs::loops(code, index, |arg| self.values[arg].is_some());
        let (varies, wide) = (code[index].varies, self.wide);
        let last = self.each(varies).next_back().map_or(0, |dim| 1 << dim);
        let operands: Vec<Operand> = args.iter().map(|&arg| self.value(arg, None)).collect();
        let choose = |along: DimSet| {
            let single = args.iter().rev().fold(0, |set, &arg| {
                set << 1 | u8::from(code[arg].varies & along & wide == 0)
            });
            let &(splats, run) = loops
                .iter()
                .rfind(|each| each.0 & !single == 0)
                .expect("a loop takes any operands");
            (run, move |position: usize| {
                if splats >> position & 1 == 1 {
                    0
                } else {
                    along
                }
            })
        };
        let (run, reads) = choose(varies);
        // A copy that the next tile can use again costs nothing.
        let tiling = self.context.tiling;
        let next = tiling
            .order
            .iter()
            .rfind(|&&dim| tiling.tile[dim] < tiling.task[dim]);
        let is_free = |(at, operand): (usize, &Operand)| {
            self.is_dense(&operand.strides, reads(at))
                || next.is_some_and(|dim| code[args[at]].varies >> dim & 1 == 0)
        };
        if !operands.iter().enumerate().all(is_free) && self.len(last) >= LONG_ROW {
            let (run, reads) = choose(last);
            let pitch = |(at, operand): (usize, &Operand)| {
                let (_, _, pitch) = self.matrix(&operand.strides, varies & !last, reads(at))?;
                Some(pitch * code[args[at]].dtype.size() as isize)
            };
            if let Some(mut pitches) = operands
                .iter()
                .enumerate()
                .map(pitch)
                .collect::<Option<Vec<_>>>()
            {
                pitches.insert(0, (self.len(last) * code[index].dtype.size()) as isize);
                pitches.resize(5, 0);
                let kind = Kind::MapRows {
                    run,
                    width: self.len(last),
                    pitches: pitches.into(),
                };
                return (
                    kind,
                    operands.iter().map(|operand| operand.place).collect(),
                    self.len(varies & !last),
                );
            }
        }
        let places = args
            .iter()
            .enumerate()
            .map(|(at, &arg)| self.dense(arg, reads(at)))
            .collect();
        (Kind::Map(run), places, self.len(varies))
    }

    /// Merges the tile's items into `states`.
    fn fold(&mut self, instruction: &Instruction, loops: fold::Loops, states: Place) {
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
        self.push(
            Kind::Fold {
                run,
                width,
                pitch,
                state_size: loops.state_size,
            },
            &[states, place],
            rows,
            step.all(),
        );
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
        let (access, run) = match sink.action {
            Action::Store(access) => return self.store(sink, self.access(access)),
            Action::Put(access) => (access, indexed::put(sink.dtype.size())),
            Action::ScatterAdd(access) => (access, indexed::scatter_add(sink.dtype)),
            _ => unreachable!("that is no sink"),
        };
        let (kind, mut places, count) = self.indexed(sink, access, run);
        places.insert(0, self.dense(sink.args[1], sink.varies));
        self.push(kind, &places, count, sink.varies);
    }

    fn store(&mut self, sink: &Instruction, to: Operand) {
        let (step, value, size) = (self.context.step, sink.args[0], sink.dtype.size());
        let dense = self.is_dense(&to.strides, sink.varies);
        if self.context.streams && sink.varies == step.all() {
            let inner = if dense {
                sink.varies
            } else {
                self.each(sink.varies).next_back().map_or(0, |dim| 1 << dim)
            };
            let matrix = self.matrix(&to.strides, sink.varies & !inner, inner);
            if let Some((rows, width, pitch)) = matrix.filter(|matrix| matrix.1 * size >= 8 * LINE)
            {
                let from = self.dense(value, sink.varies);
                return self.push(
                    Kind::Stream(width * size, pitch * size as isize),
                    &[to.place, from],
                    rows,
                    sink.varies,
                );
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
