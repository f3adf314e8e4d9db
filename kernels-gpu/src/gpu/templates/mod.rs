//! The text that the host splices into kernels.
//!
//! A **skeleton** is a whole kernel with holes. A **snippet** is a function whose arguments and
//! results are registers named `arg0`, `result0` and so on, which the splicer replaces with its own.
//!
//! # Safety
//! None of these runs as it is. The host gives each snippet arguments of its types, gives a memory
//! access a valid address wherever its predicate holds, and puts a collective where the whole warp or
//! block reaches it.

/// Marks where the host puts the code called `$name`, and passes a register to that code.
macro_rules! hole {
    ($name:ident $(, $value:expr)?) => {
        hole!(@emit $name $(, " {}", $value)?)
    };
    (@emit $name:ident $(, $text:literal, $value:expr)?) => {
        core::arch::asm!(concat!("// hole ", stringify!($name) $(, $text)?) $(, in(reg64) u64::from($value))?, options(nostack))
    };
}

/// Defines a snippet, named by joining `$part`s.
macro_rules! snippet {
    ([$($part:tt)*] ($($argument:ident: $type:ty),*) $body:block) => {
        export!([$($part)*] {
            #[allow(unused_variables)]
            let arguments = &mut $crate::gpu::templates::Arguments(0);
            $(let $argument: $type = $crate::gpu::Plain::map(<$type as $crate::gpu::Plain>::BLANK, arguments);)*
            // SAFETY: the host gives valid addresses, and calls a collective from every thread.
            #[allow(unused_unsafe)]
            let results = unsafe { $body };
            $crate::gpu::Plain::map(results, &mut $crate::gpu::templates::Results(0));
        });
    };
}

mod bins;
mod functions;
mod index;
mod memory;
mod reducers;
mod scatter;
mod skeletons;

use super::plain::Registers;
use core::arch::asm;

/// Runs `$text` with the number `$count` holds, which the compiler knows after inlining.
macro_rules! numbered {
    ($count:expr, $text:literal, $($operand:tt)*) => {
        numbered!(@match $count, $text, ($($operand)*);
            0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19 20 21 22 23 24 25 26 27 28 29 30 31 32 33 34 35 36 37)
    };
    (@match $count:expr, $text:literal, $operand:tt; $($number:literal)*) => {
        // SAFETY: it only moves a register. A number past the last leaves a panic in the PTX, which
        // the build refuses.
        unsafe {
            $count += 1;
            match $count - 1 {
                $($number => numbered!(@one $text, $number, $operand),)*
                _ => unreachable!(),
            }
        }
    };
    (@one $text:literal, $number:literal, ($($operand:tt)*)) => {
        asm!($text, $($operand)*, number = const $number, options(nostack, nomem))
    };
}

/// Reads the arguments in order.
struct Arguments(u32);

impl Registers for Arguments {
    #[inline(always)]
    fn b32(&mut self, _: u32) -> u32 {
        let value;
        numbered!(self.0, "mov.b32 {}, arg{number};", out(reg32) value);
        value
    }

    #[inline(always)]
    fn b64(&mut self, _: u64) -> u64 {
        let value;
        numbered!(self.0, "mov.b64 {}, arg{number};", out(reg64) value);
        value
    }
}

/// Writes the results in order.
struct Results(u32);

impl Registers for Results {
    #[inline(always)]
    fn b32(&mut self, value: u32) -> u32 {
        numbered!(self.0, "mov.b32 result{number}, {};", in(reg32) value);
        value
    }

    #[inline(always)]
    fn b64(&mut self, value: u64) -> u64 {
        numbered!(self.0, "mov.b64 result{number}, {};", in(reg64) value);
        value
    }
}

/// The generic address of the shared memory that the splicer declares.
#[inline(always)]
fn shared() -> u64 {
    let address;
    // SAFETY: it only takes an address.
    unsafe {
        asm!("cvta.shared.u64 {}, shared;", out(reg64) address, options(pure, nomem, nostack))
    };
    address
}

/// The address of element `index` of that memory, in the shared state space.
#[inline(always)]
fn cell<T>(index: u32) -> u32 {
    let start: u32;
    // SAFETY: it only takes an address.
    unsafe { asm!("mov.u32 {}, shared;", out(reg32) start, options(pure, nomem, nostack)) };
    start.wrapping_add(index.wrapping_mul(size_of::<T>() as u32))
}
