//! The CPU device under the settings, limits and thread states of its process.
//!
//! All of those are process-wide, so each test runs its body in a child process.

use evenkeel::{Array, Device, Error, Result, arange};

use crate::harness::{assert_values, run_child, vector};

/// Enough elements for many tasks.
const LARGE: usize = 1 << 22;

/// Runs a test again in a new process for each of some environments, and says if this is one of those.
fn is_child(test: &str, environments: &[&[(&str, &str)]]) -> bool {
    const MARK: &str = "EVENKEEL_TEST_ENVIRONMENT";
    if std::env::var_os(MARK).is_some() {
        return true;
    }
    for environment in environments {
        let path = format!("{}::{test}", module_path!());
        run_child(&path, &[&[(MARK, "1")], *environment].concat());
    }
    false
}

fn large_sum() -> Result<()> {
    let sum = arange::<i64>(&Device::cpu(), LARGE)
        .eval()?
        .sum(..)
        .item()?;
    assert_eq!(sum as usize, LARGE * (LARGE - 1) / 2);
    Ok(())
}

#[test]
fn an_invalid_setting_is_an_error_that_names_it() {
    let settings = [
        [("EVENKEEL_THREADS", "100000000000")],
        [("EVENKEEL_THREADS", "abc")],
        [("EVENKEEL_THREADS", "0")],
        [("EVENKEEL_THREADS", "-2")],
        [("EVENKEEL_SIMD", "AVX3")],
    ];
    let environments = settings.each_ref().map(|each| &each[..]);
    if is_child(
        "an_invalid_setting_is_an_error_that_names_it",
        &environments,
    ) {
        let is_set = |[(name, value)]: &[(&str, &str); 1]| {
            std::env::var(name).is_ok_and(|set| set == *value)
        };
        let [expected] = settings.into_iter().find(is_set).unwrap();
        let cpu = Device::cpu();
        for error in [
            cpu.synchronize().err(),
            Array::<f32>::zeros(&cpu, [3]).err(),
            arange::<i32>(&cpu, LARGE).sum(..).item().err(),
            arange::<i32>(&cpu, 3).to_vec().err(),
        ] {
            let Some(Error::Setting { name, value, .. }) = error else {
                panic!("{error:?}")
            };
            assert_eq!((name, &*value), expected);
        }
    }
}

#[test]
fn a_valid_setting_takes_effect_in_any_letter_case() -> Result<()> {
    let settings = ["Baseline", "AVX2", "avx512", "NEON", ""]
        .map(|level| [("EVENKEEL_SIMD", level), ("EVENKEEL_THREADS", " 3")]);
    let environments = settings.each_ref().map(|each| &each[..]);
    if is_child(
        "a_valid_setting_takes_effect_in_any_letter_case",
        &environments,
    ) {
        large_sum()?;
        let name = Device::cpu().to_string();
        assert!(name.ends_with(", 3 threads)"), "{name}");
        #[cfg(target_arch = "x86_64")]
        {
            let has_avx2 = is_x86_feature_detected!("avx2") && is_x86_feature_detected!("bmi2");
            let cap = std::env::var("EVENKEEL_SIMD").unwrap();
            assert_eq!(name.contains("baseline"), cap == "Baseline" || !has_avx2);
            assert!(!(name.contains("avx512") && cap == "AVX2"), "{name}");
        }
    }
    Ok(())
}

/// Makes this thread flush subnormals and round toward zero, and gives its old and its new mode.
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
fn set_unusual_float_mode() -> (u32, u32) {
    use std::arch::asm;
    cfg_select! {
        target_arch = "x86_64" => {
            let (mut old, new) = (0u32, 0xffc0u32);
            // SAFETY: the thread that calls this does no floating-point arithmetic of its own.
            unsafe { asm!("stmxcsr [{}]", "ldmxcsr [{}]", in(reg) &mut old, in(reg) &new) };
            (old & !0x3f, new)
        }
        _ => {
            let (mut old, new) = (0u64, 0b111u64 << 22);
            // SAFETY: the thread that calls this does no floating-point arithmetic of its own.
            unsafe { asm!("mrs {0}, fpcr", "msr fpcr, {1}", inout(reg) old, in(reg) new) };
            (old as u32, new as u32)
        }
    }
}

#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
#[test]
fn no_threads_float_mode_changes_a_result() {
    fn check() {
        // The first large call is a copy, which starts the workers.
        let x = vector(&Device::cpu(), &vec![f32::MIN_POSITIVE; LARGE]);
        for (result, bits) in [
            (&x * 0.25, 1 << 21),
            ((&x + 1.0) / 3.0, 0x3eaa_aaab),
            (&x * 0.25 * 4.0, 1 << 23),
        ] {
            let values = result.to_vec().unwrap();
            assert!(values.iter().all(|value| value.to_bits() == bits));
        }
    }
    if is_child(
        "no_threads_float_mode_changes_a_result",
        &[&[("EVENKEEL_THREADS", "4")]],
    ) {
        let first = std::thread::spawn(|| {
            set_unusual_float_mode();
            check();
            let (kept, set) = set_unusual_float_mode();
            assert_eq!(kept, set, "the caller keeps its mode");
        });
        first.join().unwrap();
        check();
    }
}

