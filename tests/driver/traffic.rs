//! What kernels read, write and allocate, as the driver counts it, and the machine code they become.

use std::path::Path;
use std::process::Command;

use evenkeel::{Array, Device, Element, Expr, Number, Result, arange, eval, f16, s, uniform};

use crate::harness::{announce, assert_values, counting, vector};
use crate::simulator::{self, Trace, gpu};

#[path = "../../examples"]
#[allow(dead_code, reason = "each example has a `main`")]
mod programs {
    pub mod leaf_probabilities;
    pub mod match_matrix;
}

const OVERLAP: (&str, &str) = ("EVENKEEL_TUNING", "overlap=1");

fn random(device: &Device, seed: u64, shape: &[usize]) -> Array<f32> {
    uniform(device, seed, shape).eval().unwrap()
}

/// The tracker's match matrix, the leaf probabilities, and the chain into a mean.
fn main_jobs(device: &Device) -> Result<(Expr<i32>, Expr<f32>, Expr<f32>)> {
    let ids = |len| arange::<i32>(device, len).eval();
    let gate = random(device, 1, &[20, 20]).less(0.5).eval()?;
    let (tracks, cells, dp) = (ids(20)?, ids(300)?, random(device, 2, &[300]));
    let (a, b) = (random(device, 3, &[100_003]), random(device, 4, &[100_003]));
    Ok((
        programs::match_matrix::matches(&tracks, &tracks, &gate),
        programs::leaf_probabilities::probabilities(&*ids(1024)?, &cells, &*ids(300)?, &dp),
        a.safe_div(&b).sigmoid().mean(..),
    ))
}

/// Asserts one launch, which allocates and writes little but its result, with at most one atomic per block.
#[track_caller]
fn assert_one_pass<T: Element>(device: &Device, x: &Expr<T>) -> Trace {
    let (result, trace) = Trace::of(device, || x.eval()).unwrap();
    let (bytes, blocks) = (result.len() * size_of::<T>(), trace.blocks());
    assert_eq!(trace.count("launch"), 1, "{trace:?}");
    assert!(
        trace.total("alloc", "bytes") <= bytes + bytes / 8 + 128,
        "{trace:?}"
    );
    assert!(
        trace.total("launch", "global_bytes_written") <= bytes + 64 * blocks,
        "{trace:?}"
    );
    assert!(
        trace.total("launch", "global_atomics") <= blocks,
        "{trace:?}"
    );
    assert_eq!(trace.total("launch", "local_bytes"), 0, "{trace:?}");
    trace
}

/// Threads past the end of a row may read its last elements again.
#[track_caller]
fn assert_reads_once(trace: &Trace, bytes: usize) {
    let read = trace.total("launch", "global_bytes_read");
    assert!(
        (bytes..=bytes + bytes / 8).contains(&read),
        "{bytes} bytes: {trace:?}"
    );
}

/// Asserts that a count of 32-byte sectors is at most 1.15 times what so many bytes fill.
#[track_caller]
fn assert_few_sectors(sectors: usize, bytes: usize, shape: [usize; 2]) {
    let ratio = (sectors * 32) as f64 / bytes as f64;
    assert!((1.0..=1.15).contains(&ratio), "{ratio} at {shape:?}");
}

fn ones<T: Number>(device: &Device, shape: [usize; 2]) -> Result<Array<T>> {
    Array::<f32>::full(device, 1.0, shape)?.cast().eval()
}

fn check_column_sectors<T: Number>(device: &Device) -> Result<()> {
    for columns in [
        3, 33, 63, 65, 101, 127, 129, 187, 249, 257, 373, 751, 1025, 2047, 9999,
    ] {
        let shape = [(1_000_000 / columns) | 1, columns];
        let x = ones::<T>(device, shape)?;
        let trace = Trace::of(device, || x.max(0).eval())?.1;
        assert_few_sectors(
            trace.total("launch", "sectors_read"),
            x.len() * size_of::<T>(),
            shape,
        );
    }
    Ok(())
}

fn check_transposed_sectors<T: Number>(device: &Device) -> Result<()> {
    for shape in [[141, 193], [193, 255], [257, 141], [321, 323]] {
        let (a, b) = (
            ones::<T>(device, shape)?,
            ones::<T>(device, [shape[1], shape[0]])?,
        );
        for (inputs, x) in [(1, b.transpose()), (2, &a + b.transpose())] {
            let (trace, bytes) = (assert_one_pass(device, &x), a.len() * size_of::<T>());
            assert_few_sectors(trace.total("launch", "sectors_read"), inputs * bytes, shape);
            assert_few_sectors(trace.total("launch", "sectors_written"), bytes, shape);
        }
    }
    Ok(())
}

