//! Expressions that are cloned, evaluated and dropped on several threads. They are small, for Miri.

use std::sync::Barrier;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;

use evenkeel::{Array, Device, Expr, concat, s};

use crate::harness::{run_alone, vector};

/// Runs `work` on a clone of `value` in each of three threads, which race to drop the last.
fn race<T: Clone + Send>(value: T, work: impl Fn(usize, T) + Sync) {
    let (start, work) = (&Barrier::new(3), &work);
    thread::scope(|scope| {
        for (thread, value) in vec![value; 3].into_iter().enumerate() {
            scope.spawn(move || {
                start.wait();
                work(thread, value);
            });
        }
    });
}

#[test]
fn any_thread_can_drop_a_graph_last() {
    let x = vector(&Device::cpu(), &[1, 2]);
    let twice = &x + &x;
    let wide = concat([&twice, &twice, &twice, &x.slice(s![..;-1])], 0);
    let error = &wide + x;
    race((twice, wide, error), |thread, (twice, wide, error)| {
        let own = &twice * thread as i32 + wide.max(..);
        drop((twice, wide));
        assert!(error.clone().infer_shape().is_err());
        assert_eq!(own.infer_shape().unwrap(), [2]);
    });
}

#[test]
fn threads_can_clone_the_only_reference() {
    let only = vector(&Device::cpu(), &[1, 2]) + 1;
    race(&only, |thread, only: &Expr<i32>| match thread {
        0 => assert_eq!(only.to_vec().unwrap(), [2, 3]),
        _ => assert_eq!((only + only).infer_shape().unwrap(), [2]),
    });
}

#[test]
fn the_last_owner_writes_in_place_after_the_others_have_read() {
    let x = vector(&Device::cpu(), &[1, 2]).expand_dims(0).eval();
    race(x.unwrap(), |thread, mut x: Array<i32>| {
        assert_eq!(x.to_vec().unwrap(), [1, 2]);
        let values = [thread as i32; 2];
        x.copy_from_slice(&values).unwrap();
        assert_eq!(x.to_vec().unwrap(), values);
    });
}

#[test]
fn a_thread_can_free_more_nodes_than_it_keeps() {
    let x = Expr::from(vector(&Device::cpu(), &[1]));
    let chain = (0..300).fold(x, |x, _| x + 1);
    race(chain, |_, chain| {
        assert_eq!((chain + 1).infer_shape().unwrap(), [1]);
    });
}

#[test]
#[cfg_attr(miri, ignore = "it needs a process of its own")]
fn no_count_is_lost_between_threads() -> std::process::ExitCode {
    const CALLS: u64 = 200_000;
    let path = concat!(module_path!(), "::no_count_is_lost_between_threads");
    run_alone(path, |cpu| {
        let x = vector(cpu, &[1, 2]);
        let (before, done) = (cpu.stats(), AtomicBool::new(false));
        let call = || assert_eq!((&x + &x).eval().unwrap().len(), 2);
        let mut calls = CALLS;
        thread::scope(|scope| {
            scope.spawn(|| {
                (0..CALLS).for_each(|_| call());
                done.store(true, Relaxed);
            });
            while !done.load(Relaxed) {
                call();
                calls += 1;
            }
        });
        assert_eq!(cpu.stats().launches - before.launches, calls);
        assert_eq!(cpu.stats().bytes_held, before.bytes_held);
        drop(x);
        assert_eq!(cpu.stats().bytes_held, 0);
    })
}

/// Each of these differs from the one before in only one detail.
#[test]
fn a_recent_plan_is_not_taken_for_a_lookalike() {
    let cpu = Device::cpu();
    let (x, y) = (vector(&cpu, &[1, 2, 3, 4]), vector(&cpu, &[10, 20, 30, 40]));
    let (p, q) = (&x + 1, &x + 100);
    let square = x.reshape([2, 2]);
    let cases: [(Expr<i32>, &[i32]); 12] = [
        (&x * &y, &[10, 40, 90, 160]),
        (&x * &x, &[1, 4, 9, 16]),
        (&p * &q, &[202, 306, 412, 520]),
        (&p * &p, &[4, 9, 16, 25]),
        (3 - &x, &[2, 1, 0, -1]),
        (&x - 3, &[-2, -1, 0, 1]),
        (p.slice(s![..2]), &[2, 3]),
        (p.slice(s![2..]), &[4, 5]),
        (square.transpose(), &[1, 3, 2, 4]),
        (square.slice(s![..;-1]), &[3, 4, 1, 2]),
        (x.take(0, vector(&cpu, &[3, 0])), &[4, 1]),
        (y.take(0, vector(&cpu, &[1, 1])), &[20, 20]),
    ];
    for (expr, expected) in cases.iter().chain(cases.iter().rev()) {
        for _ in 0..2 {
            assert_eq!(expr.eval().unwrap().to_vec().unwrap(), *expected);
        }
    }
    assert!(x.take(0, vector(&cpu, &[3, 4])).eval().is_err());
}