#[cfg(target_os = "linux")]
mod linux {
    use super::*;
    use std::fs;
    use std::time::{Duration, Instant};

    /// A field of a `status` file under `/proc`.
    fn status(task: impl AsRef<std::path::Path>, field: &str) -> String {
        let text = fs::read_to_string(task.as_ref().join("status")).unwrap_or_default();
        let value = text.lines().find_map(|line| line.strip_prefix(field));
        value.unwrap_or_default().trim().to_owned()
    }

    /// Waits until there are so many workers, and each may use the main thread's processors.
    fn await_workers(count: usize) {
        const ALLOWED: &str = "Cpus_allowed_list:";
        let workers = || -> Vec<String> {
            let tasks = fs::read_dir("/proc/self/task")
                .unwrap()
                .map(|task| task.unwrap().path());
            let workers = tasks.filter(|task| status(task, "Name:").starts_with("evenkeel-"));
            workers.map(|task| status(task, ALLOWED)).collect()
        };
        let (expected, start) = (vec![status("/proc/self", ALLOWED); count], Instant::now());
        while workers() != expected {
            assert!(
                start.elapsed().as_secs() < 20,
                "{:?}, not {expected:?}",
                workers()
            );
            std::thread::sleep(Duration::from_millis(5));
        }
    }

    fn pin_this_thread() {
        // SAFETY: zeros are the empty set, and the call reads only that set.
        unsafe {
            let mut set = std::mem::zeroed();
            libc::CPU_SET(libc::sched_getcpu() as usize, &mut set);
            assert_eq!(libc::sched_setaffinity(0, size_of_val(&set), &set), 0);
        }
    }

    #[test]
    fn a_pinned_first_caller_does_not_pin_the_workers() -> Result<()> {
        let test = "linux::a_pinned_first_caller_does_not_pin_the_workers";
        if is_child(test, &[&[("EVENKEEL_THREADS", "")]]) {
            let threads = std::thread::available_parallelism().unwrap().get();
            let first = std::thread::spawn(|| {
                pin_this_thread();
                large_sum()
            });
            first.join().unwrap()?;
            assert!(
                Device::cpu()
                    .to_string()
                    .contains(&format!(", {threads} thread"))
            );
            await_workers(threads - 1);
        }
        Ok(())
    }

    /// As under `taskset`.
    #[test]
    fn a_process_that_starts_pinned_stays_so() {
        let test = "linux::a_process_that_starts_pinned_stays_so";
        let from_a_pinned_thread = std::thread::spawn(move || {
            pin_this_thread();
            is_child(test, &[&[("EVENKEEL_THREADS", "")]])
        });
        if from_a_pinned_thread.join().unwrap() {
            assert!(Device::cpu().to_string().ends_with(", 1 thread)"));
        }
    }

