//! Kernels that scatter through shared memory, and add the totals to the target in the end.

use super::Writer;
use crate::cuda::splice::{BEGIN, Value};
use crate::cuda::wiring::Pack;
use crate::plan::{Action, Instruction};
use evenkeel_ir::DType;
use evenkeel_kernels::walk::{self, BINS_AT_ONCE, BLOCK, EMPTY};
use std::mem::offset_of;

/// A step's one scatter.
#[derive(Clone, Copy)]
struct Scatter {
    /// The access of its target, and the instructions that give its indices and its values.
    target: usize,
    operands: [usize; 2],
    /// The type of the target, and the one in which values are added.
    stored: DType,
    wide: DType,
}

impl Writer<'_> {
    /// The block has `room` for so many bins, and `start` is the access of the target's old values.
    pub(super) fn bins(&mut self, room: usize, start: usize) {
        let code = &self.wiring.recipe.code;
        let scatter = code.iter().find_map(|i| match i.action {
            Action::ScatterAdd(target) => Some(Scatter {
                target,
                operands: [i.args[0], i.args[1]],
                stored: i.dtype,
                wide: code[i.args[1]].dtype,
            }),
            _ => None,
        });
        let scatter = scatter.expect("the step scatters");
        self.shared = (room + 1) * 8;
        let packs = self.flat(false);
        self.fill_bins(scatter, &packs);
        self.empty_bins(scatter, start);
    }

    fn fill_bins(&mut self, scatter: Scatter, packs: &[Pack]) {
        let (Scatter { target, wide, .. }, copy) = (scatter, self.handed("begin_copy"));
        let is_store = |i: &Instruction| i.is_sink() && i.action != Action::ScatterAdd(target);
        let stores = self.wiring.instructions(is_store);
        let mut columns = vec![None; self.wiring.recipe.code.len()];
        self.wire(self.tile, packs, &stores, &scatter.operands, &mut columns);
        let [indices, values] = (scatter.operands)
            .map(|operand| columns[operand].as_ref().expect("the operands are wired"));

        let w = &mut self.wiring;
        let (base, scale) = (w.base(target), 8 / scatter.stored.size());
        let kept = w
            .splicer
            .run(BEGIN, &format!("keep_none_{wide:?}"), &[], &[]);
        let [choose, add] = ["choose", "add_to_bin"].map(|name| format!("{name}_{wide:?}"));
        let mut now = kept.clone();
        for (at, point) in packs.iter().flat_map(|pack| &pack.points).enumerate() {
            let [address, live] = w.locate(target, point, indices[at], point.live);
            let bin = w.one("bin", &[address, live, base, scale.into()]);
            // Sorted indices crowd into another bin at each pack. Each probes another lane.
            if at % w.recipe.tile.lanes == 0 {
                let arguments = [now[0], now[1], bin, (at * 5).into()];
                now = w.splicer.run(self.tile, &choose, &arguments, &[]);
            }
            let arguments = [now[0], now[1], bin, values[at], copy];
            now = w.splicer.run(self.tile, &add, &arguments, &[]);
        }
        w.splicer.assign(self.tile, &kept, &now);
        let drain = w.splicer.section();
        w.splicer.run(drain, &format!("drain_{wide:?}"), &kept, &[]);
        self.holes.push(("drain", drain, None));
    }

    fn empty_bins(&mut self, scatter: Scatter, start: usize) {
        let (Scatter { stored, wide, .. }, shared) = (scatter, self.handed("begin_shared"));
        let w = &mut self.wiring;
        let mut field = |offset: usize, wide| w.splicer.parameter(offset / 8, wide);
        let pitch = field(offset_of!(walk::Bins, pitch), false);
        let copies = field(offset_of!(walk::Bins, copies), false);
        let totals = field(offset_of!(walk::Bins, totals), true);
        let (flush, finish) = (w.splicer.section(), w.splicer.section());
        let bin = w.splicer.register(flush, true);
        let arguments = [bin, pitch, copies, totals];
        w.splicer
            .run(flush, &format!("flush_{wide:?}"), &arguments, &[]);
        self.holes.push(("flush", flush, Some(bin)));

        let first = self.operand("finish", finish);
        let (w, size) = (&mut self.wiring, stored.size());
        let (len, is_shared) = (field!(w, Bins.len), w.one("truncate_32", &[shared]));
        let load = |turn: u32| {
            let bin = w.scale(turn as usize, BLOCK as usize, first);
            let (live, old) = (w.below(bin, len), w.offset_address(start, bin, size));
            let saved = [
                w.index("address", &[totals, bin, 8.into()])[0],
                w.and(live, is_shared),
            ];
            let loaded = [
                w.one("load_8", &saved),
                w.one(&format!("load_{size}"), &[old, live]),
            ];
            loaded.iter().for_each(|&value| w.splicer.force(value));
            (bin, live, saved, loaded)
        };
        let loads: Vec<_> = (0..BINS_AT_ONCE).map(load).collect();
        for (bin, live, [address, is_saved], [total, old]) in loads {
            let arguments = [
                w.index("low", &[bin])[0],
                live,
                pitch,
                copies,
                shared,
                total,
            ];
            let total = w
                .splicer
                .run(finish, &format!("total_{wide:?}"), &arguments, &[])[0];
            let old = w.one(&format!("cast_{stored:?}_{wide:?}"), &[old]);
            let sum = w.one(&format!("add_{wide:?}"), &[old, total]);
            let sum = w.one(&format!("cast_{wide:?}_{stored:?}"), &[sum]);
            let result = w.offset_address(scatter.target, bin, size);
            w.splicer
                .run(finish, &format!("store_{size}"), &[result, live, sum], &[]);
            w.splicer.run(
                finish,
                "store_8",
                &[address, is_saved, Value::Literal(EMPTY)],
                &[],
            );
        }
    }
}
