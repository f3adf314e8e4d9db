//! The perplexity of a text under a hierarchical log-bilinear language model (Mnih and Hinton).
//!
//! `cargo run --release --example perplexity [FILE]` scores a text file, by default the README.
//!
//! The context words predict a vector. Each node of a binary tree of the words turns that into a
//! left-or-right decision, and a word's probability is the product of the decisions on its path.
//! The node vectors are gathered inside the reduction that uses them, so no `[batch, depth, dim]`
//! array is ever made.
//!
//! The model is as it would be before training. Its vectors are zero and each node's bias is the
//! log-odds of its two subtrees, so it gives each word its frequency, and the perplexity is `exp` of
//! the words' entropy.

use evenkeel::{Array, Device, Expr, Result, s, where_};
use std::cmp::Reverse;
use std::collections::{BinaryHeap, HashMap};
use std::path::Path;
use std::process::ExitCode;

/// The words before each one that predict it.
pub const CONTEXT: usize = 3;
/// The length of the word and node vectors.
pub const DIM: usize = 32;
/// The words scored at once.
const BATCH: usize = 1 << 14;

/// A text's words, which are runs of letters and digits in any case, numbered as they first appear.
pub struct Text {
    /// The number of each word, in order.
    pub words: Vec<i32>,
    /// How often each distinct word occurs.
    pub counts: Vec<usize>,
}

impl Text {
    /// Splits a text into words.
    pub fn new(text: &str) -> Self {
        let text = text.to_lowercase();
        let (mut numbers, mut words, mut counts) = (HashMap::new(), Vec::new(), Vec::new());
        for word in text
            .split(|c: char| !c.is_alphanumeric())
            .filter(|word| !word.is_empty())
        {
            let number = *numbers.entry(word).or_insert(counts.len());
            counts.resize(numbers.len(), 0);
            counts[number] += 1;
            words.push(number as i32);
        }
        Self { words, counts }
    }

    /// The words of a file, which must have some.
    pub fn read(path: &Path) -> Result<Self, String> {
        let name = path.display();
        let text = std::fs::read_to_string(path)
            .map_err(|error| format!("cannot read {name}: {error}"))?;
        Some(Self::new(&text))
            .filter(|text| !text.words.is_empty())
            .ok_or_else(|| format!("{name} has no words to score"))
    }

    /// The entropy of the words' frequencies, in nats.
    fn entropy(&self) -> f64 {
        let frequencies = self
            .counts
            .iter()
            .map(|&count| count as f64 / self.words.len() as f64);
        frequencies.map(|p| -p * p.ln()).sum()
    }
}

/// The weights and the word tree.
pub struct Model {
    /// `[word, DIM]`, and a last row that stands for what precedes the text.
    pub word_vectors: Array<f32>,
    /// `[CONTEXT, DIM]`.
    pub position_weights: Array<f32>,
    /// `[node, DIM]`.
    pub node_vectors: Array<f32>,
    /// `[node]`.
    pub node_biases: Array<f32>,
    /// `[word, depth]`: the nodes on each word's path.
    pub nodes: Array<i32>,
    /// `[word, depth]`: 1 to go left, -1 to go right, 0 past the end of a short path.
    pub signs: Array<f32>,
}

impl Model {
    /// The untrained model on the Huffman tree of some words' counts.
    pub fn new(device: &Device, counts: &[usize]) -> Result<Self> {
        // Subtrees are numbered from the words on, and each has its parent node and its side.
        let vocabulary = counts.len();
        let mut subtrees: BinaryHeap<_> = counts.iter().copied().zip(0..).map(Reverse).collect();
        let (mut parents, mut biases) = (vec![None; 2 * vocabulary], Vec::new());
        while let (Some(Reverse(left)), Some(Reverse(right))) = (subtrees.pop(), subtrees.pop()) {
            let node = biases.len();
            (parents[left.1], parents[right.1]) = (Some((node, 1.0)), Some((node, -1.0)));
            biases.push((left.0 as f64 / right.0 as f64).ln() as f32);
            subtrees.push(Reverse((left.0 + right.0, vocabulary + node)));
        }

        let path = |word: usize| {
            std::iter::successors(parents[word], |&(node, _)| parents[vocabulary + node])
        };
        let depth = (0..vocabulary)
            .map(|word| path(word).count())
            .max()
            .unwrap_or(0);
        let (nodes, signs): (Vec<i32>, Vec<f32>) = (0..vocabulary)
            .flat_map(|word| path(word).chain(std::iter::repeat((0, 0.0))).take(depth))
            .map(|(node, sign)| (node as i32, sign))
            .unzip();
        Ok(Self {
            word_vectors: Array::zeros(device, [vocabulary + 1, DIM])?,
            position_weights: Array::full(device, 1.0, [CONTEXT, DIM])?,
            node_vectors: Array::zeros(device, [biases.len(), DIM])?,
            node_biases: Array::from_slice(device, &biases, [biases.len()])?,
            nodes: Array::from_slice(device, &nodes, [vocabulary, depth])?,
            signs: Array::from_slice(device, &signs, [vocabulary, depth])?,
        })
    }

    /// The log probability of each of `[batch]` words after its `[batch, CONTEXT]` context.
    pub fn log_probabilities(&self, contexts: &Expr<i32>, words: &Expr<i32>) -> Expr<f32> {
        let predicted = (self.word_vectors.take(0, contexts) * &self.position_weights).sum(1);
        let (nodes, signs) = (self.nodes.take(0, words), self.signs.take(0, words));
        let scores = (self.node_vectors.take(0, &nodes) * predicted.expand_dims(1)).sum(-1);
        let decisions = (&signs * (scores + self.node_biases.take(0, &nodes))).log_sigmoid();
        where_(signs.equal(0.0), 0.0, decisions).sum(-1)
    }

    /// The perplexity of a text's words.
    pub fn perplexity(&self, words: &[i32]) -> Result<f64> {
        let start = self.nodes.shape()[0] as i32;
        let padded = [&[start; CONTEXT], words].concat();
        let windows: Vec<_> = padded.array_windows::<{ CONTEXT + 1 }>().copied().collect();
        let mut total = 0.0;
        for batch in windows.chunks(BATCH) {
            let shape = [batch.len(), CONTEXT + 1];
            let batch = Array::from_slice(self.nodes.device(), batch.as_flattened(), shape)?;
            let (contexts, words) = (batch.slice(s![.., ..CONTEXT]), batch.slice(s![.., CONTEXT]));
            total += self
                .log_probabilities(&contexts, &words)
                .cast::<f64>()
                .sum(..)
                .item()?;
        }
        Ok((-total / words.len() as f64).exp())
    }
}

fn run() -> Result<(), Box<dyn std::error::Error>> {
    let text = match &std::env::args_os().skip(1).collect::<Vec<_>>()[..] {
        [] => Text::new(include_str!("../README.md")),
        [path] => Text::read(path.as_ref())?,
        _ => return Err("expected at most one argument, a text file".into()),
    };
    let device = Device::best()?;
    let perplexity = Model::new(&device, &text.counts)?.perplexity(&text.words)?;
    println!("{} words, {} distinct", text.words.len(), text.counts.len());
    println!("perplexity on {device}: {perplexity:.3}");
    println!("exp of the words' entropy: {:.3}", text.entropy().exp());
    Ok(())
}

fn main() -> ExitCode {
    match run() {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("perplexity: {error}");
            ExitCode::FAILURE
        }
    }
}
