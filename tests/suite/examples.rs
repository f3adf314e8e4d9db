//! The programs in `examples/`, each included here and checked.

use evenkeel::{Array, Device, Expr, Result, arange, normal};

use crate::harness::{array, assert_close, assert_fails, assert_values, cost, vector};
use crate::model::Rng;

#[path = "../../examples"]
#[allow(dead_code, reason = "each example has a `main`")]
mod programs {
    pub mod division;
    pub mod fresh_memory;
    pub mod leaf_probabilities;
    pub mod match_matrix;
    pub mod pairwise_differences;
    pub mod perplexity;
    pub mod quickstart;
    pub mod standardise;
}

use programs::*;

on_each_device!(
    pairwise_differences_agree_on_every_run,
    a_new_array_has_mean_0_after_nans_were_freed,
    division_by_zero_has_three_answers,
    a_wrong_gate_names_both_shapes_and_the_line,
    standardising_survives_gaps_a_constant_column_and_an_empty_class,
    untrained_perplexity_is_exp_of_the_entropy,
);
on_each_device!(
    alone: the_quickstart_is_one_launch,
    the_match_matrix_is_one_launch_of_the_planned_shape,
    leaf_probabilities_need_no_temporary,
    perplexity_needs_no_gathered_temporary,
);

fn sigmoid(x: f64) -> f64 {
    1.0 / (1.0 + (-x).exp())
}

fn the_quickstart_is_one_launch(device: &Device) -> Result<()> {
    let (score, cost) = cost(device, || quickstart::score(device))?;
    assert_close(score, (sigmoid(1.0) + 3.0 * 0.5) / 6.0, 1e-6);
    assert_eq!(cost.launches, 1);
    Ok(())
}

fn pairwise_differences_agree_on_every_run(device: &Device) -> Result<()> {
    let mut rng = Rng::new(1);
    for (batch, n) in [(1, 1), (3, 5), (2, 16), (3, 5), (3, 5)] {
        let [p, d] = [(); 2].map(|()| {
            (0..batch * n * 2)
                .map(|_| rng.signed_unit() as f32)
                .collect::<Vec<_>>()
        });
        let difference =
            |at: usize| [p[2 * at] - d[2 * at], p[2 * at + 1] - d[2 * at + 1]].repeat(n);
        let expected: Vec<_> = (0..batch * n).flat_map(difference).collect();

        let [p, d] = [p, d].map(|points| array(device, &points, &[batch, n, 2]));
        drop(Array::full(device, f32::NAN, [batch, n * n, 2])?);
        for result in [
            pairwise_differences::by_filling(&p, &d)?,
            pairwise_differences::from_views(&p, &d).eval()?,
        ] {
            assert_eq!(result.shape(), [batch, n * n, 2]);
            assert_values(&result, &expected);
        }
    }
    Ok(())
}

fn a_new_array_has_mean_0_after_nans_were_freed(device: &Device) -> Result<()> {
    for _ in 0..3 {
        assert_eq!(fresh_memory::mean_after_nans(device)?, 0.0);
    }
    Ok(())
}

fn division_by_zero_has_three_answers(device: &Device) -> Result<()> {
    let (plain, safe, replaced) = division::quotients(device)?;
    assert_values(
        &plain,
        &[f32::NAN, 1.0, f32::INFINITY, 3.0, f32::NEG_INFINITY, 5.0],
    );
    assert_values(&safe, &[0.0, 1.0, 0.0, 3.0, 0.0, 5.0]);
    assert_values(&replaced, &[0.0, 1.0, -999.0, 3.0, 999.0, 5.0]);
    Ok(())
}

