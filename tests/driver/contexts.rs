//! Several GPUs, and other libraries in the same process.

use std::ptr::null_mut;
use std::thread;

use evenkeel::cust::sys::{self, CUcontext};
use evenkeel::{Array, Device, Error, Result, eval, s};

use crate::harness::{assert_fails, assert_values, vector};
use crate::simulator::{check, gpu};

pub fn current() -> CUcontext {
    let mut context = null_mut();
    // SAFETY: it writes a handle through a valid pointer.
    check(unsafe { sys::cuCtxGetCurrent(&mut context) });
    context
}

/// Runs `work` with a new context, which is not the primary one, current.
pub fn in_foreign_context<T>(work: impl FnOnce(CUcontext) -> T) -> T {
    let mut context = null_mut();
    // SAFETY: the context is this function's own, and is not used after it is destroyed.
    unsafe {
        check(sys::cuInit(0));
        check(sys::cuCtxCreate_v2(&mut context, 0, 0));
        let result = work(context);
        check(sys::cuCtxDestroy_v2(context));
        result
    }
}

#[test]
fn another_librarys_current_context_is_left_as_it_was() -> Result<()> {
    let use_the_gpu = |expected| {
        let unchanged = || assert_eq!(current(), expected);
        let device = gpu();
        unchanged();
        let mut x = vector(&device, &[1f32, 2., 3.]);
        unchanged();
        x.assign(s![0], x.sum(..))?;
        unchanged();
        assert_values(&x, &[6., 2., 3.]);
        assert_fails(x.take(0, 3).eval(), &["index 3"]);
        assert_fails(Array::<u8>::zeros(&device, [1 << 50]), &["out of memory"]);
        unchanged();
        drop((x, device));
        unchanged();
        Ok(())
    };
    use_the_gpu(null_mut())?;
    in_foreign_context(use_the_gpu)
}

simulated! {
    with ("CUDASIM_DEVICES", "2");
    fn two_gpus_work_side_by_side() {
        let [first, second] = [Device::cuda(0)?, Device::cuda(1)?];
        assert!(first != second && second == Device::cuda(1)?);
        assert_eq!(Device::cuda(2), Err(Error::NoGpu { ordinal: 2, count: 2 }));

        let a = vector(&first, &[1f32; 9000]);
        let b = (a.to_device(&second)? * 2.0).eval()?;
        thread::scope(|scope| {
            for pair in [[(&a, 9000.0), (&b, 18_000.0)], [(&b, 18_000.0), (&a, 9000.0)]] {
                scope.spawn(move || {
                    for (x, total) in pair.repeat(4) {
                        assert_eq!(x.sum(..).item(), Ok(total));
                    }
                });
            }
        });
        assert_fails((&a + &b).eval(), &["different devices", "cuda:0", "cuda:1"]);
        assert_fails(eval((a.sum(..), b.sum(..))), &["different devices"]);
        assert_values(&(b.to_device(&first)? - &a).max(..), &[1.]);

        drop((a, first));
        assert_values(&b.min(..), &[2.]);
    }
}
