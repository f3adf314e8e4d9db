//! The stress test for programmatic dependent launch. Overlap stays off by default until it has
//! passed on hardware: `cudasim` checks that each kernel waits, but runs one at a time.

use std::fs;

use evenkeel::{Device, Result, arange, s};

use crate::harness::announce;
use crate::raw::check;
use crate::simulator::{self, gpu};

/// Enqueues dependent launches with no wait and no poisoning, which would come between them.
///
/// Each round sums a matrix, moves every element to another block's part, and adds 1 and the error
/// in that sum. It writes to the buffer that the round before read. So a stale read or an early
/// write spoils every later round.
fn run_chain(device: &Device, side: usize, rounds: usize) -> Result<()> {
    let len = side * side;
    let mut x = arange::<i32>(device, len).reshape([side, side]).eval()?;
    for round in 0..rounds {
        let sum = match round % 3 {
            0 => x.sum(..).eval()?,
            axis => x.sum(axis - 1).eval()?.sum(..).eval()?,
        };
        let error = sum - (len * (len - 1) / 2 + len * round) as i64;
        // Four rounds put each element back in its place.
        let moved = match round % 2 {
            0 => x.slice(s![..;-1, ..;-1]),
            _ => x.transpose(),
        };
        x = (moved + 1 + error.not_equal(0).cast::<i32>()).eval()?;
    }
    let wrong = (x.to_vec()?.into_iter().zip(rounds as i32..))
        .filter(|(found, expected)| found != expected)
        .count();
    assert_eq!(wrong, 0, "of {side} by {side}, after {rounds} rounds");
    Ok(())
}

fn stress(overlaps: bool) -> Result<()> {
    let device = gpu();
    if !device.to_string().contains("cudasim") {
        // On an H100 the larger matrices should take from 20 to 100 us a launch.
        let mut sides = [70, 1000, 2900, 5000].into_iter();
        return sides.try_for_each(|side| run_chain(&device, side, 1200));
    }
    run_chain(&device, 150, 12)?;
    assert!(simulator::modules().len() >= 5);
    for module in simulator::modules() {
        let ptx = fs::read_to_string(module).unwrap();
        assert_eq!(ptx.contains("griddepcontrol.wait"), overlaps);
    }
    Ok(())
}

/// Whether the GPU is Hopper or later, and the driver is for CUDA 12.3 or later.
fn can_overlap() -> bool {
    const COMPUTE_CAPABILITY_MAJOR: u32 = 75;
    let (mut major, mut version) = (0, 0);
    // SAFETY: each call writes an integer through a valid pointer.
    unsafe {
        check(cu!(cuInit(0)));
        let to = &raw mut major;
        check(cu!(cuDeviceGetAttribute(to, COMPUTE_CAPABILITY_MAJOR, 0)));
        check(cu!(cuDriverGetVersion(&raw mut version)));
    }
    major >= 9 && version >= 12030
}

on_gpu! {
    with ("EVENKEEL_TUNING", "");
    fn dependent_launches_are_right_by_default_with_no_overlap() {
        stress(false)?;
    }

    with ("EVENKEEL_TUNING", "overlap=1");
    fn dependent_launches_are_right_with_overlap() {
        match can_overlap() {
            true => stress(true)?,
            false => announce("SKIPPED the overlap stress test: it needs Hopper and CUDA 12.3"),
        }
    }
}
