//! Wires up a step's instructions for the elements of a thread's tile, wherever those are.

use super::layout::{Mode, Recipe};
use super::parameters::Words;
use super::splice::{Section, Splicer, Value, Values};
use crate::plan::{Action, DimSet, Instruction, dims_in};
use evenkeel_ir::Function;

/// Where one element of a tile is.
#[derive(Clone)]
pub(super) struct Point {
    /// Its position along each dimension, and whether that is inside the step.
    pub dims: Vec<(Value, Value)>,
    /// Whether the element exists.
    pub live: Value,
}

/// Elements that are adjacent along the last dimension, or in a flat array.
#[derive(Clone)]
pub(super) struct Pack {
    pub points: Vec<Point>,
    pub ragged: Option<Ragged>,
    pub mirror: Option<Mirror>,
}

/// How a pack of one element gets its part of a transposed operand, through shared memory.
#[derive(Clone)]
pub(super) struct Mirror {
    /// The element that this thread reads, for some other thread, and its cell.
    pub point: Point,
    pub from: Cell,
    /// The cell of the pack's own element.
    pub to: Cell,
}

/// An element of shared memory, as the sum of a thread's index and a constant.
#[derive(Clone, Copy)]
pub(super) struct Cell {
    pub index: Value,
    pub offset: usize,
}

/// A pack that may be partial.
#[derive(Clone, Copy)]
pub(super) struct Ragged {
    /// The offset of its first lane in a flat array.
    pub offset: Value,
    /// The lanes that can be read, which may include another row's.
    pub room: Value,
    /// The lanes that are its own.
    pub start: Value,
    pub end: Value,
}

/// The value of an instruction at each point of each pack, in order.
pub(super) type Column = Vec<Value>;

pub(super) struct Wiring<'a> {
    pub recipe: &'a Recipe,
    pub words: Words,
    pub splicer: Splicer,
}

