//! Kernels that reduce.

use super::{Writer, lone};
use crate::cuda::accumulators::{Items, State, bytes};
use crate::cuda::layout::{Class, Mode, RESIDENT_THREADS, Recipe};
use crate::cuda::splice::{BEGIN, Section, Value};
use crate::cuda::wiring::{Column, Pack, Ragged};
use crate::plan::{Action, Instruction};
use evenkeel_kernels::walk::{self, BLOCK};
use std::mem::offset_of;

impl Writer<'_> {
    pub(super) fn rows(&mut self, resident: bool, shifted: bool) {
        let (member, first) = (self.early("begin_member"), self.operand("begin", BEGIN));
        let at = self.operand("tile", self.tile);
        let w = &mut self.wiring;
        let ([points, results, items], tile, reduced) =
            (w.sizes(), w.recipe.tile, w.recipe.reduced);
        let (groups, pitch, kept) = (
            field!(w, Rows.groups),
            field!(w, Rows.pitch),
            w.recipe.all & !reduced,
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
            packs: Some(&packs[row * tile.packs..][..tile.packs]),
            items: (row * per_row..(row + 1) * per_row)
                .map(|at| [column[at], lives[at]])
                .collect(),
            start: starts[row],
            lanes: tile.lanes,
            pitch,
        };
        if resident {
            if let Class::Rows {
                prefetches: true, ..
            } = w.recipe.class
            {
                self.prefetch(first, &packs);
            }
            let w = &mut self.wiring;
            let leads = w.below(member, 1.into());
            return self.resident(&packs, &rows, leads, items);
        }
        let states = self.accumulate(&packs, tile.rows, items);
        self.merge_across(&states.concat(), BLOCK as usize / 32);
        let finish = self.wiring.splicer.section();
        self.holes.push(("finish", finish, None));
        self.finish(finish, &rows, &states);
    }

    /// Asks for the rows of a later block, as few blocks fit at once and these will load nothing more.
    fn prefetch(&mut self, first: Value, packs: &[Pack]) {
        let w = &mut self.wiring;
        let (recipe, [_, results, _]) = (w.recipe, w.sizes());
        let (ahead, groups) = (field!(w, Rows.ahead), field!(w, Rows.groups));
        let first = w.scale(first, 1, ahead);
        let streams = recipe.code.iter().filter_map(|i| match i.action {
            Action::Load(access) if i.varies == recipe.all => Some(access),
            _ => None,
        });
        for access in streams.filter(|&access| recipe.accesses[access].mode != Mode::Element) {
            for (at, pack) in packs.iter().enumerate() {
                let row = w.scale(at / recipe.tile.packs, groups, first);
                let point = w.within(
                    pack.points[0].clone(),
                    recipe.all & !recipe.reduced,
                    row,
                    results,
                );
                let address = w.address(access, &point, recipe.accesses[access].size);
                w.splicer
                    .run(self.tile, "prefetch", &[address, point.live], &[]);
            }
        }
    }

    /// Wires a tile that holds whole rows, so that each reduction finishes where it is met.
    fn resident<'p>(
        &mut self,
        packs: &[Pack],
        rows: &[Pack],
        leads: Value,
        items: impl Fn(usize, &Column) -> Items<'p>,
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

    pub(super) fn columns(&mut self, shifted: bool) {
        let (lane, first) = (self.early("begin_lane"), self.operand("begin", BEGIN));
        let top = self.operand("tile", self.tile);
        let w = &mut self.wiring;
        let ([points, results, items], tile, reduced) =
            (w.sizes(), w.recipe.tile, w.recipe.reduced);
        let (width, depth, kept) = (
            field!(w, Columns.width),
            field!(w, Columns.depth),
            w.recipe.all & !reduced,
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
        // A ragged pack is read only if it starts before the end of the block's columns.
        let (in_depth, start) = (w.below(cells[0].0, depth), w.scale(cells[0].1, 1, first));
        let ends = [(cells[0].1, width), (start, results)];
        let wanted = ends.into_iter().fold(in_depth, |wanted, (start, end)| {
            let room = w.room(start, end, wanted);
            w.one("greater_I32", &[room, Value::FALSE])
        });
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
            let row = w.scale(cells[0].0, 1, top);
            let offset = w.scale(row, results, start);
            let room = w.room(offset, points, wanted);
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
            packs: None,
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
        let column = self.operand("finish", finish);
        let point = self
            .wiring
            .within(self.wiring.point(), kept, column, results);
        self.finish(finish, &[lone(point)], &states[..1]);
    }

    /// Wires a tile's stores, and its part of every reduction of each of `count` results.
    fn accumulate<'p>(
        &mut self,
        packs: &[Pack],
        count: usize,
        items: impl Fn(usize, &Column) -> Items<'p>,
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
