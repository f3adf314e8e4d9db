//! `arange`, `uniform` and `normal`.

use evenkeel::{Device, Expr, Result, bf16, f16, normal, s, uniform};

use crate::harness::{assert_values, boundary_sizes};
use crate::model::{Dtype, Op, Term, check};

on_each_device!(
    arange_counts_in_every_number_type,
    uniform_stays_below_one_with_the_same_bits_everywhere,
    uniform_is_even_and_uncorrelated,
    normal_has_the_right_shares_and_no_infinity,
    a_draw_depends_only_on_its_seed_and_position,
);

const DRAWS: usize = 40_000;

/// Asserts that a count of `DRAWS` trials is within five standard deviations of its mean.
#[track_caller]
fn assert_share(count: usize, probability: f64) {
    let mean = DRAWS as f64 * probability;
    let deviation = (mean * (1.0 - probability)).sqrt();
    assert!(
        (count as f64 - mean).abs() < 5.0 * deviation,
        "{count} where {mean} was expected"
    );
}

fn arange_counts_in_every_number_type(device: &Device) {
    for dtype in Dtype::FLOATS.into_iter().chain(Dtype::INTEGERS) {
        check(device, &Term::source(Op::Arange, dtype, &[5000]));
    }
    for size in boundary_sizes() {
        check(device, &Term::source(Op::Arange, Dtype::I32, &[size]));
    }
}

fn uniform_stays_below_one_with_the_same_bits_everywhere(device: &Device) {
    for dtype in Dtype::FLOATS {
        check(
            device,
            &Term::source(Op::Uniform(u64::MAX - 3), dtype, &[7, 3001]),
        );
    }
}

fn uniform_is_even_and_uncorrelated(device: &Device) -> Result<()> {
    let draw = |seed| uniform::<f32>(device, seed, [DRAWS + 1]).to_vec();
    let x = draw(0)?;
    // Pairs fall evenly on a 4 x 4 grid: neighbours, and the same place under nearby seeds.
    for partner in [x[1..].to_vec(), draw(1)?, draw(1 << 32)?] {
        let mut grid = [0; 16];
        for (a, b) in x[..DRAWS].iter().zip(partner) {
            grid[4 * (a * 4.0) as usize + (b * 4.0) as usize] += 1;
        }
        grid.into_iter()
            .for_each(|count| assert_share(count, 1.0 / 16.0));
    }
    Ok(())
}

fn normal_has_the_right_shares_and_no_infinity(device: &Device) -> Result<()> {
    let draws: [Expr<f64>; 4] = [
        normal::<f64>(device, 1, [DRAWS]),
        normal::<f32>(device, 2, [DRAWS]).cast(),
        normal::<f16>(device, 3, [DRAWS]).cast(),
        normal::<bf16>(device, 4, [DRAWS]).cast(),
    ];
    for x in draws {
        let x = x.to_vec()?;
        assert!(x.iter().all(|x| x.abs() < 7.0));
        for (limit, below) in [(-3.0, 0.00135), (-1.0, 0.15866), (0.0, 0.5), (2.0, 0.97725)] {
            assert_share(x.iter().filter(|&&x| x < limit).count(), below);
        }
        assert_share(
            x.windows(2).filter(|pair| pair[0] * pair[1] > 0.0).count(),
            0.5,
        );
    }
    Ok(())
}

fn a_draw_depends_only_on_its_seed_and_position(device: &Device) -> Result<()> {
    for source in [uniform::<f32>, normal::<f32>] {
        let flat = source(device, 7, vec![35]).to_vec()?;
        let grid = source(device, 7, vec![5, 7]);
        assert_values(&grid, &flat);
        assert_values(
            &grid.transpose().slice(s![2, ..;-2]),
            &[flat[30], flat[16], flat[2]],
        );
        assert_values(&grid.slice(s![0, 3]).broadcast_to([4]), &[flat[3]; 4]);
        assert_ne!(source(device, 8, vec![35]).to_vec()?, flat);
    }
    Ok(())
}
