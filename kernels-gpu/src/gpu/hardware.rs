//! Single instructions that Rust has no name for.
//!
//! # Safety
//! For every unsafe function here: an address is aligned and valid for the access, in the state
//! space that the instruction names, and all 32 threads of a warp make a warp-wide call together.
#![cfg_attr(not(feature = "templates"), allow(dead_code))]

use core::arch::asm;

/// Defines functions of one instruction each, whose operands are named as their parameters are.
macro_rules! instructions {
    ($(
        $(#[$doc:meta])*
        $name:ident($($input:ident: $type:ty = $class:ident),*) $(-> $output:ty = $out:ident)?, $text:literal;
    )*) => {$(
        $(#[$doc])*
        #[inline(always)]
        pub unsafe fn $name($($input: $type),*) $(-> $output)? {
            $(let result: $output;)?
            // SAFETY: the caller guarantees a valid address, or that the whole warp makes the call.
            unsafe { asm!($text, $(out($out) result,)? $($input = in($class) $input,)* options(nostack)) };
            $(result as $output)?
        }
    )*};
}

instructions! {
    /// The value that thread `lane` of the warp has.
    shuffle(value: u32 = reg32, lane: u32 = reg32) -> u32 = reg32, "shfl.sync.idx.b32 {}, {value}, {lane}, 31, -1;";
    /// The threads of the warp whose `vote` is not 0.
    ballot(vote: u32 = reg32) -> u32 = reg32,
        "{{ .reg .pred p; setp.ne.u32 p, {vote}, 0; vote.sync.ballot.b32 {}, p, -1; }}";
    /// The threads of the warp that have the same key.
    match_any(key: u64 = reg64) -> u32 = reg32, "match.any.sync.b64 {}, {key}, -1;";
    /// Adds atomically, at an address in the shared state space.
    add_shared_f64(address: u32 = reg32, value: f64 = reg64), "red.shared.add.f64 [{address}], {value};";
    /// The same, for an integer.
    add_shared_i64(address: u32 = reg32, value: i64 = reg64), "red.shared.add.u64 [{address}], {value};";
    /// Stores at such an address.
    store_shared_32(address: u32 = reg32, value: u32 = reg32), "st.shared.b32 [{address}], {value};";
    /// The same, for 64 bits.
    store_shared_64(address: u32 = reg32, value: u64 = reg64), "st.shared.b64 [{address}], {value};";
    /// Loads from such an address.
    load_shared_32(address: u32 = reg32) -> u32 = reg32, "ld.shared.b32 {}, [{address}];";
    /// The same, for 64 bits.
    load_shared_64(address: u32 = reg32) -> u64 = reg64, "ld.shared.b64 {}, [{address}];";
    /// Prefetches global memory to L2.
    prefetch(address: u64 = reg64), "prefetch.global.L2 [{address}];";
    /// Begins a loop that the assembler must not unroll.
    keep_rolled(), ".pragma \"nounroll\";";
    /// Programmatic dependent launch: waits for the launch before this one, then lets the next start.
    wait_for_prior_launch(), "griddepcontrol.wait; griddepcontrol.launch_dependents;";
    /// An atomic increment, with acquire-release ordering across the GPU. It gives the old value.
    take_ticket(address: u64 = reg64) -> u32 = reg32, "atom.acq_rel.gpu.global.add.u32 {}, [{address}], 1;";
    /// Replaces `old` with `new` atomically, and gives what was there.
    compare_and_swap(address: u64 = reg64, old: i64 = reg64, new: i64 = reg64) -> i64 = reg64,
        "atom.global.cas.b64 {}, [{address}], {old}, {new};";
    /// The high half of a product.
    multiply_high(a: u64 = reg64, b: u64 = reg64) -> u64 = reg64, "mul.hi.u64 {}, {a}, {b};";
    /// `sum`, and the products of the bytes of two words.
    dot_bytes(a: u32 = reg32, b: u32 = reg32, sum: u32 = reg32) -> u32 = reg32, "dp4a.u32.u32 {}, {a}, {b}, {sum};";
    /// Two words as one.
    join(low: u32 = reg32, high: u32 = reg32) -> u64 = reg64, "mov.b64 {}, {{{low}, {high}}};";
}

/// A word's low and high halves.
#[inline(always)]
pub fn halves(value: u64) -> [u32; 2] {
    let (low, high);
    // SAFETY: it only moves registers.
    unsafe {
        asm!("mov.b64 {{{}, {}}}, {};", out(reg32) low, out(reg32) high, in(reg64) value, options(pure, nomem, nostack));
    }
    [low, high]
}

/// Loads `bytes` bytes, a power of two up to 16, of global memory.
///
/// It is not `.nc`, as the launch before may still be writing there when this one starts.
#[inline(always)]
pub unsafe fn load(address: u64, bytes: usize) -> [u32; 4] {
    let a;
    let [mut b, mut c, mut d] = [0; 3];
    // SAFETY: the caller guarantees that `address` is aligned and valid for `bytes` bytes.
    unsafe {
        match bytes {
            1 => {
                asm!("ld.global.u8 {}, [{}];", out(reg32) a, in(reg64) address, options(nostack))
            }
            2 => {
                asm!("ld.global.u16 {}, [{}];", out(reg32) a, in(reg64) address, options(nostack))
            }
            4 => {
                asm!("ld.global.b32 {}, [{}];", out(reg32) a, in(reg64) address, options(nostack))
            }
            8 => {
                asm!("ld.global.v2.b32 {{{}, {}}}, [{}];", out(reg32) a, out(reg32) b, in(reg64) address, options(nostack))
            }
            _ => asm!(
                "ld.global.v4.b32 {{{}, {}, {}, {}}}, [{}];",
                out(reg32) a, out(reg32) b, out(reg32) c, out(reg32) d, in(reg64) address, options(nostack),
            ),
        }
    }
    [a, b, c, d]
}

/// Stores `bytes` bytes, a power of two up to 16, in global memory.
#[inline(always)]
pub unsafe fn store(address: u64, bytes: usize, [a, b, c, d]: [u32; 4]) {
    // SAFETY: the caller guarantees that `address` is aligned and valid for `bytes` bytes.
    unsafe {
        match bytes {
            1 => asm!("st.global.u8 [{}], {};", in(reg64) address, in(reg32) a, options(nostack)),
            2 => asm!("st.global.u16 [{}], {};", in(reg64) address, in(reg32) a, options(nostack)),
            4 => asm!("st.global.b32 [{}], {};", in(reg64) address, in(reg32) a, options(nostack)),
            8 => {
                asm!("st.global.v2.b32 [{}], {{{}, {}}};", in(reg64) address, in(reg32) a, in(reg32) b, options(nostack))
            }
            _ => asm!(
                "st.global.v4.b32 [{}], {{{}, {}, {}, {}}};",
                in(reg64) address, in(reg32) a, in(reg32) b, in(reg32) c, in(reg32) d, options(nostack),
            ),
        }
    }
}

/// A number that the GPU can add to global memory atomically.
///
/// `f32` is left out: that atomic flushes subnormals, and a sum in it stalls at 2^24.
pub trait AtomicAdd: crate::number::Arithmetic + super::Plain {
    /// CUDA's `atomicAdd`.
    ///
    /// # Safety
    /// `target` is valid global memory, which nothing but atomics touches meanwhile.
    unsafe fn add_to(self, target: *mut Self);
}

macro_rules! impl_atomic_add {
    ($($type:ty: $class:ident, $text:literal;)*) => {$(
        impl AtomicAdd for $type {
            #[inline(always)]
            unsafe fn add_to(self, target: *mut Self) {
                // SAFETY: the caller guarantees that `target` is valid, and that only atomics touch it.
                unsafe { asm!($text, in(reg64) target, in($class) self, options(nostack)) };
            }
        }
    )*};
}

impl_atomic_add! {
    f64: reg64, "red.global.add.f64 [{}], {};";
    i64: reg64, "red.global.add.u64 [{}], {};";
    i32: reg32, "red.global.add.u32 [{}], {};";
    u32: reg32, "red.global.add.u32 [{}], {};";
}