fn the_match_matrix_is_one_launch_of_the_planned_shape(device: &Device) -> Result<()> {
    let mut rng = Rng::new(2);
    let [tracks, detections] = [(); 2].map(|()| [(); 20].map(|()| rng.below(6) as i32));
    let gate = [(); 400].map(|()| rng.one_in(2));
    let element = |at: usize| {
        if gate[at] {
            i32::from(tracks[at / 20] == detections[at % 20])
        } else {
            -1
        }
    };
    let expected: Vec<_> = (0..400).map(element).collect();

    let (tracks, detections) = (vector(device, &tracks), vector(device, &detections));
    let matches = match_matrix::matches(&tracks, &detections, &array(device, &gate, &[20, 20]));
    let (result, cost) = cost(device, || matches.eval())?;
    assert_values(&result, &expected);
    assert!(cost.launches == 1 && cost.bytes < 2 * 4 * 400, "{cost:?}");

    let ids = Expr::placeholder([20]);
    let planned = match_matrix::matches(&ids, &ids, &Expr::placeholder([20, 20])).infer_shape()?;
    assert_eq!((&*planned, result.shape()), (&[20, 20][..], &[20, 20][..]));
    Ok(())
}

fn a_wrong_gate_names_both_shapes_and_the_line(device: &Device) -> Result<()> {
    let source = include_str!("../../examples/match_matrix.rs");
    let line = 1 + source
        .lines()
        .position(|line| line.contains("where_(gate"))
        .unwrap();
    let (ids, gate) = (vector(device, &[0; 20]), Array::zeros(device, [20, 19])?);
    let facts = ["[20, 19]", "[20, 20]", &format!("match_matrix.rs:{line}:")];
    assert_fails(match_matrix::matches(&ids, &ids, &gate).eval(), &facts);
    Ok(())
}

fn leaf_probabilities_need_no_temporary(device: &Device) -> Result<()> {
    const WORDS: usize = 1024;
    const CELLS: usize = 1501;
    let mut rng = Rng::new(3);
    let [left, right] = [(); 2].map(|()| [(); CELLS].map(|()| rng.below(WORDS) as i32));
    let words = vector(device, &(0..WORDS as i32).collect::<Vec<_>>());
    // With dp = 0 each match adds exactly 0.5.
    for (scale, tolerance) in [(0.0, 0.0), (2.0, 2e-6)] {
        let dp = [(); CELLS].map(|()| (rng.signed_unit() * scale) as f32);
        let mut expected = [0.0; WORDS];
        for cell in 0..CELLS {
            expected[left[cell] as usize] += sigmoid(dp[cell].into());
            expected[right[cell] as usize] += 1.0 - sigmoid(dp[cell].into());
        }
        let (left, right, dp) = (
            vector(device, &left),
            vector(device, &right),
            vector(device, &dp),
        );
        let sums = leaf_probabilities::probabilities(&words, &left, &right, &dp);
        let (result, cost) = cost(device, || sums.eval())?;
        assert!(
            cost.launches == 1 && cost.bytes < WORDS * CELLS / 10,
            "{cost:?}"
        );
        assert_eq!(result.shape(), [WORDS]);
        for (actual, expected) in result.to_vec()?.into_iter().zip(expected) {
            assert_close(actual, expected, tolerance);
        }
    }
    Ok(())
}

const README: &str = include_str!("../../README.md");

fn untrained_perplexity_is_exp_of_the_entropy(device: &Device) -> Result<()> {
    use perplexity::{Model, Text};
    let mut words: Vec<_> = (README.split(|c: char| !c.is_alphanumeric()))
        .filter(|word| !word.is_empty())
        .map(str::to_lowercase)
        .collect();
    words.sort();
    let total = words.len() as f64;
    let counts = words.chunk_by(|a, b| a == b).map(|run| run.len() as f64);
    let of_readme = counts
        .map(|count| (total / count).powf(count / total))
        .product();
    for (text, expected) in [
        (README, of_readme),
        ("a a a a b b c d", 2f64.powf(1.75)),
        ("Echo, echo; ECHO!", 1.0),
        ("été", 1.0),
        // More than one batch.
        (&"left right ".repeat(8200), 2.0),
    ] {
        let text = Text::new(text);
        let actual = Model::new(device, &text.counts)?.perplexity(&text.words)?;
        assert_close(actual, expected, 1e-6);
    }
    Ok(())
}

