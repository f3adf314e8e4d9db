//! Emits a step's instructions for the elements of a thread's tile, whatever its thread mapping.

use super::layout::{KernelKey, Mode};
use super::parameters::ParameterLayout;
use super::splice::{FALSE, PtxValue, PtxValues, Section, Splicer, TRUE, ZERO};
use crate::plan::{Action, DimSet, Instruction, dims_in};
use evenkeel_ir::Function;

/// Where one element of a tile is.
#[derive(Clone)]
pub(super) struct Point {
    /// Its position along each dimension, and whether that is in bounds.
    pub dims: Vec<(PtxValue, PtxValue)>,
    /// Whether the element exists.
    pub predicate: PtxValue,
}

/// Elements that are adjacent along the last dimension, or in a flat array.
#[derive(Clone)]
pub(super) struct Pack {
    pub points: Vec<Point>,
    pub partial: Option<PartialPack>,
    pub staging: Option<Staging>,
}

impl Pack {
    pub fn new(points: Vec<Point>, partial: Option<PartialPack>) -> Self {
        Self {
            points,
            partial,
            staging: None,
        }
    }
}

/// How a pack of one element gets its part of a transposed operand, through shared memory.
#[derive(Clone)]
pub(super) struct Staging {
    /// The element that this thread loads for another thread, and the cell that it goes to.
    pub loaded: Point,
    pub written: Cell,
    /// The cell of the pack's own element.
    pub read: Cell,
}

/// An element of shared memory, as the sum of a thread's index and a constant.
#[derive(Clone, Copy)]
pub(super) struct Cell {
    pub index: PtxValue,
    pub offset: usize,
}

/// A pack that may run past the end of its row, or of the array.
#[derive(Clone, Copy)]
pub(super) struct PartialPack {
    /// The offset of its first element in a flat array.
    pub offset: PtxValue,
    /// How many elements can be read from there, which may include another row's.
    pub readable: PtxValue,
    /// The range of its elements that are this thread's own.
    pub own: [PtxValue; 2],
}

/// The values of an instruction at each point of each pack, in order.
pub(super) type TileValues = Vec<PtxValue>;

pub(super) struct Emitter<'a> {
    pub key: &'a KernelKey,
    pub layout: ParameterLayout,
    pub splicer: Splicer,
}