impl Wiring<'_> {
    pub fn one(&mut self, name: &str, arguments: &[Value]) -> Value {
        self.splicer.pure(name, arguments)[0]
    }

    /// A snippet of index arithmetic, at the kernel's width.
    pub fn index(&mut self, name: &str, arguments: &[Value]) -> Values {
        self.splicer
            .pure(&format!("{name}_{}", self.recipe.bits), arguments)
    }

    /// A parameter, as an index.
    pub fn word(&mut self, word: usize) -> Value {
        self.splicer.parameter(word, self.recipe.bits == 64)
    }

    /// `value * scale + offset`.
    pub fn scale(
        &mut self,
        value: impl Into<Value>,
        scale: impl Into<Value>,
        offset: impl Into<Value>,
    ) -> Value {
        match (value.into(), scale.into(), offset.into()) {
            (Value::Literal(0), _, offset) => offset,
            (value, scale, offset) => self.index("scale", &[value, scale, offset])[0],
        }
    }

    pub fn below(&mut self, value: Value, limit: Value) -> Value {
        self.index("below", &[value, limit])[0]
    }

    pub fn and(&mut self, a: Value, b: Value) -> Value {
        match (a, b) {
            (Value::TRUE, other) | (other, Value::TRUE) => other,
            _ if a == b => a,
            _ => self.one("and_Bool", &[a, b]),
        }
    }

    /// The quotient and remainder by the `Divisor` at a word.
    pub fn divide(&mut self, value: Value, word: usize) -> (Value, Value) {
        let divisor = [word, word + 1, word + 2].map(|word| self.word(word));
        let results = self.index("divide", &[value, divisor[0], divisor[1], divisor[2]]);
        (results[0], results[1])
    }

    /// Places a point at a row-major position along some dimensions.
    pub fn place(&mut self, point: &mut Point, dims: DimSet, mut position: Value, live: Value) {
        for dim in dims_in(dims).rev() {
            let outermost = dim == dims.trailing_zeros() as usize;
            let (rest, along) = if outermost {
                (position, position)
            } else {
                self.divide(position, self.words.dim(dim))
            };
            (point.dims[dim], position) = ((along, live), rest);
        }
        point.live = self.and(point.live, live);
    }

    /// Whether a point is inside the step along some dimensions.
    fn live(&mut self, point: &Point, dims: DimSet) -> Value {
        if dims == self.recipe.all && dims != 0 {
            return point.live;
        }
        let mut lives: Vec<Value> = dims_in(dims).map(|dim| point.dims[dim].1).collect();
        lives.dedup();
        lives
            .into_iter()
            .fold(Value::TRUE, |all, live| self.and(all, live))
    }

    /// The address of an access at a point, in units of `size`.
    pub fn address(&mut self, access: usize, point: &Point, size: usize) -> Value {
        let word = self.words.access(access);
        let mut dims: Vec<usize> = dims_in(self.recipe.accesses[access].varies).collect();
        // What does not change in the loop is summed first, and so only once.
        dims.sort_by_key(|&dim| self.splicer.section_of(point.dims[dim].0));
        let offset = dims.into_iter().fold(Value::Literal(0), |offset, dim| {
            let stride = self.word(word + 2 + dim);
            self.scale(point.dims[dim].0, stride, offset)
        });
        self.offset_address(access, offset, size)
    }

    /// The address of an access's first element.
    pub fn base(&mut self, access: usize) -> Value {
        self.splicer.parameter(self.words.access(access), true)
    }

    /// The address of the element so many past that.
    pub fn offset_address(&mut self, access: usize, offset: Value, size: usize) -> Value {
        let base = self.base(access);
        self.index("address", &[base, offset, size.into()])[0]
    }

    /// A pack's address in an access, whether it is live, and its extent.
    fn span(
        &mut self,
        access: usize,
        first: &Point,
        ragged: Option<Ragged>,
        lanes: usize,
    ) -> (Value, Value, Ragged) {
        let touch = self.recipe.accesses[access];
        if let Some(ragged) = ragged {
            return (
                self.offset_address(access, ragged.offset, touch.size),
                Value::TRUE,
                ragged,
            );
        }
        let whole = Ragged {
            offset: Value::FALSE,
            room: lanes.into(),
            start: Value::FALSE,
            end: lanes.into(),
        };
        (
            self.address(access, first, touch.size),
            self.live(first, touch.varies),
            whole,
        )
    }

    /// The address that an index chooses, and whether there is one.
    pub fn locate(
        &mut self,
        access: usize,
        point: &Point,
        index: Value,
        live: Value,
    ) -> [Value; 2] {
        let start = self.address(access, point, self.recipe.accesses[access].size);
        let jump = self.splicer.parameter(self.words.access(access) + 1, true);
        let located = self.splicer.pure("locate", &[start, index, jump, live]);
        [located[0], located[1]]
    }

    /// Issues the load of so many lanes, and gives what will be their words: zeros past the array's end.
    pub fn fetch(
        &mut self,
        access: usize,
        first: &Point,
        ragged: Option<Ragged>,
        lanes: usize,
    ) -> Values {
        let size = self.recipe.accesses[access].size;
        let (address, live, Ragged { room, .. }) = self.span(access, first, ragged, lanes);
        let mut words = self
            .splicer
            .pure(&format!("fetch_{size}x{lanes}"), &[address, live, room]);
        self.splicer.force(words[0]);
        words.extend([address, room]);
        self.splicer.pure(&format!("mend_{size}x{lanes}"), &words)
    }

    /// Issues the loads of an access, and gives what will be its values.
    fn load(&mut self, access: usize, packs: &[Pack]) -> Column {
        let (touch, tile) = (self.recipe.accesses[access], self.recipe.tile);
        let (size, last) = (touch.size, self.recipe.rank.wrapping_sub(1));
        let mut column = Column::new();
        for pack in packs {
            let (points, whole) = (&pack.points, pack.points.len() == tile.lanes);
            match touch.mode {
                Mode::Pack(lanes) if whole => {
                    for part in points.chunks(lanes) {
                        let words = self.fetch(access, &part[0], pack.ragged, lanes);
                        column.extend(self.splicer.pure(&format!("open_{size}x{lanes}"), &words));
                    }
                }
                Mode::Ends => {
                    let [first, second] =
                        [0, tile.lanes - 1].map(|lane| self.load_one(access, &points[lane]));
                    for point in points {
                        let wrapped = self.below(point.dims[last].0, points[0].dims[last].0);
                        column.push(self.one(
                            &format!("select_{}", first.bits()),
                            &[wrapped, second, first],
                        ));
                    }
                }
                Mode::Transposed => column.extend(
                    pack.mirror
                        .iter()
                        .map(|mirror| self.load_one(access, &mirror.point)),
                ),
                _ => column.extend(points.iter().map(|point| self.load_one(access, point))),
            }
        }
        column
    }

    fn load_one(&mut self, access: usize, point: &Point) -> Value {
        let touch = self.recipe.accesses[access];
        let arguments = [
            self.address(access, point, touch.size),
            self.live(point, touch.varies),
        ];
        let value = self.one(&format!("load_{}", touch.size), &arguments);
        self.splicer.force(value);
        value
    }

    /// Trades the values loaded at the packs' mirrors for those at their points.
    fn transpose(&mut self, section: Section, packs: &[Pack], loaded: &[Value]) -> Column {
        let (bits, mirrors) = (loaded[0].bits(), || {
            packs.iter().flat_map(|pack| &pack.mirror)
        });
        let slot = |w: &mut Self, cell: Cell| {
            let index = w.index("low", &[cell.index]);
            [w.one(&format!("cell_{bits}"), &index), cell.offset.into()]
        };
        for (mirror, &value) in mirrors().zip(loaded) {
            let [cell, past] = slot(self, mirror.from);
            self.splicer
                .run(section, &format!("stage_{bits}"), &[cell, past, value], &[]);
        }
        self.splicer.run(section, "barrier", &[], &[]);
        let unstage = |mirror: &Mirror| {
            let slot = slot(self, mirror.to);
            self.splicer
                .run(section, &format!("unstage_{bits}"), &slot, &[])[0]
        };
        let column = mirrors().map(unstage).collect();
        self.splicer.run(section, "barrier", &[], &[]);
        column
    }

    /// Wires the instructions that `roots` need, but for those whose `columns` are given. All the
    /// loads come first, because the assembler does not move one above a branch.
    ///
    /// `reduce` gives the column of a reduction from that of its items.
    pub fn compute(
        &mut self,
        section: Section,
        packs: &[Pack],
        roots: &[usize],
        columns: &mut [Option<Column>],
        mut reduce: impl FnMut(&mut Self, usize, &Column) -> Column,
    ) {
        let code = &self.recipe.code;
        let mut needed = vec![false; code.len()];
        roots.iter().for_each(|&root| needed[root] = true);
        for index in (0..code.len()).rev() {
            needed[index] &= columns[index].is_none();
            if needed[index] {
                code[index].args.iter().for_each(|&arg| needed[arg] = true);
            }
        }
        let needed = || code.iter().enumerate().filter(|(index, _)| needed[*index]);
        for (index, instruction) in needed() {
            if let Action::Load(access) = instruction.action {
                columns[index] = Some(self.load(access, packs));
            }
        }
        for (index, instruction) in needed() {
            let args: Vec<&Column> = instruction
                .args
                .iter()
                .filter_map(|&arg| columns[arg].as_ref())
                .collect();
            columns[index] = Some(match instruction.action {
                Action::Load(access) if self.recipe.accesses[access].mode == Mode::Transposed => {
                    let loaded = columns[index].take().unwrap_or_default();
                    self.transpose(section, packs, &loaded)
                }
                Action::Load(_) => continue,
                Action::Reduce(_) => reduce(self, index, args[0]),
                _ => {
                    let points = packs.iter().flat_map(|pack| &pack.points).enumerate();
                    let at = |position: usize| {
                        args.iter()
                            .map(|column| column[position])
                            .collect::<Values>()
                    };
                    points
                        .map(|(position, point)| self.element(instruction, point, &at(position)))
                        .collect()
                }
            });
        }
    }

    fn element(&mut self, instruction: &Instruction, point: &Point, args: &[Value]) -> Value {
        let (dtype, live) = (instruction.dtype, self.live(point, instruction.varies));
        match instruction.action {
            Action::Param(param) => self
                .splicer
                .parameter(self.words.params + param, dtype.size() == 8),
            Action::Iota(access) => self.address(access, point, 1),
            Action::Apply(Function::Listed(op, dtype)) => {
                self.one(&format!("{}_{dtype:?}", op.name()), args)
            }
            Action::Apply(Function::Select(_)) => {
                self.one(&format!("select_{}", bits(instruction)), args)
            }
            Action::Apply(Function::Cast(from, to)) => {
                self.one(&format!("cast_{from:?}_{to:?}"), args)
            }
            Action::Apply(Function::Uniform(_)) => self.one(&format!("uniform_{dtype:?}"), args),
            Action::Apply(Function::Normal(_)) => self.one(&format!("normal_{dtype:?}"), args),
            Action::Bound(None) => self.one("bound", args),
            Action::Bound(Some(flag)) => {
                let flag = self.base(flag);
                let index = self.one("check", &[args[0], args[1], flag, live]);
                self.splicer.force(index);
                index
            }
            Action::Gather(access) => {
                let located = self.locate(access, point, args[0], live);
                let value = self.one(&format!("load_{}", dtype.size()), &located);
                self.splicer.force(value);
                value
            }
            Action::Claim(table) => {
                let table = self.base(table);
                self.one("claim", &[table, args[0], args[1], live])
            }
            Action::Load(_)
            | Action::Reduce(_)
            | Action::Store(_)
            | Action::Put(_)
            | Action::ScatterAdd(_) => {
                unreachable!("that is wired a tile at a time")
            }
        }
    }

    /// Wires a sink, whose arguments' columns are computed, for a tile in which `leads` holds.
    pub fn sink(
        &mut self,
        section: Section,
        sink: &Instruction,
        packs: &[Pack],
        columns: &[Option<Column>],
        leads: Value,
    ) {
        let args: Vec<&Column> = sink
            .args
            .iter()
            .filter_map(|&arg| columns[arg].as_ref())
            .collect();
        let (size, lanes) = (sink.dtype.size(), self.recipe.tile.lanes);
        let store = format!("store_{size}");
        let (mut position, mut run) = (0, Values::from([Value::FALSE; 2]));
        for pack in packs {
            if let Action::Store(access) = sink.action
                && self.recipe.accesses[access].mode == Mode::Pack(lanes)
                && pack.points.len() == lanes
            {
                let (address, live, Ragged { start, end, .. }) =
                    self.span(access, &pack.points[0], pack.ragged, lanes);
                let arguments = [
                    &args[0][position..position + lanes],
                    &[address, live, start, end],
                ]
                .concat();
                self.splicer
                    .run(section, &format!("close_{size}x{lanes}"), &arguments, &[]);
                position += lanes;
                continue;
            }
            for point in &pack.points {
                let (live, first, value) = (
                    self.and(point.live, leads),
                    args[0][position],
                    args[args.len() - 1][position],
                );
                let [address, live] = match sink.action {
                    Action::Store(access) => [self.address(access, point, size), live],
                    Action::Put(access) | Action::ScatterAdd(access) => {
                        self.locate(access, point, first, live)
                    }
                    _ => unreachable!("that is no sink"),
                };
                if let Action::ScatterAdd(_) = sink.action {
                    run = self.scatter(section, sink, &run, [address, live, value]);
                } else {
                    self.splicer
                        .run(section, &store, &[address, live, value], &[]);
                }
                position += 1;
            }
        }
        if let Action::ScatterAdd(_) = sink.action {
            self.scatter(section, sink, &run, [Value::FALSE; 3]);
        }
    }

    /// Hands a scatter's run of equal addresses an item: an address, whether it is live, and a value.
    fn scatter(
        &mut self,
        section: Section,
        sink: &Instruction,
        run: &[Value],
        item: [Value; 3],
    ) -> Values {
        let name = format!("scatter_{:?}", sink.dtype);
        self.splicer
            .run(section, &name, &[run, &item].concat(), &[])
    }
}

/// The bits of the register that holds an instruction's value.
fn bits(instruction: &Instruction) -> usize {
    instruction.dtype.size().max(4) * 8
}
