//! Many threads share one device and the same arrays.

use std::sync::{Barrier, Mutex};
use std::thread;

use evenkeel::{Array, Device, Result, s};
use rayon::prelude::*;

use crate::harness::{array, vector};

on_each_device!(
    alone: sixteen_threads_share_a_device_and_its_arrays,
    a_rayon_pool_shares_a_device_and_its_arrays,
    an_array_can_be_dropped_while_its_thread_exits,
);

const THREADS: usize = 16;

struct Fixture {
    values: Vec<f32>,
    shared: Array<f32>,
    /// The bits of a sum that rounds, as one thread alone computes it.
    rounded: u32,
    /// Arrays that one thread leaves for another to check and drop.
    handed_over: Mutex<Vec<(Array<f32>, f32)>>,
}

impl Fixture {
    fn new(device: &Device) -> Result<Self> {
        // Enough for several blocks on a GPU, and for several tasks on the CPU.
        let rows = if device.is_cuda() { 2000 } else { 60_000 };
        let values: Vec<f32> = (0..rows * 8).map(|at| (at % 13) as f32).collect();
        let shared = array(device, &values, &[rows, 8]);
        Ok(Self {
            rounded: shared.sqrt().sum(..).item()?.to_bits(),
            values,
            shared,
            handed_over: Mutex::default(),
        })
    }

    fn work(&self, job: usize) -> Result<()> {
        let (x, scale) = (&self.shared, (job % 3) as f32);
        assert_eq!(x.sqrt().sum(..).item()?.to_bits(), self.rounded);
        let column: f32 = self.values.iter().skip(job % 8).step_by(8).sum();
        assert_eq!((x * scale).sum(0).to_vec()?[job % 8], column * scale);

        let mut own = x.clone();
        own.assign(s![job], -1.0)?;
        own.scatter_add(0, vector(x.device(), &[job as i32; 2]), -scale)?;
        assert_eq!(own.min(..).item()?, -1.0 - 2.0 * scale);
        let bad = x.take(0, vector(x.device(), &[-1 - job as i32])).eval();
        assert!(
            bad.unwrap_err()
                .to_string()
                .contains(&format!("index -{}", job + 1))
        );

        let mut handed_over = self.handed_over.lock().unwrap();
        let previous = handed_over.pop();
        handed_over.push((own, -1.0 - 2.0 * scale));
        drop(handed_over);
        if let Some((theirs, least)) = previous {
            assert_eq!(theirs.min(..).item()?, least);
        }
        if job.is_multiple_of(7) {
            x.device().trim()?;
        }
        Ok(())
    }

    fn close(self) -> Result<()> {
        let device = self.shared.device().clone();
        assert!(self.shared.to_vec()? == self.values);
        drop(self);
        assert_eq!(device.stats().bytes_held, 0);
        Ok(())
    }
}

fn sixteen_threads_share_a_device_and_its_arrays(device: &Device) -> Result<()> {
    let (fixture, start) = (Fixture::new(device)?, Barrier::new(THREADS));
    thread::scope(|scope| {
        for thread in 0..THREADS {
            let (fixture, start) = (&fixture, &start);
            scope.spawn(move || {
                start.wait();
                (0..3).for_each(|round| fixture.work(round * THREADS + thread).unwrap());
            });
        }
    });
    fixture.close()
}

fn a_rayon_pool_shares_a_device_and_its_arrays(device: &Device) -> Result<()> {
    let fixture = Fixture::new(device)?;
    let pool = rayon::ThreadPoolBuilder::new().num_threads(THREADS);
    let jobs = (0..2 * THREADS).into_par_iter();
    let all = || jobs.try_for_each(|job| fixture.work(job));
    pool.build().unwrap().install(all)?;
    fixture.close()
}

fn an_array_can_be_dropped_while_its_thread_exits(device: &Device) {
    struct Last(Array<f32>);
    impl Drop for Last {
        fn drop(&mut self) {
            assert_eq!(self.0.sum(..).item(), Ok(6.0));
        }
    }
    thread_local!(static KEPT: std::cell::Cell<Option<Last>> = const { std::cell::Cell::new(None) });

    let x = vector(device, &[1f32, 2., 3.]);
    let keep = move || {
        KEPT.set(Some(Last(x.clone())));
        assert_eq!(x.max(..).item(), Ok(3.0));
    };
    thread::spawn(keep).join().unwrap();
    assert_eq!(device.stats().bytes_held, 0);
}
