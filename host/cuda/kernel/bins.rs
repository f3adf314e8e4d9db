//! Kernels that scatter into bins in shared memory, and add the totals to the target in the end.

use super::KernelWriter;
use crate::cuda::emit::Pack;
use crate::cuda::layout::THREADS;
use crate::cuda::splice::{BEGIN, PtxValue};
use crate::plan::{Action, Instruction};
use evenkeel_ir::DType;
use evenkeel_kernels::mapping::{BINS_AT_ONCE, EMPTY};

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

impl KernelWriter<'_> {
    /// The block has `capacity` bins, and `start` is the access of the target's old values.
    pub(super) fn bins(&mut self, capacity: usize, start: usize) {
        let code = &self.emitter.key.code;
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
        self.shared_bytes = (capacity + 1) * 8;
        let packs = self.flat(false);
        self.add_to_bins(scatter, &packs);
        self.add_bins_to_target(scatter, start);
    }

    fn add_to_bins(&mut self, scatter: Scatter, packs: &[Pack]) {
        let (Scatter { target, wide, .. }, copy) = (scatter, self.passed("begin_copy", BEGIN));
        let (e, tile) = (&mut self.emitter, self.tile);
        let is_store = |i: &Instruction| i.is_sink() && i.action != Action::ScatterAdd(target);
        let (stores, mut values) = (e.instructions(is_store), vec![None; e.key.code.len()]);
        e.emit(tile, packs, [&stores, &scatter.operands], &mut values);
        let [indices, addends] =
            (scatter.operands).map(|at| values[at].as_ref().expect("the operands are computed"));

        let (base, scale) = (e.base(target), 8 / scatter.stored.size());
        let names = ["no_hot_bin", "choose_hot_bin", "add_to_bin", "drain"];
        let [none, choose, add, drain] = names.map(|name| format!("{name}_{wide:?}"));
        let carried = e.splicer.run(BEGIN, none, &[]);
        let mut hot = carried.clone();
        for (at, point) in packs.iter().flat_map(|pack| &pack.points).enumerate() {
            let [address, predicate] = e.locate(target, point, [indices[at], point.predicate]);
            let bin = e.call("bin", &[address, predicate, base, scale.into()]);
            // Sorted indices crowd into another bin at each pack. Each pack probes another lane.
            if at % e.key.tile.pack_len == 0 {
                hot = (e.splicer).run(tile, &choose, &[hot[0], hot[1], bin, (at * 5).into()]);
            }
            hot = (e.splicer).run(tile, &add, &[hot[0], hot[1], bin, addends[at], copy]);
        }
        e.splicer.assign(tile, &carried, &hot);
        let section = e.splicer.section();
        e.splicer.run(section, drain, &carried);
        self.holes.push(("drain", section, None));
    }

    fn add_bins_to_target(&mut self, scatter: Scatter, start: usize) {
        let (Scatter { stored, wide, .. }, split) = (scatter, self.passed("begin_split", BEGIN));
        let splicer = &mut self.emitter.splicer;
        let pitch = splicer.parameter(word!(Bins.pitch), false);
        let copies = splicer.parameter(word!(Bins.copies), false);
        let totals = splicer.parameter(word!(Bins.totals), true);
        let (flush, finish) = (splicer.section(), splicer.section());
        let bin = splicer.register(flush, true);
        splicer.run(
            flush,
            format!("flush_{wide:?}"),
            &[bin, pitch, copies, totals],
        );
        self.holes.push(("flush", flush, Some(bin)));

        let first = self.fill("finish", finish);
        let (e, size) = (&mut self.emitter, stored.size());
        let (len, is_split) = (e.word(word!(Bins.len)), e.call("truncate_32", &[split]));
        let load = |index: usize| {
            let bin = e.mad(index, THREADS, first);
            let (exists, old) = (e.below(bin, len), e.offset_address(start, bin, size));
            let address = e.index("address", &[totals, bin, 8.into()]);
            let global = [address, e.and(exists, is_split)];
            let total = e.call_now("load_8", &global);
            let old = e.call_now(format!("load_{size}"), &[old, exists]);
            (bin, exists, global, total, old)
        };
        let loads: Vec<_> = (0..BINS_AT_ONCE as usize).map(load).collect();
        for (bin, exists, [address, is_global], total, old) in loads {
            let arguments = [e.index("low", &[bin]), exists, pitch, copies, split, total];
            let total = e.splicer.run(finish, format!("total_{wide:?}"), &arguments)[0];
            let old = e.call(format!("cast_{stored:?}_{wide:?}"), &[old]);
            let sum = e.call(format!("add_{wide:?}"), &[old, total]);
            let sum = e.call(format!("cast_{wide:?}_{stored:?}"), &[sum]);
            let result = e.offset_address(scatter.target, bin, size);
            (e.splicer).run(finish, format!("store_{size}"), &[result, exists, sum]);
            let reset = [address, is_global, PtxValue::Literal(EMPTY)];
            e.splicer.run(finish, "store_8", &reset);
        }
    }
}
