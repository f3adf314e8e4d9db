//! Several GPUs, and other libraries in the same process.

use std::ptr::null_mut;
use std::sync::Barrier;
use std::thread;

use evenkeel::{Array, Device, Error, Result, eval, s};

use crate::harness::{assert_fails, assert_values, counting, vector};
use crate::raw::{Opaque, check, current, in_foreign_context, in_primary_context, new_stream};
use crate::simulator::{Trace, gpu};

fn use_the_gpu_and_keep(context: Opaque) -> Result<()> {
    let unchanged = || assert_eq!(current(), context);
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
}

on_gpu! {
    fn another_librarys_current_context_is_left_as_it_was() {
        use_the_gpu_and_keep(null_mut())?;
        in_foreign_context(use_the_gpu_and_keep)?;
    }

    fn kernels_outlive_the_last_handle_and_serve_every_stream() {
        let compilations_after_a_sum = |device: Device| {
            assert_values(&counting(&device, &[5]).sum(..), &[10.]);
            device.stats().compilations
        };
        assert_eq!(compilations_after_a_sum(gpu()), 1);
        assert_eq!(compilations_after_a_sum(gpu()), 1);
        // SAFETY: the stream is never destroyed.
        let on_stream = unsafe { Device::cuda_on_stream(0, new_stream().cast())? };
        assert_eq!(compilations_after_a_sum(on_stream), 1);
    }

    fn threads_that_want_one_kernel_compile_it_once() {
        let (device, start) = (gpu(), Barrier::new(4));
        let x = counting(&device, &[3]);
        thread::scope(|scope| {
            for _ in 0..4 {
                scope.spawn(|| {
                    start.wait();
                    assert_values(&x.square(), &[0., 1., 4.]);
                });
            }
        });
        assert_eq!(device.stats().compilations, 1);
    }
}

/// Starts a compilation whose assembler waits, and looks into the module cache meanwhile.
#[cfg(unix)]
#[test]
fn the_module_cache_is_not_locked_during_a_compilation() -> Result<(), Box<dyn std::error::Error>> {
    use crate::simulator;
    use std::{fs, os::unix::fs::PermissionsExt, time::Duration};

    let name = "the_module_cache_is_not_locked_during_a_compilation";
    let path = &format!("{}::{name}", module_path!());
    if simulator::is_child() {
        let (device, assembler) = (gpu(), std::env::var("CUDASIM_PTXAS")?);
        let (x, started) = (counting(&device, &[3]), format!("{assembler}.started"));
        let compiling = thread::spawn(move || assert_values(&x.square(), &[0., 1., 4.]));
        while !fs::exists(&started)? {
            thread::sleep(Duration::from_millis(5));
        }
        assert_eq!(device.stats().compilations, 0);
        fs::remove_file(started)?;
        compiling.join().unwrap();
        assert_eq!(device.stats().compilations, 1);
    } else if simulator::is_present(path) {
        let assembler = std::env::temp_dir().join(format!("evenkeel-as-{}", std::process::id()));
        let script = "#!/bin/sh\ntouch \"$0.started\"\n\
            for _ in $(seq 200); do [ -e \"$0.started\" ] && sleep 0.1; done\nexit 0\n";
        fs::write(&assembler, script)?;
        fs::set_permissions(&assembler, fs::Permissions::from_mode(0o700))?;
        simulator::run(path, &[("CUDASIM_PTXAS", assembler.to_str().unwrap())]);
        fs::remove_file(assembler)?;
    }
    Ok(())
}

simulated! {
    with ("CUDASIM_PTXAS", "");
    with ("CUDASIM_FAIL", "cuModuleUnload:1");
    fn an_evicted_kernel_is_unloaded_at_the_second_try_after_its_stream_has_gone() {
        let stream = new_stream();
        // SAFETY: the stream is destroyed after the device and its array have gone.
        unsafe {
            let device = Device::cuda_on_stream(0, stream.cast())?;
            counting(&device, &[3]).exp().eval()?;
            drop(device);
            check(in_primary_context(|| cu!(cuStreamDestroy_v2(stream))));
        }
        let device = gpu();
        let x = counting(&device, &[3]);
        // As many kernels as the cache holds, which their plans keep loaded.
        let evict = || {
            (0..512).try_for_each(|bits| {
                let step = |y, bit: u32| if bits >> bit & 1 == 1 { y + &x } else { y * &x };
                (0..9).fold(x.abs(), step).eval().map(drop)
            })
        };
        let trace = Trace::of(&device, evict)?.1;
        let waits: Vec<_> = trace.events("sync").map(|wait| &wait["what"]).collect();
        assert_eq!(waits, ["unload", "stream"], "the last is the trace's own");
    }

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