    #[test]
    fn a_forked_child_computes_with_workers_of_its_own() -> Result<()> {
        let test = "linux::a_forked_child_computes_with_workers_of_its_own";
        if !is_child(test, &[&[("EVENKEEL_THREADS", "3")]]) {
            return Ok(());
        }
        let x = vector(&Device::cpu(), &[1f32, 4.0]);
        for round in 0..6 {
            large_sum()?;
            // The workers are spinning at some forks, and asleep at others.
            std::thread::sleep(Duration::from_millis(round % 2 * 20));
            // SAFETY: the other threads are the idle workers and the test harness, which hold no lock.
            // The child ends without returning to the harness.
            unsafe {
                let child = libc::fork();
                if child == 0 {
                    libc::alarm(60);
                    let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
                        large_sum().unwrap();
                        assert_values(&(x.sqrt() - &x), &[0.0, -2.0]);
                        await_workers(2);
                    }));
                    libc::_exit(outcome.is_err().into());
                }
                let mut status = -1;
                assert_eq!((libc::waitpid(child, &mut status, 0), status), (child, 0));
            }
        }
        Ok(())
    }

    #[test]
    fn to_vec_takes_memory_back_from_the_pool() -> Result<()> {
        const BYTES: usize = 64 << 20;
        if !is_child("linux::to_vec_takes_memory_back_from_the_pool", &[&[]]) {
            return Ok(());
        }
        let cpu = Device::cpu();
        large_sum()?;
        drop([(); 3].map(|()| Array::<u8>::zeros(&cpu, [BYTES]).unwrap()));
        assert!(cpu.stats().bytes_pooled >= 2 * BYTES, "{:?}", cpu.stats());

        let kibibytes: usize = status("/proc/self", "VmSize:")
            .trim_end_matches(" kB")
            .parse()
            .unwrap();
        let limit = (kibibytes * 1024 + BYTES / 4) as _;
        let limit = libc::rlimit {
            rlim_cur: limit,
            rlim_max: limit,
        };
        // SAFETY: the call reads only `limit`.
        assert_eq!(unsafe { libc::setrlimit(libc::RLIMIT_AS, &limit) }, 0);
        let len = (BYTES + BYTES / 2) / size_of::<i64>();
        assert!(
            arange::<i64>(&cpu, len)
                .to_vec()?
                .into_iter()
                .eq(0..len as i64)
        );
        let too_many = arange::<i64>(&cpu, 4 * len).to_vec();
        assert!(matches!(too_many, Err(Error::OutOfMemory { .. })));
        Ok(())
    }

    /// Gives a seccomp action to each later request by this thread to make memory executable.
    #[cfg(target_arch = "x86_64")]
    fn on_executable_memory(action: u32) {
        use libc::{BPF_ABS, BPF_JEQ, BPF_JMP, BPF_JSET, BPF_LD, BPF_RET, BPF_W};
        let instruction = |code: u32, k: u32, jf: u8| libc::sock_filter {
            code: code as u16,
            jt: 0,
            jf,
            k,
        };
        let mut filter = [
            // The call's number is at offset 0, and its third argument at 32.
            instruction(BPF_LD | BPF_W | BPF_ABS, 0, 0),
            instruction(BPF_JMP | BPF_JEQ, libc::SYS_mprotect as u32, 3),
            instruction(BPF_LD | BPF_W | BPF_ABS, 32, 0),
            instruction(BPF_JMP | BPF_JSET, libc::PROT_EXEC as u32, 1),
            instruction(BPF_RET, action, 0),
            instruction(BPF_RET, libc::SECCOMP_RET_ALLOW, 0),
        ];
        let program = libc::sock_fprog {
            len: filter.len() as u16,
            filter: filter.as_mut_ptr(),
        };
        // SAFETY: the calls read only `program` and its filter.
        unsafe {
            assert_eq!(
                libc::prctl(libc::PR_SET_NO_NEW_PRIVS, 1u64, 0u64, 0u64, 0u64),
                0
            );
            assert_eq!(
                libc::prctl(
                    libc::PR_SET_SECCOMP,
                    u64::from(libc::SECCOMP_MODE_FILTER),
                    &program
                ),
                0
            );
        }
    }

    #[cfg(target_arch = "x86_64")]
    #[test]
    fn executable_memory_is_not_requested_again_once_refused() -> Result<()> {
        let test = "linux::executable_memory_is_not_requested_again_once_refused";
        if !is_child(test, &[&[], &[("EVENKEEL_TEST_LATE", "1")]]) {
            return Ok(());
        }
        let values: Vec<f32> = (0..48 * 160).map(|at| (at % 19) as f32).collect();
        let x = crate::harness::array(&Device::cpu(), &values, &[48, 160]);
        let each =
            |function: fn(f32) -> f32| values.iter().copied().map(function).collect::<Vec<_>>();
        if std::env::var_os("EVENKEEL_TEST_LATE").is_some() {
            assert_values(&(&x * 2.0 + 1.0), &each(|x| x * 2.0 + 1.0));
        }
        on_executable_memory(libc::SECCOMP_RET_ERRNO | libc::EPERM as u32);
        assert_values(&(x.sqrt() - 1.0), &each(|x| x.sqrt() - 1.0));

        on_executable_memory(libc::SECCOMP_RET_KILL_PROCESS);
        assert_values(&(&x * 2.0 + 1.0), &each(|x| x * 2.0 + 1.0));
        assert_values(&(&x / 3.0).floor(), &each(|x| (x / 3.0).floor()));
        assert_values(&x.square().sum(..), &[each(|x| x * x).iter().sum()]);
        let transposed: Vec<_> = (0..values.len())
            .map(|at| -values[at % 48 * 160 + at / 48])
            .collect();
        assert_values(&-x.transpose(), &transposed);
        // The precompiled loops at each width, with an operand that is constant along a row.
        for width in [1, 7, 16, 31, 32, 33, 65, 160] {
            let part = x.slice(evenkeel::s![.., ..width]);
            let rows = values.chunks(160);
            let less = rows.flat_map(|row| row[..width].iter().map(|&x| x < row[1]));
            assert_values(
                &part.less(x.slice(evenkeel::s![.., 1..2])),
                &less.collect::<Vec<_>>(),
            );
        }
        Ok(())
    }
}
