//! Combines float terms in vectors that have the same number of lanes at every SIMD level.

use super::tree::{BLOCK, LANES, Machine, Tree};
use core::mem::transmute_copy;
use evenkeel_kernels::reduce::{Combine, Term};
use fearless_simd::prelude::*;
use fearless_simd::{f32x16, f64x8};

/// Only the first term of each item is combined.
pub(super) const SINGLE: u8 = 0;
/// Both terms are summed.
pub(super) const DOUBLE: u8 = 1;
/// The first term is summed, and the square of the second. That square must be exact, as some
/// levels fuse it with the addition and some do not.
pub(super) const SQUARES: u8 = 2;
/// The first term is combined with no care for NaN, and the second is summed as a NaN check.
pub(super) const CHECKED: u8 = 3;

/// The vector whose lanes are `lane(0)` and on.
#[cfg_attr(optimized, inline(always))]
pub(super) fn from_fn<S: Simd, V: SimdFloat<S>, A: Term, const N: usize>(
    simd: S,
    lane: impl Fn(usize) -> A,
) -> V {
    assert!(size_of::<[A; N]>() == size_of::<V::Array>());
    let mut lanes = [A::EMPTY_SUM; N];
    let mut index = 0;
    while index < N {
        lanes[index] = lane(index);
        index += 1;
    }
    // SAFETY: the sizes are equal, a `Term` has no padding, and any bits are valid floats.
    V::load_array(simd, unsafe { transmute_copy(&lanes) })
}

/// [`Combine::apply`] on each lane. The compiler does not keep a scalar one's totals in vectors.
#[cfg_attr(optimized, inline(always))]
fn combined<S: Simd, V: SimdFloat<S>>(how: Combine, a: V, b: V) -> V {
    let (greater, lesser) = (a.simd_gt(b).select(a, b), a.simd_lt(b).select(a, b));
    match how {
        Combine::Add => a + b,
        Combine::Max => a.simd_eq(a).select(greater, a),
        Combine::Min => a.simd_eq(a).select(lesser, a),
        Combine::NanMax => b.simd_eq(b).select(greater, a),
        Combine::NanMin => b.simd_eq(b).select(lesser, a),
    }
}

/// [`combined`] for lanes that are not NaN, in one instruction.
#[cfg_attr(optimized, inline(always))]
pub(super) fn combined_numbers<S: Simd, V: SimdFloat<S>>(how: Combine, a: V, b: V) -> V {
    match how {
        Combine::Add => a + b,
        Combine::Max | Combine::NanMax => a.max(b),
        Combine::Min | Combine::NanMin => a.min(b),
    }
}

/// Combines a vector of each of two terms. In an array they would not stay in registers.
struct Pairs<S, V, const MODE: u8> {
    how: Combine,
    identity: (V, V),
    simd: S,
}

impl<S: Simd, V: SimdFloat<S>, const MODE: u8> Machine for Pairs<S, V, MODE> {
    type Vector = (V, V);

    #[cfg_attr(optimized, inline(always))]
    fn clear(&mut self, to: &mut (V, V)) {
        *to = self.identity;
    }

    #[cfg_attr(optimized, inline(always))]
    fn copy(&mut self, to: &mut (V, V), from: (V, V)) {
        *to = from;
    }

    #[cfg_attr(optimized, inline(always))]
    fn combine(&mut self, to: &mut (V, V), a: (V, V), b: (V, V)) {
        *to = if const { MODE == SINGLE } {
            (combined(self.how, a.0, b.0), a.1)
        } else {
            (combined_numbers(self.how, a.0, b.0), a.1 + b.1)
        };
    }

    #[cfg_attr(optimized, inline(always))]
    fn halve<const N: usize>(&mut self, total: &mut (V, V), _: (V, V)) {
        let upper = (
            total.0.rotate_elements_left::<N>(),
            total.1.rotate_elements_left::<N>(),
        );
        self.combine(total, *total, upper);
    }
}

impl<S: Simd, V: SimdFloat<S>, const MODE: u8> Pairs<S, V, MODE> {
    /// The terms of the `N` items from a position on.
    #[cfg_attr(optimized, inline(always))]
    fn load<A: Term, const N: usize>(
        &self,
        terms: &impl Fn(isize, usize) -> [A; 2],
        at: isize,
    ) -> (V, V) {
        macro_rules! term {
            ($which:literal) => {
                from_fn::<S, V, A, N>(
                    self.simd,
                    #[cfg_attr(optimized, inline(always))]
                    |lane| terms(at, lane)[$which],
                )
            };
        }
        if const { MODE == SINGLE } {
            (term!(0), self.identity.1)
        } else {
            (term!(0), term!(1))
        }
    }

