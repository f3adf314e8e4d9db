//! Writes the PTX of a recipe: where each class of walk puts a thread's elements, and what it does
//! with them.

use super::accumulators::{Items, State, bytes};
use super::layout::{Class, RESIDENT_THREADS, Recipe, Tile};
use super::parameters::Words;
use super::splice::{BEGIN, Filling, Section, Splicer, Value};
use super::wiring::{Column, Pack, Point, Ragged, Wiring};
use crate::plan::{Action, DimSet, Instruction};
use evenkeel_kernels::walk::{self, BLOCK, SIDE};
use std::mem::offset_of;

pub(super) struct Source {
    pub entry: String,
    pub ptx: String,
    /// The bytes of the states that its skeleton merges at once.
    pub state_bytes: usize,
}

struct Writer<'a> {
    wiring: Wiring<'a>,
    tile: Section,
    holes: Vec<Filling>,
    /// The bytes of shared memory, and of the states that the skeleton merges.
    shared: usize,
    state_bytes: usize,
}

/// A field of a skeleton's parameters, as an index.
macro_rules! field {
    ($wiring:expr, $walk:ident.$field:ident) => {
        $wiring.word(offset_of!(walk::$walk, $field) / 8)
    };
}

pub(super) fn source(recipe: &Recipe) -> Source {
    let (skeleton, threads) = match recipe.class {
        Class::Flat { .. } => ("flat", BLOCK),
        Class::Tiles { .. } => ("tiles", BLOCK),
        Class::Rows { resident: true, .. } => ("resident", RESIDENT_THREADS as u32),
        Class::Rows { .. } => ("rows", BLOCK),
        Class::Columns { .. } => ("columns", BLOCK),
    };
    let (entry, words) = (format!("{skeleton}_{}", recipe.bits), Words::of(recipe));
    let mut splicer = Splicer::new(entry.clone());
    let tile = splicer.section();
    let mut writer = Writer {
        wiring: Wiring {
            recipe,
            words,
            splicer,
        },
        tile,
        holes: Vec::new(),
        shared: 0,
        state_bytes: 0,
    };
    match recipe.class {
        Class::Flat { periodic } => writer.flat(periodic),
        Class::Tiles { down } => writer.tiles(down),
        Class::Rows { resident, shifted } => writer.rows(resident, shifted),
        Class::Columns { shifted } => writer.columns(shifted),
    }
    let ptx = writer.wiring.splicer.finish(
        &writer.holes,
        words.len,
        writer.shared,
        threads,
        recipe.tile.lanes * recipe.tile.packs * recipe.tile.rows,
    );
    Source {
        entry,
        ptx,
        state_bytes: writer.state_bytes,
    }
}

impl Wiring<'_> {
    /// A point that is not placed yet.
    fn point(&self) -> Point {
        Point {
            dims: vec![(Value::FALSE, Value::TRUE); self.recipe.rank],
            live: Value::TRUE,
        }
    }

    /// The points of a pack, from a way to place any of its lanes.
    fn points(&mut self, mut place: impl FnMut(&mut Self, usize) -> Point) -> Vec<Point> {
        let Tile { lanes, ragged, .. } = self.recipe.tile;
        let mut points = vec![place(self, 0)];
        for lane in 1..lanes {
            let mut point = if ragged {
                place(self, lane)
            } else {
                points[0].clone()
            };
            if let Some((along, _)) = point.dims.last_mut().filter(|_| !ragged) {
                *along = self.scale(lane, 1, *along);
            }
            points.push(point);
        }
        points
    }

    /// Places a point at a position among `size`, along some dimensions.
    fn within(&mut self, mut point: Point, dims: DimSet, position: Value, size: Value) -> Point {
        let live = self.below(position, size);
        self.place(&mut point, dims, position, live);
        point
    }

    fn room(&mut self, start: Value, end: Value, live: Value) -> Value {
        self.index("room", &[start, end, live])[0]
    }

    /// The numbers of points, of results, and of items in each.
    fn sizes(&mut self) -> [Value; 3] {
        [0, 1, 2].map(|index| self.word(self.words.sizes + index))
    }

    fn instructions(&self, chosen: impl Fn(&Instruction) -> bool) -> Vec<usize> {
        (0..self.recipe.code.len())
            .filter(|&index| chosen(&self.recipe.code[index]))
            .collect()
    }
}

