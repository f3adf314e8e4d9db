//! Launch parameters, as data.
//!
//! The defaults come from counting bytes in flight on an H100, and have not been timed on a GPU.
//! `EVENKEEL_TUNING="name=value,.."` overrides them, so that a benchmark can sweep them.

use crate::{Error, Result};

macro_rules! tuning {
    ($($(#[$doc:meta])* $name:ident = $default:expr, $allowed:expr;)*) => {
        pub(super) struct Tuning {
            $($(#[$doc])* pub $name: usize,)*
        }

        impl Tuning {
            pub fn from_environment() -> Result<Self> {
                let mut tuning = Self { $($name: $default),* };
                let settings = std::env::var("EVENKEEL_TUNING").unwrap_or_default();
                for setting in settings.split(',').filter(|setting| !setting.is_empty()) {
                    match setting.split_once('=').map(|(name, value)| (name, value.parse())) {
                        $(Some((stringify!($name), Ok(value))) if $allowed.contains(&value) => tuning.$name = value,)*
                        _ => {
                            let allowed = concat!($(" ", stringify!($name), " in ", stringify!($allowed), ";"),*);
                            return Err(Error::Tuning { setting: setting.into(), allowed });
                        }
                    }
                }
                Ok(tuning)
            }
        }
    };
}

tuning! {
    /// Elements in a thread's tile, for a light program that stores them.
    map_elements = 16, [4, 8, 16, 32];
    /// The same, for one that reduces them.
    reduce_elements = 16, [4, 8, 16, 32];
    /// The most packed elements of up to 4 bytes that a thread takes of a row that fits on chip, if more
    /// threads can share the row.
    row_elements = 32, [16, 32, 64];
    /// How many blocks per multiprocessor ahead a resident row's threads prefetch, if at all.
    blocks_ahead = 2, 0..=16;
    /// Blocks per multiprocessor, when blocks share the elements of a reduction. Registers let from 2 to
    /// 8 run at once, and most of those divide the default, which then leaves no thin last wave.
    reduce_blocks = 12, 1..=32;
    /// The same, for a scatter through bins. Each block flushes them all, so these are one wave.
    bin_blocks = 3, 1..=32;
    /// The most tiles that a thread takes while it holds a broadcast operand in registers.
    broadcast_iterations = 16, 1..=64;
    /// The fewest updates for each bin in each copy that a block makes of a scatter's bins.
    bin_items = 4, 1..=1_000_000;
    /// Whether to use programmatic dependent launch, on Hopper and later. It is off until the stress
    /// test in `tests/driver/overlap.rs` has passed on hardware.
    overlap = 0, [0, 1];
    /// Bits of index arithmetic where 32 would do. Tests set 64 to reach that code with small arrays.
    index_bits = 32, [32, 64];
}