    /// Adds terms to running totals.
    #[cfg_attr(optimized, inline(always))]
    fn accumulate(&mut self, totals: &mut (V, V), terms: (V, V)) {
        if const { MODE == SQUARES } {
            *totals = (totals.0 + terms.0, terms.1.mul_add(terms.1, totals.1));
        } else {
            self.combine(totals, *totals, terms);
        }
    }
}

/// Combines the two float `terms` of each position below `len`, as `MODE` says. It calls `prefetch`
/// with the start and the length of each block.
///
/// `terms` takes the position of a vector and a lane. The last vector ends at `len`, so its first
/// lanes may be at negative positions, from `len - LANES` on, whose terms are ignored.
#[cfg_attr(optimized, inline(always))]
pub(super) fn fold<S: Simd, A: Term, const MODE: u8>(
    simd: S,
    how: Combine,
    len: usize,
    prefetch: impl Fn(isize, usize),
    terms: impl Fn(isize, usize) -> [A; 2],
) -> [A; 2] {
    if const { size_of::<A>() == 4 } {
        by_vectors::<S, f32x16<S>, A, LANES, MODE>(simd, how, len, prefetch, terms)
    } else {
        by_vectors::<S, f64x8<S>, A, { LANES / 2 }, MODE>(simd, how, len, prefetch, terms)
    }
}

/// `f32` follows a [`Tree`]. `f64` has the bits to spare for four running totals, which let each
/// square be fused with its addition.
#[cfg_attr(optimized, inline(always))]
fn by_vectors<S: Simd, V: SimdFloat<S>, A: Term, const N: usize, const MODE: u8>(
    simd: S,
    how: Combine,
    len: usize,
    prefetch: impl Fn(isize, usize),
    terms: impl Fn(isize, usize) -> [A; 2],
) -> [A; 2] {
    let splat = |value: A| {
        assert!(size_of::<A>() == size_of::<V::Element>());
        // SAFETY: the sizes are equal, a `Term` has no padding, and any bits are a valid float.
        V::splat(simd, unsafe { transmute_copy::<A, V::Element>(&value) })
    };
    let identity = (splat(how.identity()), splat(A::EMPTY_SUM));
    let machine = &mut Pairs::<S, V, MODE> {
        how,
        identity,
        simd,
    };
    let mut tree = Tree {
        totals: [identity; 2],
        halves: [identity; 2],
    };
    let (lanes, last, mut at) = (N as isize, len as isize - N as isize, 0);
    // All is read in order: a jump would stop the processor's own prefetcher.
    while at + (BLOCK as isize - 1) * lanes < last {
        prefetch(at, BLOCK * N);
        macro_rules! push {
            ($($position:literal $total:expr),*) => {$(
                let vector = machine.load::<A, N>(&terms, at + $position * lanes);
                if const { N == LANES } {
                    tree.push_to_block(machine, $position, vector);
                } else {
                    machine.accumulate(&mut $total, vector);
                }
            )*};
        }
        push!(0 tree.totals[0], 1 tree.totals[1], 2 tree.halves[0], 3 tree.halves[1]);
        if const { N == LANES } {
            tree.end_block(machine);
        }
        at += BLOCK as isize * lanes;
    }
    if const { N == LANES } {
        tree.start_rest(machine);
    }
    macro_rules! push_to_rest {
        ($vector:expr) => {
            let vector = $vector;
            if const { N == LANES } {
                tree.push_to_rest(machine, vector);
            } else {
                machine.accumulate(&mut tree.halves[0], vector);
            }
        };
    }
    while at < last {
        push_to_rest!(machine.load::<A, N>(&terms, at));
        at += lanes;
    }
    let numbers = from_fn::<S, V, A, N>(simd, |lane| A::small(lane as u8));
    let is_new = numbers.simd_ge(splat(A::small((len.wrapping_neg() % N) as u8)));
    let (first, second) = machine.load::<A, N>(&terms, last);
    push_to_rest!((
        is_new.select(first, identity.0),
        is_new.select(second, identity.1)
    ));
    let total = if const { N == LANES } {
        tree.finish(machine)
    } else {
        let ([mut total, b], [mut rest, d]) = (tree.totals, tree.halves);
        let (a, c) = (total, rest);
        machine.combine(&mut total, a, b);
        machine.combine(&mut rest, c, d);
        let a = total;
        machine.combine(&mut total, a, rest);
        machine.halve::<4>(&mut total, rest);
        machine.halve::<2>(&mut total, rest);
        machine.halve::<1>(&mut total, rest);
        total
    };
    // Adding -0 changes nothing. Reading a lane of `total` itself would make the compiler split that
    // lane off every vector that was ever copied to it.
    let [first, second] = [
        total.0 + splat(A::NEGATIVE_ZERO),
        total.1 + splat(A::NEGATIVE_ZERO),
    ];
    // SAFETY: `A` is the float type that has the size of a lane.
    unsafe { [transmute_copy(&first[0]), transmute_copy(&second[0])] }
}
