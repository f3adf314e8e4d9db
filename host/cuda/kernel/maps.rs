//! Kernels that reduce nothing.

use super::KernelWriter;
use crate::cuda::emit::{Cell, Emitter, Pack, PartialPack, Point, Staging};
use crate::cuda::layout::{AccessKey, Mode, SECTOR, WARP, WARPS};
use crate::cuda::splice::{BEGIN, PtxValue, TRUE, ZERO};
use crate::plan::Instruction;

impl KernelWriter<'_> {
    pub(super) fn map(&mut self, packs: &[Pack]) {
        let e = &mut self.emitter;
        let (sinks, len) = (e.instructions(Instruction::is_sink), e.key.code.len());
        e.emit(self.tile, packs, [&sinks, &[]], &mut vec![None; len]);
    }

    /// The packs of a thread's tile, in the flat mapping.
    pub(super) fn flat(&mut self, periodic: bool) -> Vec<Pack> {
        let (phase, first) = (self.fill("begin", BEGIN), self.fill("tile", self.tile));
        let e = &mut self.emitter;
        let ([total, ..], all, tile) = (e.sizes(), e.key.all, e.key.tile);
        let [period_len, advance] = [word!(Flat.period), word!(Flat.advance)].map(|at| e.word(at));
        let pack = |index: usize| {
            let period = e.mad(index, 1, first);
            let offset = e.mad(period, period_len, phase);
            let points = e.points(|e, element| {
                if !periodic {
                    let position = e.mad(element, 1, offset);
                    return e.within(e.origin(), all, position, total);
                }
                let (mut point, position) = (e.origin(), e.mad(element, 1, phase));
                e.place(&mut point, all, position, TRUE);
                let outermost = e.mad(period, advance, point.dims[0].0);
                let size = e.word(e.layout.dim(0));
                e.within(point, 1, outermost, size)
            });
            let readable = e.remaining(offset, total, TRUE);
            let partial = PartialPack {
                offset,
                readable,
                own: [ZERO, readable],
            };
            Pack::new(points, tile.partial.then_some(partial))
        };
        (0..tile.packs).map(pack).collect()
    }

    /// Warps take the rows of a rectangle, and for a transposed operand its columns. They rotate each
    /// such line so that its two requests meet at a sector boundary, wherever in memory it starts.
    pub(super) fn transpose(&mut self, down: usize) {
        let holes = ["begin_lane", "begin_warp", "begin_matrix", "begin_row"];
        let [lane, warp, matrix, row] = holes.map(|name| self.passed_index(name));
        // The skeleton has no loop, so all is in one section, in the order that it is emitted.
        let column = self.fill("begin", BEGIN);
        self.tile = BEGIN;
        let e = &mut self.emitter;
        let (key, mut base) = (e.key, e.origin());
        let (last, tile) = (key.rank - 1, key.tile);
        let both = 1 << last | 1 << down;
        e.place(&mut base, key.all & !both, matrix, TRUE);

        // A row of padding avoids bank conflicts down a column.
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
        let is_staged = |access: &AccessKey| access.mode == Mode::Transposed;
        let staged = key.accesses.iter().filter(|access| is_staged(access));
        self.shared_bytes = width * columns.pitch * staged.fold(4, |most, it| it.size.max(most));

        let sides = [(false, rows, columns), (true, columns, rows)];
        let [own, loaded] = sides.map(|(transposed, across, along)| {
            // Whole sectors of the narrowest operand are whole sectors of any that is laid out alike.
            let narrowest = (key.accesses.iter().enumerate().rev())
                .filter(|(_, it)| is_staged(it) == transposed && it.varies & both == both)
                .min_by_key(|(_, it)| it.size);
            let lines = across.len / WARPS;
            let element = |index: usize| {
                let line = index % lines * WARPS;
                let mut position = e.mad(index / lines, WARP, lane);
                if let Some((access, &AccessKey { size, .. })) = narrowest {
                    // Lines that are a sector's elements apart have the same misalignment.
                    let congruent = e.mad(line % (SECTOR / size), 1, warp);
                    let first = across.place(e, base.clone(), congruent);
                    let first = along.place(e, first, ZERO);
                    let start = e.address(access, &first, size);
                    position = e.index("rotate", &[position, along.len.into(), start, size.into()]);
                }
                let offset = e.mad(line, 1, warp);
                let point = across.place(e, base.clone(), offset);
                let cell = e.mad(warp, across.pitch, 0);
                let cell = Cell {
                    index: e.mad(position, along.pitch, cell),
                    offset: line * across.pitch,
                };
                (along.place(e, point, position), cell)
            };
            (0..tile.packs * tile.rows).map(element).collect::<Vec<_>>()
        });
        let pack = |((point, read), (loaded, written))| Pack {
            staging: Some(Staging {
                loaded,
                written,
                read,
            }),
            ..Pack::new(vec![point], None)
        };
        self.map(&own.into_iter().zip(loaded).map(pack).collect::<Vec<_>>());
    }
}

/// One side of a block's rectangle.
#[derive(Clone, Copy)]
struct Side {
    dim: usize,
    start: PtxValue,
    len: usize,
    /// Cells of shared memory from one position along the side to the next.
    pitch: usize,
}

impl Side {
    fn place(self, e: &mut Emitter, point: Point, offset: PtxValue) -> Point {
        let (position, size) = (e.mad(offset, 1, self.start), e.word(e.layout.dim(self.dim)));
        e.within(point, 1 << self.dim, position, size)
    }
}
