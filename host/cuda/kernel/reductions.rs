//! Kernels that reduce.

use super::KernelWriter;
use crate::cuda::accumulators::{Accumulator, Elements, bytes};
use crate::cuda::emit::{Pack, PartialPack, TileValues};
use crate::cuda::layout::{Mode, THREADS, WARP};
use crate::cuda::splice::{BEGIN, PtxValue, Section, TRUE, ZERO};
use crate::plan::{Action, Instruction};
use std::slice;

fn is_reduction(instruction: &Instruction) -> bool {
    matches!(instruction.action, Action::Reduce(_))
}

impl KernelWriter<'_> {
    pub(super) fn rows(&mut self, resident: bool, prefetches: bool, peeled: bool) {
        let (member, first_row) = (self.passed_index("begin_member"), self.fill("begin", BEGIN));
        let at = self.fill("tile", self.tile);
        let e = &mut self.emitter;
        let ([total, results, len], tile, reduced) = (e.sizes(), e.key.tile, e.key.reduced);
        let [groups, pitch] = [word!(Rows.groups), word!(Rows.pitch)].map(|word| e.word(word));
        let (mut rows, mut starts, mut packs) = (Vec::new(), Vec::new(), Vec::new());
        for index in 0..tile.rows {
            let row = e.mad(index, groups, first_row);
            let base = e.within(e.origin(), e.key.all & !reduced, row, results);
            let row_offset = e.mad(row, len, 0);
            let peel = match peeled {
                true => e.index("align", &[row_offset, tile.pack_len.into()]),
                false => ZERO,
            };
            starts.push(e.mad(peel, 1, at));
            for pack in 0..tile.packs {
                let start = e.mad(pack, pitch, starts[index]);
                let mut points = e.points(|e, element| {
                    let position = e.mad(element, 1, start);
                    e.within(base.clone(), reduced, position, len)
                });
                let end = e.remaining(start, len, base.predicate);
                let (offset, readable, own_start) = if peeled {
                    let offset = e.mad(row_offset, 1, start);
                    let is_in_row = e.call("greater_I32", &[end, ZERO]);
                    let readable = e.remaining(offset, total, is_in_row);
                    (offset, readable, e.remaining(start, ZERO, TRUE))
                } else {
                    // This does not depend on the row, so rows share the loads of broadcast operands.
                    (start, e.remaining(start, len, TRUE), ZERO)
                };
                // One comparison with a constant is cheaper than a position's.
                for (element, point) in points.iter_mut().enumerate().filter(|_| tile.partial) {
                    point.predicate = e.call("less_I32", &[element.into(), end]);
                    if peeled && pack == 0 {
                        let has_begun = e.call("less_equal_I32", &[own_start, element.into()]);
                        point.predicate = e.and(point.predicate, has_begun);
                    }
                }
                let partial = PartialPack {
                    offset,
                    readable,
                    own: [own_start, end],
                };
                packs.push(Pack::new(points, tile.partial.then_some(partial)));
            }
            rows.push(Pack::new(vec![base], None));
        }
        let elements = |row: usize, values: &TileValues| {
            let packs = &packs[row * tile.packs..][..tile.packs];
            let points = packs.iter().flat_map(|pack| &pack.points);
            let values = points.zip(&values[row * tile.packs * tile.pack_len..]);
            Elements {
                packs: Some(packs),
                values: values.map(|(at, &value)| [value, at.predicate]).collect(),
                start: starts[row],
                pitch,
            }
        };
        if prefetches {
            self.prefetch(first_row, &packs);
        }
        if resident {
            let is_leader = self.emitter.below(member, 1.into());
            return self.resident(&packs, &rows, is_leader, elements);
        }
        let accumulators = self.accumulate(&packs, tile.rows, elements);
        let (e, all) = (&mut self.emitter, accumulators.concat());
        self.shared_bytes = bytes(&all) * e.key.max_threads / WARP;
        self.holes.extend(e.accumulator_holes(&all));
        let finish = e.splicer.section();
        self.holes.push(("finish", finish, None));
        self.finish(finish, &rows, &accumulators);
    }

    /// Prefetches a later block's rows to L2, as few blocks fit at once and these load nothing more.
    fn prefetch(&mut self, first_row: PtxValue, packs: &[Pack]) {
        let e = &mut self.emitter;
        let (key, [_, results, _]) = (e.key, e.sizes());
        let [ahead, groups] = [word!(Rows.ahead), word!(Rows.groups)].map(|word| e.word(word));
        let (first_row, kept) = (e.mad(first_row, 1, ahead), key.all & !key.reduced);
        let streams = key.code.iter().filter_map(|i| match i.action {
            Action::Load(access) if i.varies == key.all => Some(access),
            _ => None,
        });
        for access in streams.filter(|&access| key.accesses[access].mode != Mode::Element) {
            for (at, pack) in packs.iter().enumerate() {
                let row = e.mad(at / key.tile.packs, groups, first_row);
                let point = e.within(pack.points[0].clone(), kept, row, results);
                let address = e.address(access, &point, key.accesses[access].size);
                (e.splicer).run(self.tile, "prefetch", &[address, point.predicate]);
            }
        }
    }

    /// Emits a tile that holds whole rows, so that each reduction finishes where the code has it.
    fn resident<'p>(
        &mut self,
        packs: &[Pack],
        rows: &[Pack],
        is_leader: PtxValue,
        elements: impl Fn(usize, &TileValues) -> Elements<'p>,
    ) {
        let (e, section) = (&mut self.emitter, self.tile);
        let (key, row_len) = (e.key, e.key.tile.packs * e.key.tile.pack_len);
        let sinks = key.code.iter().filter(|i| i.is_sink());
        let roots = sinks.clone().flat_map(|sink| &sink.args).copied();
        let mut values = vec![None; key.code.len()];
        e.compute(section, packs, roots, &mut values, |e, reduction, of| {
            let each: Vec<Accumulator> = rows.iter().map(|_| e.accumulator(reduction)).collect();
            for (row, accumulator) in each.iter().enumerate() {
                e.accumulate(section, accumulator, elements(row, of));
            }
            let (holes, size) = (e.accumulator_holes(&each), bytes(&each));
            let group = e.splicer.parameter(word!(Rows.group), true);
            (e.splicer).run_filled(section, "reduce_group", &[group, size.into()], &holes);
            self.shared_bytes = self.shared_bytes.max(size * key.max_threads / WARP);
            let broadcast = |row| vec![e.result(section, row); row_len];
            each.iter().flat_map(broadcast).collect()
        });
        let firsts = |values: &TileValues| values.iter().step_by(row_len).copied().collect();
        let per_row: Vec<_> = values.iter().map(|it| it.as_ref().map(firsts)).collect();
        for sink in sinks {
            match sink.varies & key.reduced {
                0 => e.sink(section, sink, rows, &per_row, is_leader),
                _ => e.sink(section, sink, packs, &values, TRUE),
            }
        }
    }

    pub(super) fn columns(&mut self, peeled: bool) {
        let (position, first_column) = (self.passed_index("begin_at"), self.fill("begin", BEGIN));
        let top = self.fill("tile", self.tile);
        let e = &mut self.emitter;
        let ([total, results, len], tile, reduced) = (e.sizes(), e.key.tile, e.key.reduced);
        let [width, depth] = [word!(Columns.width), word!(Columns.depth)].map(|word| e.word(word));
        let kept = e.key.all & !reduced;
        // The row and column of each of a pack's elements in the block's tile, and whether it is inside.
        let cell = |element: usize| {
            let may_cross_rows = tile.partial && !peeled;
            let position = e.mad(if may_cross_rows { element } else { 0 }, 1, position);
            let (row, mut column) = e.divide(position, word!(Columns.pitch));
            if peeled {
                let row_offset = e.mad(row, results, 0);
                let peel = e.index("align", &[row_offset, tile.pack_len.into()]);
                column = e.mad(peel, 1, column);
            }
            let column = e.mad(if may_cross_rows { 0 } else { element }, 1, column);
            let (in_depth, in_width) = (e.below(row, depth), e.below(column, width));
            (row, column, e.and(in_depth, in_width))
        };
        let cells: Vec<(PtxValue, PtxValue, PtxValue)> = (0..tile.pack_len).map(cell).collect();
        // A partial pack is read only if it starts before the end of the block's columns.
        let (in_depth, start) = (
            e.below(cells[0].0, depth),
            e.mad(cells[0].1, 1, first_column),
        );
        let ends = [(cells[0].1, width), (start, results)];
        let is_read = ends.into_iter().fold(in_depth, |is_read, (start, end)| {
            let remaining = e.remaining(start, end, is_read);
            e.call("greater_I32", &[remaining, ZERO])
        });
        let pack = |index: usize| {
            let top = e.mad(index, depth, top);
            let points = e.points(|e, element| {
                let (row, column, inside) = cells[element];
                let (row, column) = (e.mad(row, 1, top), e.mad(column, 1, first_column));
                let (mut point, exists) = (e.origin(), e.below(column, results));
                let predicate = e.and(inside, exists);
                e.place(&mut point, kept, column, predicate);
                e.within(point, reduced, row, len)
            });
            let row = e.mad(cells[0].0, 1, top);
            let offset = e.mad(row, results, start);
            let partial = PartialPack {
                offset,
                readable: e.remaining(offset, total, is_read),
                // Such a pack is stored an element at a time.
                own: [ZERO; 2],
            };
            Pack::new(points, tile.partial.then_some(partial))
        };
        let packs: Vec<Pack> = (0..tile.packs).map(pack).collect();
        let starts: Vec<PtxValue> = cells.iter().map(|cell| e.mad(cell.0, 1, top)).collect();
        let accumulators = self.accumulate(&packs, tile.pack_len, |element, values| Elements {
            packs: None,
            values: (packs.iter().zip(values.chunks(tile.pack_len)))
                .map(|(pack, values)| [values[element], pack.points[element].predicate])
                .collect(),
            start: starts[element],
            pitch: depth,
        });
        self.reduce_columns(&accumulators, &cells, width);
        let finish = self.emitter.splicer.section();
        let (column, e) = (self.fill("finish", finish), &mut self.emitter);
        let result = Pack::new(vec![e.within(e.origin(), kept, column, results)], None);
        self.finish(finish, &[result], &accumulators[..1]);
    }

    /// Fills the hole that reduces a matrix of slots to one row, in `accumulators[0]`. Slots in shared
    /// memory are first filled from the accumulators of each cell, one reduction at a time so they fit.
    fn reduce_columns(
        &mut self,
        accumulators: &[Vec<Accumulator>],
        cells: &[(PtxValue, PtxValue, PtxValue)],
        width: PtxValue,
    ) {
        let section = self.emitter.splicer.section();
        let holes = ["reduce_slots", "reduce_depth", "reduce_shared"];
        let [slots, depth, is_shared] = holes.map(|name| self.passed(name, section));
        self.holes.push(("reduce", section, None));
        let e = &mut self.emitter;
        let is_shared = e.call("truncate_32", &[is_shared]);
        for reduction in 0..accumulators[0].len() {
            let merged = slice::from_ref(&accumulators[0][reduction]);
            let size = PtxValue::from(bytes(merged));
            for (own, &(row, column, inside)) in accumulators.iter().zip(cells) {
                let cell = e.mad(row, width, column);
                let slot = [
                    e.index("address", &[slots, cell, size]),
                    e.and(inside, is_shared),
                ];
                e.save(section, &own[reduction..=reduction], slot);
            }
            let (offset, stride) = (
                bytes(&accumulators[0][..reduction]),
                bytes(&accumulators[0]),
            );
            let (width, holes) = (e.index("low", &[width]), e.accumulator_holes(merged));
            let arguments = [
                slots,
                depth,
                width,
                size,
                is_shared,
                offset.into(),
                stride.into(),
            ];
            (e.splicer).run_filled(section, "reduce_columns", &arguments, &holes);
            self.shared_bytes = self.shared_bytes.max(bytes(merged) * THREADS * cells.len());
        }
        self.holes.extend(e.accumulator_holes(&accumulators[0]));
    }

    /// Emits a tile's stores, and its part of every reduction of each of `count` results.
    fn accumulate<'p>(
        &mut self,
        packs: &[Pack],
        count: usize,
        elements: impl Fn(usize, &TileValues) -> Elements<'p>,
    ) -> Vec<Vec<Accumulator>> {
        let (e, section) = (&mut self.emitter, self.tile);
        let (key, reductions) = (e.key, e.instructions(is_reduction));
        let sinks = e.instructions(|i| i.is_sink() && i.varies & key.reduced != 0);
        let roots: Vec<usize> = reductions.iter().map(|&at| key.code[at].args[0]).collect();
        // A heavy program computes its tile in parts, as a smaller tile would change the batches.
        let mut reduced = vec![TileValues::new(); roots.len()];
        for part in packs.chunks(key.tile.in_flight) {
            (reduced.iter().flatten()).for_each(|&earlier| e.splicer.force(earlier));
            let mut values = vec![None; key.code.len()];
            e.emit(section, part, [&sinks, &roots], &mut values);
            for (reduced, &root) in reduced.iter_mut().zip(&roots) {
                reduced.extend(values[root].iter().flatten());
            }
        }
        let of_result = |result: usize| {
            let accumulate = |(&reduction, values): (&usize, &TileValues)| {
                let accumulator = e.accumulator(reduction);
                e.accumulate(section, &accumulator, elements(result, values));
                accumulator
            };
            reductions.iter().zip(&reduced).map(accumulate).collect()
        };
        (0..count).map(of_result).collect()
    }

    /// Emits what follows the reductions, for each result and its accumulators.
    fn finish(&mut self, section: Section, results: &[Pack], accumulators: &[Vec<Accumulator>]) {
        let e = &mut self.emitter;
        let mut values = vec![None; e.key.code.len()];
        for (index, reduction) in e.instructions(is_reduction).into_iter().enumerate() {
            let each = accumulators.iter().map(|of| e.result(section, &of[index]));
            values[reduction] = Some(each.collect());
        }
        let sinks = e.instructions(|i| i.is_sink() && i.varies & e.key.reduced == 0);
        e.emit(section, results, [&sinks, &[]], &mut values);
    }
}