/// What a CUDA tool prints, or `None` if it is not installed.
fn tool(name: &str, arguments: &[&str], file: &Path) -> Option<String> {
    let output = Command::new(name).args(arguments).arg(file).output().ok()?;
    let printed = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    assert!(output.status.success(), "{printed}");
    Some(printed)
}

/// The assembler's report on a module, and its machine code.
fn assemble(ptx: &Path) -> Option<(String, String)> {
    let cubin = ptx.with_extension("cubin");
    let report = tool("ptxas", &["-arch=sm_90", "-v", "-o", cubin.to_str()?], ptx)?;
    Some((report, tool("nvdisasm", &["--print-code"], &cubin)?))
}

/// Asserts of each module loaded so far that it has no stack frame or spill, that it has each of
/// `instructions`, and that with overlap on it waits for the launch before it ahead of any global access.
fn assert_machine_code(instructions: &[&str]) {
    let modules = simulator::modules();
    assert!(!modules.is_empty());
    for module in modules {
        let Some((report, code)) = assemble(&module) else {
            return announce(
                "SKIPPED a check of machine code: it needs ptxas and nvdisasm on PATH",
            );
        };
        let clean = " 0 bytes stack frame, 0 bytes spill stores, 0 bytes spill loads";
        assert!(report.contains(clean), "{report}");
        let early = code.split_once("ACQBULK").map(|(early, _)| early);
        assert_eq!(early.is_some(), std::env::var_os(OVERLAP.0).is_some());
        let early = early.unwrap_or_default();
        for access in [" LDG", " STG", " LD.", " ST.", " ATOMG", " RED", " CCTL"] {
            assert!(!early.contains(access), "an early{access} in {module:?}");
        }
        for instruction in instructions {
            assert!(code.contains(instruction), "no {instruction} in {module:?}");
        }
    }
}