#[test]
fn perplexity_names_a_file_that_is_missing_or_has_no_words() {
    let path = std::env::temp_dir().join(format!("evenkeel-text-{}", std::process::id()));
    let read = || perplexity::Text::read(&path).map(|text| text.words);
    assert!(
        read()
            .unwrap_err()
            .starts_with(&format!("cannot read {}: ", path.display()))
    );
    for text in ["", " \n-- \n"] {
        std::fs::write(&path, text).unwrap();
        assert_eq!(
            read(),
            Err(format!("{} has no words to score", path.display()))
        );
    }
    std::fs::write(&path, "To be, or not to be").unwrap();
    assert_eq!(read(), Ok(vec![0, 1, 2, 3, 0, 1]));
    std::fs::remove_file(&path).unwrap();
}

/// With random vectors, against plain loops in `f64`.
fn perplexity_needs_no_gathered_temporary(device: &Device) -> Result<()> {
    use perplexity::{CONTEXT, DIM, Model, Text};
    let Text { words, counts } = Text::new(README);
    let mut model = Model::new(device, &counts)?;
    let vectors = [
        &mut model.word_vectors,
        &mut model.position_weights,
        &mut model.node_vectors,
    ];
    for (seed, array) in (1..).zip(vectors) {
        *array = (normal::<f32>(device, seed, array.shape()) * 0.5).eval()?;
    }
    let (actual, cost) = cost(device, || model.perplexity(&words))?;
    let depth = model.nodes.shape()[1];
    let gathered_bytes = 4 * words.len() * depth * DIM;
    assert!(cost.bytes < gathered_bytes / 4, "{cost:?}");

    let wide = |array: &Array<f32>| array.cast::<f64>().to_vec();
    let (word_vectors, weights) = (wide(&model.word_vectors)?, wide(&model.position_weights)?);
    let (node_vectors, biases) = (wide(&model.node_vectors)?, wide(&model.node_biases)?);
    let (nodes, signs) = (model.nodes.to_vec()?, wide(&model.signs)?);
    let mut log_total = 0.0;
    for (at, &word) in words.iter().enumerate() {
        let term = |position: usize, k: usize| {
            let earlier = (at + position)
                .checked_sub(CONTEXT)
                .map_or(counts.len(), |at| words[at] as usize);
            word_vectors[earlier * DIM + k] * weights[position * DIM + k]
        };
        let predicted = |k: usize| (0..CONTEXT).map(|position| term(position, k)).sum::<f64>();
        for step in (word as usize * depth..)
            .take(depth)
            .filter(|&step| signs[step] != 0.0)
        {
            let node = nodes[step] as usize;
            let score: f64 = (0..DIM)
                .map(|k| node_vectors[node * DIM + k] * predicted(k))
                .sum();
            log_total += sigmoid(signs[step] * (score + biases[node])).ln();
        }
    }
    assert_close(actual, (-log_total / words.len() as f64).exp(), 1e-5);

    let context = array(device, &[3, 14, 15], &[1, CONTEXT]);
    let every_word = model.log_probabilities(&context, &arange(device, counts.len()));
    assert_close(every_word.exp().sum(..).item()?, 1.0, 1e-5);
    Ok(())
}

fn standardising_survives_gaps_a_constant_column_and_an_empty_class(device: &Device) -> Result<()> {
    let (table, labels) = standardise::synthetic_table(5000);
    let (true_z, true_precision) = standardise::reference(&table, &labels);
    let (z, precision) = standardise::standardise_and_score(device, &table, &labels, 777)?;
    assert_eq!(z.len(), true_z.len());
    for (actual, expected) in z.into_iter().zip(true_z) {
        assert_close(actual, expected, 1e-6);
    }
    assert_eq!(precision, true_precision);
    assert!(
        precision[0] > 0.4 && precision[standardise::CLASSES - 1] == 0.0,
        "{precision:?}"
    );
    Ok(())
}
