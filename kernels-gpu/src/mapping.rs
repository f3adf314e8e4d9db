//! The parameters of each skeleton's thread mapping, which the host fills in.

/// Threads in a block, except where a long row that fits on chip has a block to itself.
pub const BLOCK: u32 = 256;
/// The bytes in which global memory is read and written.
pub const SECTOR: u32 = 32;
/// The bits of a bin to which nothing is added: -0, which changes no float. An integer starts from
/// the same bits, and has them taken off in the end.
pub const EMPTY: u64 = (-0f64).to_bits();
/// The bins that a thread turns into results at a time, a block's width apart.
pub const BINS_AT_ONCE: u32 = 4;

/// Defines structs of words, which are copied to a kernel as they are.
macro_rules! parameters {
    ($($item:item)*) => {$(
        #[derive(Clone, Copy, Debug, Default)]
        #[cfg_attr(feature = "bytemuck", derive(bytemuck::Pod, bytemuck::Zeroable))]
        #[repr(C)]
        $item
    )*};
}

parameters! {
    /// A divisor, with the multiplier and shift that divide by it.
    pub struct Divisor {
        /// The divisor.
        pub value: u64,
        /// The low bits of its scaled reciprocal.
        pub multiplier: u64,
        /// The scale.
        pub shift: u64,
    }

    /// The flat mapping. A thread keeps its phase within a period, and steps from one to the next.
    pub struct Flat {
        /// Blocks across a period.
        pub across: Divisor,
        /// Elements in a pack.
        pub pack_len: u64,
        /// Elements in a period.
        pub period: u64,
        /// Periods in all.
        pub periods: u64,
        /// Periods that a block takes.
        pub per_block: u64,
        /// Periods in a thread's tile.
        pub per_tile: u64,
        /// Positions of the outermost dimension in a period, if that is a whole number.
        pub advance: u64,
    }

    /// The flat mapping of a scatter, in which each block adds to its own bins in shared memory.
    pub struct Bins {
        /// The mapping of the updates, whose period is a block's packs.
        pub flat: Flat,
        /// The bins: one for each element of the target.
        pub len: u64,
        /// The copies of them, a power of two, which spread a warp's atomics.
        pub copies: u64,
        /// Words from one copy to the next.
        pub pitch: u64,
        /// The address of a total for each bin, which is [`EMPTY`] between launches.
        pub totals: u64,
        /// The address of a `u32` that is 0 between launches.
        pub ticket: u64,
    }

    /// The mapping for a transposed operand: a block takes a rectangle of a matrix.
    pub struct Transpose {
        /// Blocks across a matrix.
        pub across: Divisor,
        /// Blocks down a matrix.
        pub down: Divisor,
        /// The columns that a block takes.
        pub width: u64,
        /// The rows that it takes.
        pub height: u64,
    }

    /// The mapping in which a group of threads reduces each row.
    pub struct Rows {
        /// Blocks that share each row.
        pub splits: Divisor,
        /// The threads in a group: a power of two, or else whole warps that are the whole block.
        pub group: u64,
        /// The groups in a block, which take adjacent rows.
        pub groups: u64,
        /// The rows that a block takes.
        pub per_block: u64,
        /// Elements in a pack.
        pub pack_len: u64,
        /// Elements from one of a thread's packs to the next.
        pub pitch: u64,
        /// Elements of a row in a group's tile.
        pub per_tile: u64,
        /// How many rows ahead a group that holds its row prefetches, if at all.
        pub ahead: u64,
        /// The position at which a thread's loop ends: a whole number of tiles.
        pub end: u64,
        /// The bytes of the accumulators that a thread merges with another's.
        pub accumulator_bytes: u64,
        /// How the blocks combine their results.
        pub workspace: Workspace,
    }

    /// The mapping in which a block reduces adjacent columns, several rows at a time.
    pub struct Columns {
        /// Blocks across the columns.
        pub across: Divisor,
        /// Elements from one row of a block's tile to the next.
        pub pitch: Divisor,
        /// Blocks that share each column.
        pub splits: u64,
        /// The columns that a block takes.
        pub width: u64,
        /// The rows that it takes at a time.
        pub depth: u64,
        /// Elements in a pack.
        pub pack_len: u64,
        /// Rows in a block's tile.
        pub per_tile: u64,
        /// Rows in all.
        pub end: u64,
        /// The bytes of the accumulators that a thread merges with another's.
        pub accumulator_bytes: u64,
        /// How the blocks combine their results.
        pub workspace: Workspace,
    }

    /// Where blocks that share a result leave their parts of it.
    pub struct Workspace {
        /// The address of a `u32` for each set of such blocks, 0 between launches.
        pub tickets: u64,
        /// The address of a slot for each block's accumulators of each result.
        pub slots: u64,
    }
}

impl Divisor {
    /// For dividends below `2^(bits - 1)`, in arithmetic of `bits` bits.
    #[inline]
    pub fn new(value: u64, bits: u32) -> Self {
        let shift = value.next_power_of_two().ilog2();
        let excess = (1u128 << shift) - u128::from(value);
        let multiplier = ((excess << bits) / u128::from(value) + 1) as u64;
        Self {
            value,
            multiplier,
            shift: shift.into(),
        }
    }
}
