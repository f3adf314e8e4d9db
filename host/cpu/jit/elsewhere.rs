//! The architectures that have no back end.

use super::LoopKey;
use evenkeel_ir::Function;
use evenkeel_simd::Bases;
use evenkeel_simd::map::Operands;

/// It has no values. The field is private so that callers' code does not count as unreachable.
#[derive(Clone)]
pub(crate) struct Code(std::convert::Infallible);

impl Code {
    pub fn spill_bytes(&self) -> usize {
        match self.0 {}
    }

    pub unsafe fn run(&self, _: &Operands, _: Bases) {
        match self.0 {}
    }

    pub unsafe fn run_summing(&self, _: &Operands, _: Bases, _: *mut f32) {
        match self.0 {}
    }
}

pub(crate) fn lanes(_widest: usize) -> usize {
    1
}

pub(crate) fn supports(_: Function) -> bool {
    false
}

pub(crate) fn compile(_: &LoopKey) -> Option<Code> {
    None
}
