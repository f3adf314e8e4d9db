//! Snippets for each reducer at each of its types, and for moving an accumulator's registers.

use super::shared;
use super::skeletons::Spliced;
use crate::gpu::collective::{FromLane, reduce_group};
use crate::gpu::hardware::dot_bytes;
use crate::gpu::plain::unrolled;
use crate::reduce::{Combine, Items, Reducer, Term};
use crate::scalar::select;

/// A batch of a thread's elements, each with its predicate.
#[derive(Clone, Copy)]
struct Batch<T, const N: usize>([(T, bool); N]);

impl<T: Copy, const N: usize> Items<T> for Batch<T, N> {
    #[inline(always)]
    fn fold<A: Term>(self, how: Combine, term: impl Fn(T, i32) -> A) -> A {
        let (identity, combine) = (how.identity(), |a, b| how.apply(a, b));
        let mut tree = [identity; N];
        unrolled!(at in N => tree[at] = select(self.0[at].1, term(self.0[at].0, at as i32), identity));
        unrolled!(at in N / 2 => tree[at] = combine(tree[2 * at], tree[2 * at + 1]));
        unrolled!(at in N / 4 => tree[at] = combine(tree[2 * at], tree[2 * at + 1]));
        unrolled!(at in N / 8 => tree[at] = combine(tree[2 * at], tree[2 * at + 1]));
        unrolled!(at in N / 16 => tree[at] = combine(tree[2 * at], tree[2 * at + 1]));
        tree[0]
    }
}

/// Reduces elements that are packs of `pack_len`, `pitch` apart from position `start` on.
#[inline(always)]
fn reduce<R: Reducer<T>, T: Copy, const N: usize>(
    elements: [(T, bool); N],
    (start, pack_len, pitch): (i64, u32, i64),
) -> R::State {
    let pack = |at: i64| i64::from((at as u32).wrapping_shr(pack_len.trailing_zeros()));
    let within = |at: i64| i64::from(at as u32 & pack_len.wrapping_sub(1));
    let (accumulator, mut is_empty) = (R::summarize(Batch(elements)), true);
    unrolled!(at in N => is_empty &= !elements[at].1);
    // The `f64` variance measures from one of its elements. Narrower reducers need none.
    if size_of::<T>() == 8 && is_empty {
        return R::IDENTITY;
    }
    R::renumber(accumulator, |at| {
        start.wrapping_add(pack(at).wrapping_mul(pitch) + within(at))
    })
}

macro_rules! reducer_at {
    ($name:ident $reducer:ty; $($variant:ident $type:ty),*) => {$(
        const _: () = {
            type State = <$reducer as Reducer<$type>>::State;
            snippet!([identity_ $name _ $variant] () { <$reducer as Reducer<$type>>::IDENTITY });
            snippet!([merge_ $name _ $variant] (a: State, b: State) { <$reducer as Reducer<$type>>::merge(a, b) });
            snippet!([finish_ $name _ $variant] (state: State) { <$reducer as Reducer<$type>>::finish(state) });
            reducer_at!(@batches $name $variant $reducer, $type, 4 8 16);
        };
    )*};
    (@batches $name:ident $variant:ident $reducer:ty, $type:ty, $($count:tt)*) => {$(
        snippet!([reduce $count _ $name _ $variant] (elements: [($type, bool); $count], positions: (i64, u32, i64)) {
            reduce::<$reducer, $type, $count>(elements, positions)
        });
    )*};
}

macro_rules! each_reducer {
    ($($name:ident: $reducer:ty, $class:ident;)*) => {
        $(with_class!($class, reducer_at!($name $reducer));)*
    };
}
reducers!(each_reducer);

// Adds the bytes `start..end` of a pack to a sum, four at a time.
snippet!([add_bytes] (sum: u32, words: [u32; 4], start: i32, end: i32) {
    let below = |byte: i32| (1u32 << byte.clamp(0, 16)) - 1;
    let (mask, mut sum) = (below(end) & !below(start), sum);
    // The product moves each of four bits to the bottom of a byte.
    let weights = |word: usize| ((mask >> (4 * word)) & 15).wrapping_mul(0x20_4081) & 0x101_0101;
    unrolled!(word in 4 => sum = dot_bytes(words[word], weights(word), sum));
    sum
});

macro_rules! registers {
    ($($bits:tt $type:ty),*) => {$(
        snippet!([shuffle_ $bits] (value: $type, lane: u64) { FromLane::get(value, lane as u32) });
        snippet!([save_ $bits] (slot: u64, offset: u64, predicate: bool, value: $type) {
            if predicate { ((slot + offset) as *mut $type).write(value) }
        });
        snippet!([restore_ $bits] (slot: u64, offset: u64) { ((slot + offset) as *const $type).read() });
    )*};
}
registers!(32 u32, 64 u64);

snippet!([reduce_group] (group: u64, size: u64) { reduce_group(&mut Spliced(size), group as u32, shared()) });
