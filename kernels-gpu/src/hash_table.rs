//! A lock-free hash table with linear probing, which gives equal indices one slot in a sparse scatter.

/// What an unused slot holds.
pub const VACANT: i64 = -1;

/// Inserts `key` unless it is present, and returns its slot. A negative key has slot -1.
///
/// `exchange(slot)` must atomically put `key` in the slot if it is [`VACANT`], and return what it
/// held. `slots` is a power of two above the number of keys.
#[inline(always)]
pub fn insert(key: i64, slots: i64, exchange: impl Fn(i64) -> i64) -> i64 {
    if key < 0 {
        return -1;
    }
    let mixed = (key as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    let mut slot = mixed.rotate_left(32) as i64;
    loop {
        slot &= slots - 1;
        let held = exchange(slot);
        if held == VACANT || held == key {
            return slot;
        }
        slot += 1;
    }
}