impl Emitter<'_> {
    /// The one result of a pure snippet.
    pub fn call(&mut self, name: impl AsRef<str>, arguments: &[PtxValue]) -> PtxValue {
        self.splicer.pure(name, arguments)[0]
    }

    /// The same, emitted now rather than at its first use.
    pub fn call_now(&mut self, name: impl AsRef<str>, arguments: &[PtxValue]) -> PtxValue {
        let value = self.call(name, arguments);
        self.splicer.force(value);
        value
    }

    /// A snippet of index arithmetic, at the kernel's width.
    pub fn index(&mut self, name: &str, arguments: &[PtxValue]) -> PtxValue {
        self.call(format!("{name}_{}", self.key.index_bits), arguments)
    }

    /// A word of the parameter block, as an index.
    pub fn word(&mut self, word: usize) -> PtxValue {
        self.splicer.parameter(word, self.key.index_bits == 64)
    }

    /// `value * scale + offset`.
    pub fn mad<A, B, C>(&mut self, value: A, scale: B, offset: C) -> PtxValue
    where
        PtxValue: From<A> + From<B> + From<C>,
    {
        match [value.into(), scale.into(), offset.into()] {
            [ZERO, _, offset] => offset,
            arguments => self.index("mad", &arguments),
        }
    }

    pub fn below(&mut self, value: PtxValue, limit: PtxValue) -> PtxValue {
        self.index("below", &[value, limit])
    }

    pub fn and(&mut self, a: PtxValue, b: PtxValue) -> PtxValue {
        match (a, b) {
            (TRUE, other) | (other, TRUE) => other,
            _ if a == b => a,
            _ => self.call("and_Bool", &[a, b]),
        }
    }

    /// The quotient and remainder by the `Divisor` at a word.
    pub fn divide(&mut self, value: PtxValue, word: usize) -> (PtxValue, PtxValue) {
        let [by, multiplier, shift] = [word, word + 1, word + 2].map(|word| self.word(word));
        let name = format!("divide_{}", self.key.index_bits);
        let results = self.splicer.pure(name, &[value, by, multiplier, shift]);
        (results[0], results[1])
    }

    /// Moves a point to a row-major position along some dimensions, which is in bounds if `valid`.
    pub fn place(&mut self, point: &mut Point, dims: DimSet, mut at: PtxValue, valid: PtxValue) {
        for dim in dims_in(dims).rev() {
            let (rest, along) = match dim == dims.trailing_zeros() as usize {
                true => (at, at),
                false => self.divide(at, self.layout.dim(dim)),
            };
            (point.dims[dim], at) = ((along, valid), rest);
        }
        point.predicate = self.and(point.predicate, valid);
    }

    /// Whether a point is in bounds along some dimensions.
    fn predicate(&mut self, point: &Point, dims: DimSet) -> PtxValue {
        if dims == self.key.all && dims != 0 {
            return point.predicate;
        }
        let mut each: Vec<PtxValue> = dims_in(dims).map(|dim| point.dims[dim].1).collect();
        each.dedup();
        each.into_iter().fold(TRUE, |all, one| self.and(all, one))
    }

    /// The address of an access at a point, for elements of `size` bytes.
    pub fn address(&mut self, access: usize, point: &Point, size: usize) -> PtxValue {
        let mut dims: Vec<usize> = dims_in(self.key.accesses[access].varies).collect();
        // Loop-invariant terms are summed first, so that they are hoisted.
        dims.sort_by_key(|&dim| self.splicer.section_of(point.dims[dim].0));
        let offset = dims.into_iter().fold(ZERO, |offset, dim| {
            let stride = self.word(self.layout.access(access) + 2 + dim);
            self.mad(point.dims[dim].0, stride, offset)
        });
        self.offset_address(access, offset, size)
    }

    /// The address of an access's first element.
    pub fn base(&mut self, access: usize) -> PtxValue {
        self.splicer.parameter(self.layout.access(access), true)
    }

    /// The address of the element `offset` past an access's first.
    pub fn offset_address(&mut self, access: usize, offset: PtxValue, size: usize) -> PtxValue {
        let base = self.base(access);
        self.index("address", &[base, offset, size.into()])
    }

    /// The address and the predicate of the elements of a pack from its `first`.
    fn pack_address(&mut self, access: usize, pack: &Pack, first: usize) -> [PtxValue; 2] {
        let (key, point) = (self.key.accesses[access], &pack.points[first]);
        match pack.partial {
            Some(partial) => [self.offset_address(access, partial.offset, key.size), TRUE],
            None => [
                self.address(access, point, key.size),
                self.predicate(point, key.varies),
            ],
        }
    }

    /// The address that an index from the data chooses, and its predicate.
    pub fn locate(&mut self, access: usize, point: &Point, index: [PtxValue; 2]) -> [PtxValue; 2] {
        let start = self.address(access, point, self.key.accesses[access].size);
        let stride = self.splicer.parameter(self.layout.access(access) + 1, true);
        let located = (self.splicer).pure("locate", &[start, index[0], stride, index[1]]);
        [located[0], located[1]]
    }

    /// Issues the load of `len` elements of a pack, and gives their words: zeros past the array's end.
    pub fn load_pack(&mut self, access: usize, pack: &Pack, first: usize, len: usize) -> PtxValues {
        let size = self.key.accesses[access].size;
        let [address, predicate] = self.pack_address(access, pack, first);
        let readable = pack.partial.map_or(len.into(), |partial| partial.readable);
        let mut words = self.load_words(size, len, [address, predicate, readable]);
        words.extend([address, readable]);
        self.splicer.pure(format!("load_tail_{size}x{len}"), &words)
    }

    fn load_words(&mut self, size: usize, len: usize, arguments: [PtxValue; 3]) -> PtxValues {
        let words = self.splicer.pure(format!("load_{size}x{len}"), &arguments);
        self.splicer.force(words[0]);
        words
    }

    /// Issues the loads of an access, and gives their values.
    fn load(&mut self, access: usize, packs: &[Pack]) -> TileValues {
        let (key, pack_len) = (self.key.accesses[access], self.key.tile.pack_len);
        let (size, last) = (key.size, self.key.rank.wrapping_sub(1));
        let load_one = |e: &mut Self, point: &Point| {
            let address = e.address(access, point, size);
            let predicate = e.predicate(point, key.varies);
            e.call_now(format!("load_{size}"), &[address, predicate])
        };
        let mut values = TileValues::new();
        for pack @ Pack { points, .. } in packs {
            match (key.mode, &pack.staging) {
                (Mode::Pack(len), _) if points.len() == pack_len => {
                    for first in (0..pack_len).step_by(len) {
                        let words = self.load_pack(access, pack, first, len);
                        values.extend(self.splicer.pure(format!("unpack_{size}x{len}"), &words));
                    }
                }
                (Mode::Ends, _) => {
                    let [head, tail] = [0, pack_len - 1].map(|at| load_one(self, &points[at]));
                    let select = format!("select_{}", head.bits());
                    for point in points {
                        let wrapped = self.below(point.dims[last].0, points[0].dims[last].0);
                        values.push(self.call(&select, &[wrapped, tail, head]));
                    }
                }
                (Mode::Transposed, Some(staging)) => values.push(load_one(self, &staging.loaded)),
                _ => values.extend(points.iter().map(|point| load_one(self, point))),
            }
        }
        values
    }

    /// Issues the loads of a gather: a pack at a time, where a pack is part of one gathered row.
    fn gather(&mut self, gather: &Instruction, packs: &[Pack], indices: &[PtxValue]) -> TileValues {
        let (Action::Gather(access), tile) = (gather.action, self.key.tile) else {
            unreachable!("that is no gather")
        };
        let (key, index) = (self.key.accesses[access], &self.key.code[gather.args[0]]);
        let is_packed = !tile.partial && packs[0].points.len() == tile.pack_len;
        let len = match key.mode {
            Mode::Pack(len) if is_packed && index.varies >> (self.key.rank - 1) == 0 => len,
            _ => 1,
        };
        let (size, mut values) = (key.size, TileValues::new());
        let points = packs.iter().flat_map(|pack| &pack.points);
        for (point, &index) in points.zip(indices).step_by(len) {
            let predicate = self.predicate(point, gather.varies);
            let [address, predicate] = self.locate(access, point, [index, predicate]);
            if len == 1 {
                values.push(self.call_now(format!("load_{size}"), &[address, predicate]));
            } else {
                let words = self.load_words(size, len, [address, predicate, len.into()]);
                values.extend(self.splicer.pure(format!("unpack_{size}x{len}"), &words));
            }
        }
        values
    }

    /// Exchanges the values that this thread loaded for other threads for its own.
    fn transpose(&mut self, section: Section, packs: &[Pack], loaded: &[PtxValue]) -> TileValues {
        let (bits, stagings) = (loaded[0].bits(), packs.iter().flat_map(|p| &p.staging));
        let [stage, unstage] = ["stage", "unstage"].map(|name| format!("{name}_{bits}"));
        let address = |e: &mut Self, cell: Cell| {
            let index = e.index("low", &[cell.index]);
            [e.call(format!("cell_{bits}"), &[index]), cell.offset.into()]
        };
        for (staging, &value) in stagings.clone().zip(loaded) {
            let [cell, offset] = address(self, staging.written);
            self.splicer.run(section, &stage, &[cell, offset, value]);
        }
        self.splicer.run(section, "barrier", &[]);
        let read = |staging: &Staging| {
            let cell = address(self, staging.read);
            self.splicer.run(section, &unstage, &cell)[0]
        };
        let values = stagings.map(read).collect();
        self.splicer.run(section, "barrier", &[]);
        values
    }

    /// Emits the instructions that `roots` need, except those whose `values` are given. All the
    /// loads come first, because ptxas does not hoist one above a branch.
    ///
    /// `reduce` gives the values of a reduction from those of its argument.
    pub fn compute(
        &mut self,
        section: Section,
        packs: &[Pack],
        roots: impl IntoIterator<Item = usize>,
        values: &mut [Option<TileValues>],
        mut reduce: impl FnMut(&mut Self, usize, &TileValues) -> TileValues,
    ) {
        let code = &self.key.code;
        let mut needed = vec![false; code.len()];
        roots.into_iter().for_each(|root| needed[root] = true);
        for index in (0..code.len()).rev() {
            needed[index] &= values[index].is_none();
            if needed[index] {
                code[index].args.iter().for_each(|&arg| needed[arg] = true);
            }
        }
        let needed = || code.iter().enumerate().filter(|(index, _)| needed[*index]);
        for (index, instruction) in needed() {
            if let Action::Load(access) = instruction.action {
                values[index] = Some(self.load(access, packs));
            }
        }
        for (index, instruction) in needed() {
            let args = arguments(instruction, values);
            values[index] = Some(match instruction.action {
                Action::Load(access) if self.key.accesses[access].mode == Mode::Transposed => {
                    let loaded = values[index].take().unwrap_or_default();
                    self.transpose(section, packs, &loaded)
                }
                Action::Load(_) => continue,
                Action::Gather(_) => self.gather(instruction, packs, args[0]),
                Action::Reduce(_) => reduce(self, index, args[0]),
                _ => (packs.iter().flat_map(|pack| &pack.points).enumerate())
                    .map(|(at, point)| {
                        let args: PtxValues = args.iter().map(|values| values[at]).collect();
                        self.element(instruction, point, &args)
                    })
                    .collect(),
            });
        }
    }

    fn element(&mut self, instruction: &Instruction, point: &Point, args: &[PtxValue]) -> PtxValue {
        let (dtype, predicate) = (instruction.dtype, self.predicate(point, instruction.varies));
        match instruction.action {
            Action::Param(at) => {
                (self.splicer).parameter(self.layout.params + at, dtype.size() == 8)
            }
            Action::Iota(access) => self.address(access, point, 1),
            Action::Apply(function) => {
                let name = match function {
                    Function::Listed(op, dtype) => format!("{}_{dtype:?}", op.name()),
                    Function::Select(_) => format!("select_{}", dtype.size().max(4) * 8),
                    Function::Cast(from, to) => format!("cast_{from:?}_{to:?}"),
                    Function::Uniform(_) => format!("uniform_{dtype:?}"),
                    Function::Normal(_) => format!("normal_{dtype:?}"),
                };
                self.call(name, args)
            }
            Action::Bound(None) => self.call("bound", args),
            Action::Bound(Some(flag)) => {
                let flag = self.base(flag);
                self.call_now("check", &[args[0], args[1], flag, predicate])
            }
            Action::HashInsert(table) => {
                let table = self.base(table);
                self.call("hash_insert", &[table, args[0], args[1], predicate])
            }
            Action::Load(_) | Action::Gather(_) | Action::Reduce(_) => {
                unreachable!("that is emitted a tile at a time")
            }
            Action::Store(_) | Action::Put(_) | Action::ScatterAdd(_) => {
                unreachable!("a sink has no value")
            }
        }
    }

    /// Emits a sink whose arguments are in `values`. Only threads for which `writes` holds write.
    pub fn sink(
        &mut self,
        section: Section,
        sink: &Instruction,
        packs: &[Pack],
        values: &[Option<TileValues>],
        writes: PtxValue,
    ) {
        let args = arguments(sink, values);
        let (size, len) = (sink.dtype.size(), self.key.tile.pack_len);
        if let Action::Store(access) = sink.action
            && self.key.accesses[access].mode == Mode::Pack(len)
            && packs[0].points.len() == len
        {
            for (pack, values) in packs.iter().zip(args[0].chunks(len)) {
                let own = pack.partial.map_or([ZERO, len.into()], |part| part.own);
                let arguments = [values, &self.pack_address(access, pack, 0), &own].concat();
                (self.splicer).run(section, format!("store_{size}x{len}"), &arguments);
            }
            return;
        }
        let (store, scatter) = (format!("store_{size}"), format!("scatter_{:?}", sink.dtype));
        // A scatter sums each run of equal addresses. This is the run's address and its sum so far.
        let mut run = None;
        for (at, point) in packs.iter().flat_map(|pack| &pack.points).enumerate() {
            let predicate = self.and(point.predicate, writes);
            let [address, predicate] = match sink.action {
                Action::Put(access) | Action::ScatterAdd(access) => {
                    self.locate(access, point, [args[0][at], predicate])
                }
                Action::Store(access) => [self.address(access, point, size), predicate],
                _ => unreachable!("that is no sink"),
            };
            let update = [address, predicate, args[args.len() - 1][at]];
            if let Action::ScatterAdd(_) = sink.action {
                let arguments = [run.as_deref().unwrap_or(&[ZERO; 2][..]), &update].concat();
                run = Some(self.splicer.run(section, &scatter, &arguments));
            } else {
                self.splicer.run(section, &store, &update);
            }
        }
        if let Some(run) = run {
            (self.splicer).run(section, scatter, &[run[0], run[1], ZERO, FALSE, ZERO]);
        }
    }
}

/// The values of an instruction's arguments, which are computed.
fn arguments<'a>(user: &Instruction, values: &'a [Option<TileValues>]) -> Vec<&'a TileValues> {
    user.args.iter().flat_map(|&arg| &values[arg]).collect()
}
