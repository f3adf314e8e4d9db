//! Batches for x86-64's baseline level, which needs the other levels' bits but not their speed.
//! Each has one copy of a reducer's terms, so that it takes little time to compile.

use super::vectors::{self, SINGLE};
use evenkeel_kernels::reduce::{Combine, Items, Term};

/// A batch of a row.
#[derive(Clone, Copy)]
pub(super) struct Row<'a, T>(pub &'a [T]);

impl<T: Copy> Items<T> for Row<'_, T> {
    #[cfg_attr(optimized, inline(always))]
    fn fold<A: Term>(self, how: Combine, term: impl Fn(T, i32) -> A) -> A {
        fold_row(how, self.0.len(), &|at| term(self.0[at], at as i32))
    }
}

#[inline(never)]
fn fold_row<A: Term>(how: Combine, len: usize, term: &dyn Fn(usize) -> A) -> A {
    if const { A::IS_FLOAT } {
        let terms = |at: isize, lane: usize| [term(lane.saturating_add_signed(at)); 2];
        crate::level::baseline(|simd| {
            vectors::fold::<_, A, SINGLE>(simd, how, len, |_, _| {}, terms)[0]
        })
    } else {
        fold_in_order(how, len, term)
    }
}

/// A batch of a column.
#[derive(Clone, Copy)]
pub(super) struct Column<'a, T>(pub &'a [T]);

impl<T: Copy> Items<T> for Column<'_, T> {
    const LOCKSTEP: bool = true;

    #[cfg_attr(optimized, inline(always))]
    fn fold<A: Term>(self, how: Combine, term: impl Fn(T, i32) -> A) -> A {
        fold_in_order(how, self.0.len(), &|at| term(self.0[at], at as i32))
    }
}

#[inline(never)]
fn fold_in_order<A: Term>(how: Combine, len: usize, term: &dyn Fn(usize) -> A) -> A {
    (1..len).fold(term(0), |total, at| how.apply(total, term(at)))
}