fn lone(point: Point) -> Pack {
    Pack {
        points: vec![point],
        ragged: None,
        mirror: None,
    }
}

impl Writer<'_> {
    /// Fills a hole with a section, and gives the index that the hole is handed, as a value of `home`.
    fn operand(&mut self, name: &'static str, section: Section, home: Section) -> Value {
        let register = self.wiring.splicer.register(home, true);
        self.holes.push((name, section, Some(register)));
        self.wiring.index("truncate", &[register])[0]
    }

    /// The index handed to a hole that has no code, before `begin`.
    fn early(&mut self, name: &'static str) -> Value {
        let empty = self.wiring.splicer.section();
        self.operand(name, empty, BEGIN)
    }

    /// Wires the chosen sinks, and what they and `roots` need.
    fn wire(
        &mut self,
        section: Section,
        packs: &[Pack],
        sinks: &[usize],
        roots: &[usize],
        columns: &mut [Option<Column>],
    ) {
        let code = &self.wiring.recipe.code;
        let roots: Vec<usize> = sinks
            .iter()
            .flat_map(|&sink| &code[sink].args)
            .chain(roots)
            .copied()
            .collect();
        self.wiring
            .compute(section, packs, &roots, columns, |_, _, _| {
                unreachable!("every reduction has its column")
            });
        sinks.iter().for_each(|&sink| {
            self.wiring
                .sink(section, &code[sink], packs, columns, Value::TRUE)
        });
    }

    fn map(&mut self, packs: &[Pack]) {
        let sinks = self.wiring.instructions(Instruction::is_sink);
        self.wire(
            self.tile,
            packs,
            &sinks,
            &[],
            &mut vec![None; self.wiring.recipe.code.len()],
        );
    }

    fn flat(&mut self, periodic: bool) {
        let (place, turn) = (
            self.operand("begin", BEGIN, BEGIN),
            self.operand("tile", self.tile, self.tile),
        );
        let w = &mut self.wiring;
        let ([points, ..], all, tile) = (w.sizes(), w.all(), w.recipe.tile);
        let (period, advance) = (field!(w, Flat.period), field!(w, Flat.advance));
        let pack = |index: usize| {
            let turn = w.scale(index, 1, turn);
            let offset = w.scale(turn, period, place);
            let lanes = w.points(|w, lane| {
                if !periodic {
                    let position = w.scale(lane, 1, offset);
                    return w.within(w.point(), all, position, points);
                }
                let (mut point, position) = (w.point(), w.scale(lane, 1, place));
                w.place(&mut point, all, position, Value::TRUE);
                let (outermost, size) = (
                    w.scale(turn, advance, point.dims[0].0),
                    w.word(w.words.dim(0)),
                );
                w.within(point, 1, outermost, size)
            });
            let room = w.room(offset, points, Value::TRUE);
            let ragged = tile.ragged.then_some(Ragged {
                offset,
                room,
                start: Value::FALSE,
                end: room,
            });
            Pack {
                points: lanes,
                ragged,
                mirror: None,
            }
        };
        let packs: Vec<Pack> = (0..tile.packs).map(pack).collect();
        self.map(&packs);
    }

    fn tiles(&mut self, down: usize) {
        let [lane, warp, matrix, row] =
            ["begin_lane", "begin_warp", "begin_matrix", "begin_row"].map(|name| self.early(name));
        // The skeleton has no loop, so all is in one section, in the order that it is wired.
        let column = self.operand("begin", BEGIN, BEGIN);
        self.holes.push(("tile", self.tile, None));
        self.tile = BEGIN;
        self.shared = (SIDE * (SIDE + 1) * 8) as usize;
        let w = &mut self.wiring;
        let (last, tile, mut base) = (w.recipe.rank - 1, w.recipe.tile, w.point());
        w.place(
            &mut base,
            w.all() & !(1 << last | 1 << down),
            matrix,
            Value::TRUE,
        );
        let pack = |index: usize| {
            let column = w.scale(index / tile.packs, SIDE as usize, column);
            let across = w.scale(index % tile.packs, SIDE as usize / tile.packs, warp);
            let [point, mirror] = [(across, lane), (lane, across)].map(|(below, beside)| {
                let sides = [(down, below, row), (last, beside, column)];
                sides
                    .into_iter()
                    .fold(base.clone(), |point, (dim, offset, start)| {
                        let (position, size) =
                            (w.scale(offset, 1, start), w.word(w.words.dim(dim)));
                        w.within(point, 1 << dim, position, size)
                    })
            });
            Pack {
                mirror: Some(mirror),
                ..lone(point)
            }
        };
        let packs: Vec<Pack> = (0..tile.packs * tile.rows).map(pack).collect();
        self.map(&packs);
    }

    fn rows(&mut self, resident: bool, shifted: bool) {
        let (member, first) = (
            self.early("begin_member"),
            self.operand("begin", BEGIN, BEGIN),
        );
        let at = self.operand("tile", self.tile, self.tile);
        let w = &mut self.wiring;
        let ([points, results, items], tile, reduced) =
            (w.sizes(), w.recipe.tile, w.recipe.reduced);
        let (groups, pitch, kept) = (
            field!(w, Rows.groups),
            field!(w, Rows.pitch),
            w.all() & !reduced,
        );
        let (mut rows, mut starts, mut packs) = (Vec::new(), Vec::new(), Vec::new());
        for index in 0..tile.rows {
            let row = w.scale(index, groups, first);
            let (base, origin) = (
                w.within(w.point(), kept, row, results),
                w.scale(row, items, 0),
            );
            let shift = if shifted {
                w.index("align", &[origin, tile.lanes.into()])[0]
            } else {
                Value::FALSE
            };
            starts.push(w.scale(shift, 1, at));
            for pack in 0..tile.packs {
                let start = w.scale(pack, pitch, starts[index]);
                let mut lanes = w.points(|w, lane| {
                    let position = w.scale(lane, 1, start);
                    // Rows that read the same operands share the registers that hold them.
                    w.within(base.clone(), reduced, position, items)
                });
                let end = w.room(start, items, base.live);
                let (offset, room) = if shifted {
                    let (offset, begun) = (
                        w.scale(origin, 1, start),
                        w.one("greater_I32", &[end, Value::FALSE]),
                    );
                    (offset, w.room(offset, points, begun))
                } else {
                    (start, w.room(start, items, Value::TRUE))
                };
                let start = if shifted {
                    w.room(start, Value::FALSE, Value::TRUE)
                } else {
                    Value::FALSE
                };
                // One comparison with a constant is cheaper than a position's.
                for (lane, point) in lanes.iter_mut().enumerate().filter(|_| tile.ragged) {
                    let (before_end, begun) = (
                        w.one("less_I32", &[lane.into(), end]),
                        w.one("less_equal_I32", &[start, lane.into()]),
                    );
                    point.live = if shifted && pack == 0 {
                        w.and(before_end, begun)
                    } else {
                        before_end
                    };
                }
                packs.push(Pack {
                    points: lanes,
                    ragged: tile.ragged.then_some(Ragged {
                        offset,
                        room,
                        start,
                        end,
                    }),
                    mirror: None,
                });
            }
            rows.push(lone(base));
        }
        let lives: Vec<Value> = packs
            .iter()
            .flat_map(|pack| &pack.points)
            .map(|point| point.live)
            .collect();
        let per_row = tile.packs * tile.lanes;
        let items = |row: usize, column: &Column| Items {
            items: (row * per_row..(row + 1) * per_row)
                .map(|at| [column[at], lives[at]])
                .collect(),
            start: starts[row],
            lanes: tile.lanes,
            pitch,
        };
        if resident {
            let leads = w.below(member, 1.into());
            return self.resident(&packs, &rows, leads, items);
        }
        let states = self.accumulate(&packs, tile.rows, items);
        self.merge_across(&states.concat(), BLOCK as usize / 32);
        let finish = self.wiring.splicer.section();
        self.holes.push(("finish", finish, None));
        self.finish(finish, &rows, &states);
    }

    /// Wires a tile that holds whole rows, so that each reduction finishes where it is met.
    fn resident(
        &mut self,
        packs: &[Pack],
        rows: &[Pack],
        leads: Value,
        items: impl Fn(usize, &Column) -> Items,
    ) {
        let (w, section) = (&mut self.wiring, self.tile);
        let (code, reduced, per_row) = (
            &w.recipe.code,
            w.recipe.reduced,
            w.recipe.tile.packs * w.recipe.tile.lanes,
        );
        let sinks = w.instructions(Instruction::is_sink);
        let roots: Vec<usize> = sinks
            .iter()
            .flat_map(|&sink| code[sink].args.clone())
            .collect();
        let mut columns = vec![None; code.len()];
        w.compute(
            section,
            packs,
            &roots,
            &mut columns,
            |w, reduction, column| {
                let states: Vec<State> = rows.iter().map(|_| w.state(reduction)).collect();
                states
                    .iter()
                    .enumerate()
                    .for_each(|(row, state)| w.accumulate(section, state, items(row, column)));
                let (holes, group) = (
                    w.accumulator_holes(&states),
                    w.splicer.parameter(offset_of!(walk::Rows, group) / 8, true),
                );
                w.splicer.run(
                    section,
                    "reduce_group",
                    &[group, bytes(&states).into()],
                    &holes,
                );
                self.shared = self.shared.max(bytes(&states) * RESIDENT_THREADS / 32);
                states
                    .iter()
                    .flat_map(|state| vec![w.result(section, state); per_row])
                    .collect()
            },
        );
        let firsts = |column: &Option<Column>| {
            Some(column.as_ref()?.iter().step_by(per_row).copied().collect())
        };
        let per_result: Vec<Option<Column>> = columns.iter().map(firsts).collect();
        for sink in sinks.into_iter().map(|sink| &code[sink]) {
            if sink.varies & reduced == 0 {
                w.sink(section, sink, rows, &per_result, leads);
            } else {
                w.sink(section, sink, packs, &columns, Value::TRUE);
            }
        }
    }

    fn columns(&mut self, shifted: bool) {
        let (lane, first) = (
            self.early("begin_lane"),
            self.operand("begin", BEGIN, BEGIN),
        );
        let top = self.operand("tile", self.tile, self.tile);
        let w = &mut self.wiring;
        let ([points, results, items], tile, reduced) =
            (w.sizes(), w.recipe.tile, w.recipe.reduced);
        let (width, depth, kept) = (
            field!(w, Columns.width),
            field!(w, Columns.depth),
            w.all() & !reduced,
        );
        // Each lane's row and column among the block's, and whether it has them.
        let cell = |index: usize| {
            let crosses = tile.ragged && !shifted;
            let position = w.scale(if crosses { index } else { 0 }, 1, lane);
            let (row, column) = w.divide(position, offset_of!(walk::Columns, pitch) / 8);
            let origin = w.scale(row, results, 0);
            let shift = if shifted {
                w.index("align", &[origin, tile.lanes.into()])[0]
            } else {
                Value::FALSE
            };
            let column = w.scale(shift, 1, column);
            let column = w.scale(if crosses { 0 } else { index }, 1, column);
            let (in_depth, in_width) = (w.below(row, depth), w.below(column, width));
            (row, column, w.and(in_depth, in_width))
        };
        let cells: Vec<(Value, Value, Value)> = (0..tile.lanes).map(cell).collect();
        let pack = |index: usize| {
            let top = w.scale(index, depth, top);
            let lanes = w.points(|w, lane| {
                let (row, column, inside) = cells[lane];
                let (mut point, row, column) =
                    (w.point(), w.scale(row, 1, top), w.scale(column, 1, first));
                let exists = w.below(column, results);
                let live = w.and(inside, exists);
                w.place(&mut point, kept, column, live);
                w.within(point, reduced, row, items)
            });
            let (row, column) = (w.scale(cells[0].0, 1, top), w.scale(cells[0].1, 1, first));
            let (offset, in_depth) = (w.scale(row, results, column), w.below(cells[0].0, depth));
            let room = w.room(offset, points, in_depth);
            // A ragged walk down columns has no stores.
            let ragged = tile.ragged.then_some(Ragged {
                offset,
                room,
                start: Value::FALSE,
                end: Value::FALSE,
            });
            Pack {
                points: lanes,
                ragged,
                mirror: None,
            }
        };
        let packs: Vec<Pack> = (0..tile.packs).map(pack).collect();
        let starts: Vec<Value> = cells.iter().map(|cell| w.scale(cell.0, 1, top)).collect();
        let states = self.accumulate(&packs, tile.lanes, |lane, column| Items {
            items: packs
                .iter()
                .enumerate()
                .map(|(at, pack)| [column[at * tile.lanes + lane], pack.points[lane].live])
                .collect(),
            start: starts[lane],
            lanes: 1,
            pitch: depth,
        });
        self.merge_across(&states[0], BLOCK as usize * tile.lanes);

        let w = &mut self.wiring;
        let (spill, finish) = (w.splicer.section(), w.splicer.section());
        let slots = w.splicer.register(spill, true);
        self.holes.push(("spill", spill, Some(slots)));
        for (states, &(row, column, inside)) in states.iter().zip(&cells) {
            let cell = w.scale(row, width, column);
            let slot = w.index("address", &[slots, cell, self.state_bytes.into()])[0];
            w.save(spill, states, slot, inside);
        }
        let column = self.operand("finish", finish, finish);
        let point = self
            .wiring
            .within(self.wiring.point(), kept, column, results);
        self.finish(finish, &[lone(point)], &states[..1]);
    }

    /// Wires a tile's stores, and its part of every reduction of each of `count` results.
    fn accumulate(
        &mut self,
        packs: &[Pack],
        count: usize,
        items: impl Fn(usize, &Column) -> Items,
    ) -> Vec<Vec<State>> {
        let Recipe { code, reduced, .. } = self.wiring.recipe;
        let reductions = self
            .wiring
            .instructions(|i| matches!(i.action, Action::Reduce(_)));
        let sinks = self
            .wiring
            .instructions(|i| i.is_sink() && i.varies & reduced != 0);
        let roots: Vec<usize> = reductions
            .iter()
            .map(|&reduction| code[reduction].args[0])
            .collect();
        let mut columns = vec![None; code.len()];
        self.wire(self.tile, packs, &sinks, &roots, &mut columns);
        let mut state = |result: usize, reduction: usize| {
            let (state, column) = (
                self.wiring.state(reduction),
                columns[code[reduction].args[0]].as_ref(),
            );
            self.wiring.accumulate(
                self.tile,
                &state,
                items(result, column.expect("the items are wired")),
            );
            state
        };
        (0..count)
            .map(|result| {
                reductions
                    .iter()
                    .map(|&reduction| state(result, reduction))
                    .collect()
            })
            .collect()
    }

    /// Lets the skeleton merge states across threads, through so many slots of shared memory.
    fn merge_across(&mut self, states: &[State], slots: usize) {
        (self.state_bytes, self.shared) = (bytes(states), bytes(states) * slots);
        self.holes.extend(self.wiring.accumulator_holes(states));
    }

    /// Wires what follows the reductions, for each result and its states.
    fn finish(&mut self, section: Section, results: &[Pack], states: &[Vec<State>]) {
        let Recipe { code, reduced, .. } = self.wiring.recipe;
        let mut columns = vec![None; code.len()];
        for (index, reduction) in self
            .wiring
            .instructions(|i| matches!(i.action, Action::Reduce(_)))
            .into_iter()
            .enumerate()
        {
            columns[reduction] = Some(
                states
                    .iter()
                    .map(|states| self.wiring.result(section, &states[index]))
                    .collect(),
            );
        }
        let sinks = self
            .wiring
            .instructions(|i| i.is_sink() && i.varies & reduced == 0);
        self.wire(section, results, &sinks, &[], &mut columns);
    }
}