simulated! {
    with OVERLAP;
    fn the_main_jobs_are_one_pass_each_and_spill_nothing() {
        let device = gpu();
        let (matches, leaves, chain) = main_jobs(&device)?;
        assert_one_pass(&device, &matches);
        assert_one_pass(&device, &leaves);
        let trace = assert_one_pass(&device, &chain);
        assert!(trace.blocks() > 1);
        assert_reads_once(&trace, 8 * 100_003);
        assert_machine_code(&[]);
    }

    fn contiguous_maps_load_and_store_128_bits() {
        let device = gpu();
        let (a, b) = (counting(&device, &[5003]), counting(&device, &[5003]));
        let (halves, doubles) = (vector(&device, &[f16::ONE; 5003]), vector(&device, &[1f64; 5003]));
        assert_reads_once(&assert_one_pass(&device, &a.safe_div(&b)), 8 * 5003);
        assert_one_pass(&device, &a.sigmoid());
        assert_one_pass(&device, &evenkeel::where_(a.less(&b), &a, &b));
        assert_one_pass(&device, &halves.square());
        assert_one_pass(&device, &(doubles + 1.0));
        assert_machine_code(&["LDG.E.128", "STG.E.128"]);
    }

    fn columns_of_odd_rows_touch_few_extra_sectors() {
        let device = gpu();
        check_column_sectors::<f16>(&device)?;
        check_column_sectors::<f32>(&device)?;
        check_column_sectors::<f64>(&device)?;
    }

    with OVERLAP;
    fn transposing_odd_sides_touches_few_extra_sectors() {
        let device = gpu();
        check_transposed_sectors::<f32>(&device)?;
        check_transposed_sectors::<f64>(&device)?;
        assert_machine_code(&[]);
    }

    fn a_large_mask_among_small_operands_touches_few_extra_sectors() {
        let device = gpu();
        for shape in [[1024, 512], [701, 751]] {
            let [rows, columns] = shape.map(|len| arange::<i32>(&device, len).eval().unwrap());
            let matches = rows.expand_dims(1).equal(&columns).cast::<f32>();
            let [mask, other] = [1, 2].map(|seed| random(&device, seed, &shape).less(0.5).eval().unwrap());
            // A second mask leaves the mapping as it is, so the difference is that mask's.
            let [with, without] = [&mask & &other, other.into()]
                .map(|mask| assert_one_pass(&device, &evenkeel::where_(mask, &matches, -1f32)));
            assert_eq!(with.blocks(), without.blocks());
            let read = with.total("launch", "sectors_read") - without.total("launch", "sectors_read");
            assert_few_sectors(read, mask.len(), shape);
        }
    }

    fn a_row_that_fits_on_chip_is_read_once() {
        let device = gpu();
        for shape in [[2000, 3], [100, 33], [20, 1000], [3, 16_000]] {
            let x = random(&device, 1, &shape);
            for result in [x.softmax(-1), x.log_softmax(-1), x.logsumexp(-1), x.var(-1, 1)] {
                let (_, trace) = Trace::of(&device, || result.eval())?;
                assert_eq!(trace.count("launch"), 1, "{trace:?}");
                assert_reads_once(&trace, 4 * x.len());
            }
        }
        // So many rows are asked for ahead.
        let x = random(&device, 1, &[41, 2501]);
        assert_reads_once(&assert_one_pass(&device, &x.softmax(-1)), 4 * x.len());
    }

    fn several_outputs_read_their_input_once() {
        let device = gpu();
        let x = random(&device, 1, &[300, 200]);
        let maps = Trace::of(&device, || eval((x.exp(), x.less(0.5), &x * 2.0)))?.1;
        let mixed = Trace::of(&device, || eval((x.sum(..), x.argmax(..), x.square())))?.1;
        let rows = Trace::of(&device, || eval((x.mean(1), x.var(1, 0), x.max(1))))?.1;
        for trace in [maps, mixed, rows] {
            assert_eq!(trace.count("launch"), 1, "{trace:?}");
            assert_reads_once(&trace, 4 * x.len());
        }
    }

    fn a_gather_fuses_into_a_reduction() {
        let device = gpu();
        let table = random(&device, 1, &[50, 64]);
        let picks = (random(&device, 2, &[1000]) * 50.0).cast::<i32>().eval()?;
        // The first wait allocates the word that a bad index would set.
        assert!(picks.max(..).item()? < 50);
        assert_one_pass(&device, &table.take(0, &picks).square().sum(1));
        assert_one_pass(&device, &table.take_or(0, &picks, 0.0).sum(..));
    }

    fn a_small_write_to_a_large_target_costs_little() {
        let device = gpu();
        let mut target = Array::from_slice(&device, &vec![1f32; 1 << 22], [1 << 22])?;
        let picks = vector(&device, &[7, 4_000_000, 7]);
        let scatter = Trace::of(&device, || target.scatter_add(0, &picks, 1.0))?.1;
        let assign = Trace::of(&device, || target.assign(s![8..10], target.slice(s![6..8])))?.1;
        for trace in [scatter, assign] {
            let moved = ["global_bytes_read", "global_bytes_written"].map(|field| trace.total("launch", field));
            let other = ["alloc", "copy", "memset"].map(|kind| trace.total(kind, "bytes"));
            assert!(moved.iter().chain(&other).sum::<usize>() < 8192, "{trace:?}");
        }
        assert_values(&target.slice(s![6..11]), &[1., 3., 1., 3., 1.]);
    }

    fn equal_indices_are_combined_before_the_atomic() {
        const LEN: usize = 1 << 15;
        let device = gpu();
        for (distinct, most) in [(1, LEN / 128), (4, LEN / 8)] {
            let picks = arange::<i32>(&device, LEN).safe_rem(distinct).eval()?;
            // Too many for shared memory.
            let mut bins = Array::<f32>::zeros(&device, [LEN])?;
            let trace = Trace::of(&device, || bins.scatter_add(0, &picks, 1.0))?.1;
            assert!(trace.total("launch", "global_atomics") <= most, "{trace:?}");
            assert_eq!(bins.to_vec()?[0], LEN as f32 / distinct as f32);
        }
    }

    with OVERLAP;
    fn a_block_adds_to_each_element_of_a_small_target_once() {
        const LEN: usize = 1 << 19;
        let device = gpu();
        for (len, touched) in [(1024, 1024), (1024, 64), (6143, 4096)] {
            let picks = arange::<i32>(&device, LEN).safe_rem(touched as i32).eval()?;
            let mut bins = Array::<f32>::zeros(&device, [len])?;
            let trace = Trace::of(&device, || bins.scatter_add(0, &picks, 1.0))?.1;
            assert_eq!(trace.count("launch"), 1, "{trace:?}");
            // Each block also draws a ticket.
            let atomics = trace.total("launch", "global_atomics") - trace.blocks();
            assert!(atomics <= trace.blocks() * touched && atomics <= LEN / 8, "{trace:?}");
            assert_eq!(bins.to_vec()?[..touched], vec![(LEN / touched) as f32; touched]);
        }
        assert_machine_code(&[]);
    }

    fn explain_nan_downloads_only_single_elements() {
        let device = gpu();
        let x = counting(&device, &[100, 200]);
        let loss = (&x / &x).softmax(1).mean(0);
        let (report, trace) = Trace::of(&device, || loss.explain_nan())?;
        assert_eq!(report.unwrap().nan.site.op, "div");
        assert!(trace.total("copy", "bytes") < 400, "{trace:?}");
    }
}
