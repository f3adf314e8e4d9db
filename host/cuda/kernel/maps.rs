//! Kernels that reduce nothing.

use super::{Writer, lone};
use crate::cuda::layout::{Mode, SECTOR, Touch, WARP, WARPS};
use crate::cuda::splice::{BEGIN, Value};
use crate::cuda::wiring::{Cell, Mirror, Pack, Point, Ragged, Wiring};
use crate::plan::Instruction;
use evenkeel_kernels::walk;
use std::mem::offset_of;

impl Writer<'_> {
    pub(super) fn map(&mut self, packs: &[Pack]) {
        let sinks = self.wiring.instructions(Instruction::is_sink);
        self.wire(
            self.tile,
            packs,
            &sinks,
            &[],
            &mut vec![None; self.wiring.recipe.code.len()],
        );
    }

    /// The packs of a thread's tile, in the flat walk.
    pub(super) fn flat(&mut self, periodic: bool) -> Vec<Pack> {
        let (place, turn) = (
            self.operand("begin", BEGIN),
            self.operand("tile", self.tile),
        );
        let w = &mut self.wiring;
        let ([points, ..], all, tile) = (w.sizes(), w.recipe.all, w.recipe.tile);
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
        (0..tile.packs).map(pack).collect()
    }

    /// Warps take the rows of a rectangle, and for a transposed operand its columns. They rotate each
    /// such line so that their requests part at a sector's edge, wherever in memory it starts.
    pub(super) fn tiles(&mut self, down: usize) {
        let [lane, warp, matrix, row] =
            ["begin_lane", "begin_warp", "begin_matrix", "begin_row"].map(|name| self.early(name));
        // The skeleton has no loop, so all is in one section, in the order that it is wired.
        let column = self.operand("begin", BEGIN);
        self.holes.push(("tile", self.tile, None));
        self.tile = BEGIN;
        let w = &mut self.wiring;
        let (recipe, mut base) = (w.recipe, w.point());
        let (last, tile) = (recipe.rank - 1, recipe.tile);
        let both = 1 << last | 1 << down;
        w.place(&mut base, recipe.all & !both, matrix, Value::TRUE);

        // A row of padding keeps the cells of a column out of one bank.
        let (height, width) = (tile.packs * WARPS, tile.rows * WARP);
        let rows = Side {
            dim: down,
            start: row,
            len: height,
            pitch: 1,
        };
        let columns = Side {
            dim: last,
            start: column,
            len: width,
            pitch: height + 1,
        };
        let mirrored = |touch: &Touch| touch.mode == Mode::Transposed;
        let sizes = recipe
            .accesses
            .iter()
            .filter(|touch| mirrored(touch))
            .map(|touch| touch.size);
        self.shared = width * columns.pitch * sizes.fold(4, usize::max);

        let sides = [(false, rows, columns), (true, columns, rows)];
        let [straight, mirrors] = sides.map(|(transposed, across, along)| {
            // Whole sectors of the narrowest operand are whole sectors of any that is laid out alike.
            let leader = (recipe.accesses.iter().enumerate().rev())
                .filter(|(_, touch)| mirrored(touch) == transposed && touch.varies & both == both)
                .min_by_key(|(_, touch)| touch.size);
            let lines = across.len / WARPS;
            let element = |index: usize| {
                let (line, turn) = (index % lines * WARPS, index / lines);
                let mut position = w.scale(turn, WARP, lane);
                if let Some((access, &Touch { size, .. })) = leader {
                    // Lines that are a sector's elements apart start at the same place in one.
                    let like = w.scale(line % (SECTOR / size), 1, warp);
                    let first = across.place(w, base.clone(), like);
                    let first = along.place(w, first, Value::FALSE);
                    let start = w.address(access, &first, size);
                    position =
                        w.index("rotate", &[position, along.len.into(), start, size.into()])[0];
                }
                let offset = w.scale(line, 1, warp);
                let point = across.place(w, base.clone(), offset);
                let cell = w.scale(warp, across.pitch, 0);
                let cell = Cell {
                    index: w.scale(position, along.pitch, cell),
                    offset: line * across.pitch,
                };
                (along.place(w, point, position), cell)
            };
            (0..tile.packs * tile.rows).map(element).collect::<Vec<_>>()
        });
        let pack = |((point, to), (mirror, from))| Pack {
            mirror: Some(Mirror {
                point: mirror,
                from,
                to,
            }),
            ..lone(point)
        };
        let packs: Vec<Pack> = straight.into_iter().zip(mirrors).map(pack).collect();
        self.map(&packs);
    }
}

/// One side of a block's rectangle.
#[derive(Clone, Copy)]
struct Side {
    dim: usize,
    start: Value,
    len: usize,
    /// Cells of shared memory from one position along it to the next.
    pitch: usize,
}

impl Side {
    fn place(self, w: &mut Wiring, point: Point, offset: Value) -> Point {
        let (position, size) = (
            w.scale(offset, 1, self.start),
            w.word(w.words.dim(self.dim)),
        );
        w.within(point, 1 << self.dim, position, size)
    }
}
