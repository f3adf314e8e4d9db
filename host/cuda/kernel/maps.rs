//! Kernels that reduce nothing.

use super::{Writer, lone};
use crate::cuda::splice::{BEGIN, Value};
use crate::cuda::wiring::{Pack, Ragged};
use crate::plan::Instruction;
use evenkeel_kernels::walk::{self, SIDE};
use std::mem::offset_of;

impl Writer<'_> {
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

    pub(super) fn flat(&mut self, periodic: bool) {
        let (place, turn) = (
            self.operand("begin", BEGIN, BEGIN),
            self.operand("tile", self.tile, self.tile),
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
        let packs: Vec<Pack> = (0..tile.packs).map(pack).collect();
        self.map(&packs);
    }

    pub(super) fn tiles(&mut self, down: usize) {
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
            w.recipe.all & !(1 << last | 1 << down),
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
}
