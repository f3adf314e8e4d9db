//! The order in which the vectors of a batch of `f32` are combined. The compiled loops run it on
//! vectors, and the JIT runs it on registers to emit the same additions.
//!
//! A batch is blocks of four vectors, and then a rest of one to four. For the longest, the depth is 2
//! within a block, 7 across the blocks of one of two totals, 1 across those, and 4 across the lanes.
//! The rest counts as a block.

/// The vectors in a block.
pub const BLOCK: usize = 4;
/// The lanes of a vector, at every SIMD level.
pub const LANES: usize = 16;

/// The operations that a [`Tree`] is made of. Each overwrites `to`.
pub trait Machine {
    /// A vector, or the register that holds one.
    type Vector: Copy;
    /// Sets each lane to the identity.
    fn clear(&mut self, to: &mut Self::Vector);
    /// Copies a vector.
    fn copy(&mut self, to: &mut Self::Vector, from: Self::Vector);
    /// Combines two vectors, lane by lane.
    fn combine(&mut self, to: &mut Self::Vector, a: Self::Vector, b: Self::Vector);
    /// Combines the first `N` lanes of `total` with the next `N`. It may overwrite `spare`.
    fn halve<const N: usize>(&mut self, total: &mut Self::Vector, spare: Self::Vector);
}

/// The partial results of a batch.
pub struct Tree<V> {
    /// The two totals that take blocks alternately, starting with the first.
    pub totals: [V; 2],
    /// The halves of the current block. The first also takes the rest.
    pub halves: [V; 2],
}

impl<V: Copy> Tree<V> {
    /// Starts a batch.
    #[cfg_attr(optimized, inline(always))]
    pub fn start(&mut self, machine: &mut impl Machine<Vector = V>) {
        machine.clear(&mut self.totals[0]);
        machine.clear(&mut self.totals[1]);
    }

    /// Takes the vector at a position in a block.
    #[cfg_attr(optimized, inline(always))]
    pub fn push_to_block(&mut self, machine: &mut impl Machine<Vector = V>, at: usize, vector: V) {
        let half = &mut self.halves[at / 2];
        match at % 2 {
            0 => machine.copy(half, vector),
            _ => machine.combine(half, *half, vector),
        }
    }

    /// Ends a block, after its four vectors.
    #[cfg_attr(optimized, inline(always))]
    pub fn end_block(&mut self, machine: &mut impl Machine<Vector = V>) {
        let ([next, other], [block, spare]) = (&mut self.totals, &mut self.halves);
        machine.combine(block, *block, *spare);
        machine.copy(spare, *next);
        machine.copy(next, *other);
        machine.combine(other, *spare, *block);
    }

    /// Starts the rest, after the last block.
    #[cfg_attr(optimized, inline(always))]
    pub fn start_rest(&mut self, machine: &mut impl Machine<Vector = V>) {
        machine.clear(&mut self.halves[0]);
    }

    /// Takes a vector of the rest. The last one ends at the batch's end, and has the identity in
    /// the lanes that the vector before it covers.
    #[cfg_attr(optimized, inline(always))]
    pub fn push_to_rest(&mut self, machine: &mut impl Machine<Vector = V>, vector: V) {
        let rest = &mut self.halves[0];
        machine.combine(rest, *rest, vector);
    }

    /// Returns a vector whose first lane is the batch's result.
    #[cfg_attr(optimized, inline(always))]
    pub fn finish(&mut self, machine: &mut impl Machine<Vector = V>) -> V {
        let ([next, other], [total, spare]) = (self.totals, &mut self.halves);
        machine.combine(total, next, *total);
        machine.combine(total, *total, other);
        machine.halve::<8>(total, *spare);
        machine.halve::<4>(total, *spare);
        machine.halve::<2>(total, *spare);
        machine.halve::<1>(total, *spare);
        *total
    }
}
