//! Standardises a table in chunks, then scores a classifier on it.
//!
//! The table has missing values, a constant column, and a column whose mean dwarfs its spread. One
//! class is never predicted. Each of these gives NaN or nonsense in a naive version.

use evenkeel::{Array, Device, Expr, Result, eval, s};

/// The width of the table.
pub const COLUMNS: usize = 5;
/// The number of classes. The classifier picks among the first three.
pub const CLASSES: usize = 4;

/// A row-major table with NaN for a missing value, and each row's class.
pub fn synthetic_table(rows: usize) -> (Vec<f32>, Vec<i64>) {
    let (mut table, mut labels) = (Vec::new(), Vec::new());
    for row in 0..rows {
        let noise = |column: usize| ((row * (2 * column + 3)) as f32).sin();
        let signal = |class: usize| noise(class) + f32::from(row % CLASSES == class);
        let values = [
            signal(0),
            50.0 * signal(1),
            10_000.0 + signal(2),
            0.1,
            noise(4),
        ];
        // The last column is missing from whole chunks.
        let missing = |column| (row + 3 * column) % 11 == 0 || column == 4 && row < rows / 2;
        table.extend((0..COLUMNS).map(|column| {
            if missing(column) {
                f32::NAN
            } else {
                values[column]
            }
        }));
        labels.push((row % CLASSES) as i64);
    }
    (table, labels)
}

/// Each column's mean and standard deviation, merging one chunk's moments at a time.
fn moments(device: &Device, chunks: &[&[f32]]) -> Result<(Array<f64>, Array<f64>)> {
    let zeros = Array::<f64>::zeros(device, [COLUMNS])?;
    let (mut count, mut mean, mut squares) = (zeros.clone(), zeros.clone(), zeros);
    for chunk in chunks {
        let x = upload(device, chunk)?;
        let added = (!x.is_nan()).sum(0).cast::<f64>();
        let share = added.safe_div(&count + &added);
        let shift = x.nansum(0).safe_div(&added) - &mean;
        let within = x.nanvar(0, 0).nan_to_num(0.0, f64::INFINITY, 0.0) * &added;
        let between = shift.square() * &count * &share;
        (count, mean, squares) = eval((
            &(&count + added),
            &(&mean + shift * share),
            &(&squares + within + between),
        ))?;
    }
    Ok((mean, squares.safe_div(&count).sqrt().eval()?))
}

fn upload(device: &Device, rows: &[f32]) -> Result<Expr<f64>> {
    Ok(Array::from_slice(device, rows, [rows.len() / COLUMNS, COLUMNS])?.cast())
}

/// The standardised table, with 0 for a missing value, and each class's precision.
pub fn standardise_and_score(
    device: &Device,
    table: &[f32],
    labels: &[i64],
    chunk_rows: usize,
) -> Result<(Vec<f32>, Vec<f64>)> {
    let chunks: Vec<_> = table.chunks(chunk_rows * COLUMNS).collect();
    let (mean, deviation) = moments(device, &chunks)?;

    let mut standardised = Vec::new();
    let mut claimed = Array::<i64>::zeros(device, [CLASSES])?;
    let mut correct = claimed.clone();
    for (chunk, labels) in chunks.iter().zip(labels.chunks(chunk_rows)) {
        let z = (upload(device, chunk)? - &mean)
            .safe_div(&deviation)
            .cast::<f32>();
        let z = z.nan_to_num(0.0, f32::INFINITY, f32::NEG_INFINITY).eval()?;
        standardised.extend(z.to_vec()?);

        let predicted = z.slice(s![.., ..3]).argmax(1).eval()?;
        let labels = Array::from_slice(device, labels, [labels.len()])?;
        claimed.scatter_add(0, &predicted, 1)?;
        correct.scatter_add(0, &predicted, predicted.equal(&labels).cast::<i64>())?;
    }
    Ok((
        standardised,
        correct
            .cast::<f64>()
            .safe_div(claimed.cast::<f64>())
            .to_vec()?,
    ))
}

/// The same results, by plain loops in `f64` over the whole table.
pub fn reference(table: &[f32], labels: &[i64]) -> (Vec<f64>, Vec<f64>) {
    let mut z: Vec<f64> = table.iter().map(|&x| x.into()).collect();
    for column in 0..COLUMNS {
        let present: Vec<f64> = z[column..]
            .iter()
            .step_by(COLUMNS)
            .copied()
            .filter(|x| !x.is_nan())
            .collect();
        let count = present.len() as f64;
        let mean = present.iter().sum::<f64>() / count;
        let deviation = (present.iter().map(|x| (x - mean).powi(2)).sum::<f64>() / count).sqrt();
        for x in z[column..].iter_mut().step_by(COLUMNS) {
            *x = if x.is_nan() || deviation == 0.0 {
                0.0
            } else {
                (*x - mean) / deviation
            };
        }
    }
    let (mut claimed, mut correct) = ([0.0f64; CLASSES], [0.0; CLASSES]);
    for (row, &label) in z.chunks(COLUMNS).zip(labels) {
        let predicted = (1..3).fold(
            0,
            |best, class| if row[class] > row[best] { class } else { best },
        );
        claimed[predicted] += 1.0;
        correct[predicted] += f64::from(predicted as i64 == label);
    }
    (
        z,
        (0..CLASSES)
            .map(|class| correct[class] / claimed[class].max(1.0))
            .collect(),
    )
}

fn main() -> Result<()> {
    let device = Device::best()?;
    let (table, labels) = synthetic_table(100_000);
    let (z, precision) = standardise_and_score(&device, &table, &labels, 16_384)?;
    let (true_z, true_precision) = reference(&table, &labels);
    let errors = z
        .iter()
        .zip(true_z)
        .map(|(&ours, truth)| (f64::from(ours) - truth).abs());
    println!("precision on {device}: {precision:.4?}");
    println!("by plain loops in f64: {true_precision:.4?}");
    println!(
        "largest error in the table: {:.1e}",
        errors.max_by(f64::total_cmp).unwrap_or(0.0)
    );
    Ok(())
}
