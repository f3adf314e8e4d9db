//! Perplexity of a hierarchical log-bilinear language model (Mnih and Hinton).
//!
//! The context words predict a vector. Each node of a binary tree turns it into a left-or-right
//! decision, a code's probability is the product of the decisions on its path, and a word's is the
//! sum over its codes. The node vectors are gathered inside the reduction that uses them, so no
//! `[batch, codes, depth, dim]` array is ever made.

use evenkeel::{Array, Device, Expr, Result, arange, normal, uniform, where_};

const VOCABULARY: usize = 1500;
const CONTEXT: usize = 3;
/// The leaves of the tree that stand for each word.
pub const CODES: usize = 2;
/// The length of the longest path.
pub const DEPTH: usize = (2 * VOCABULARY * CODES - 1).ilog2() as usize;
/// The length of the word and node vectors.
pub const DIM: usize = 32;
/// The words scored at once.
pub const BATCH: usize = 1024;

/// A model with random weights.
pub struct Model {
    word_vectors: Array<f32>,
    position_weights: Array<f32>,
    node_vectors: Array<f32>,
    node_biases: Array<f32>,
    /// `[word, code, depth]`: the nodes on each path.
    nodes: Array<i32>,
    /// `[word, code, depth]`: 1 to go left, -1 to go right, 0 past the end of a short path.
    turns: Array<f32>,
}

impl Model {
    /// Lays the tree out as a heap: the children of node `i` are `2i` and `2i + 1`.
    pub fn synthetic(device: &Device) -> Result<Model> {
        let leaves = VOCABULARY * CODES;
        let (mut nodes, mut turns) = (Vec::new(), Vec::new());
        for code in 0..leaves {
            // A prime stride spreads one word's codes over the tree.
            let leaf = leaves + code * 1237 % leaves;
            for child in (0..DEPTH).map(|height| leaf >> height) {
                nodes.push(child as i32 / 2);
                turns.push(if child > 1 {
                    [1.0, -1.0][child % 2]
                } else {
                    0.0
                });
            }
        }
        let weights = |seed, shape: &[usize]| (normal::<f32>(device, seed, shape) * 0.5).eval();
        Ok(Model {
            word_vectors: weights(1, &[VOCABULARY, DIM])?,
            position_weights: weights(2, &[CONTEXT, DIM])?,
            node_vectors: weights(3, &[leaves, DIM])?,
            node_biases: weights(4, &[leaves])?,
            nodes: Array::from_slice(device, &nodes, [VOCABULARY, CODES, DEPTH])?,
            turns: Array::from_slice(device, &turns, [VOCABULARY, CODES, DEPTH])?,
        })
    }

    /// The log probability of each of `[batch]` words after its `[batch, CONTEXT]` context.
    fn log_probabilities(&self, contexts: &Expr<i32>, words: &Expr<i32>) -> Expr<f32> {
        let predicted = (self.word_vectors.take(0, contexts) * &self.position_weights).sum(1);
        let predicted = predicted.expand_dims(1).expand_dims(1);
        let (nodes, turns) = (self.nodes.take(0, words), self.turns.take(0, words));
        let scores = (self.node_vectors.take(0, &nodes) * predicted).sum(-1);
        let decisions = (&turns * (scores + self.node_biases.take(0, &nodes))).log_sigmoid();
        where_(turns.equal(0.0), 0.0, decisions)
            .sum(-1)
            .logsumexp(-1)
    }

    /// The perplexity of `words`.
    pub fn perplexity(&self, contexts: &Expr<i32>, words: &Expr<i32>) -> Result<f32> {
        (-self.log_probabilities(contexts, words).mean(..))
            .exp()
            .item()
    }

    /// The probabilities of all words after one context, summed.
    pub fn total_probability(&self, context: [i32; CONTEXT]) -> Result<f32> {
        let device = self.nodes.device();
        let context = Array::from_slice(device, &context, [1, CONTEXT])?;
        let every_word = arange::<i32>(device, VOCABULARY);
        self.log_probabilities(&context, &every_word)
            .exp()
            .sum(..)
            .item()
    }

    /// The perplexity again, by plain loops in `f64`.
    pub fn reference_perplexity(&self, contexts: &[i32], words: &[i32]) -> Result<f64> {
        let wide = |array: &Array<f32>| array.cast::<f64>().to_vec();
        let (word_vectors, weights) = (wide(&self.word_vectors)?, wide(&self.position_weights)?);
        let (node_vectors, biases) = (wide(&self.node_vectors)?, wide(&self.node_biases)?);
        let (nodes, turns) = (self.nodes.to_vec()?, wide(&self.turns)?);

        let mut log_total = 0.0;
        for (context, &word) in contexts.chunks(CONTEXT).zip(words) {
            let mut predicted = [0.0; DIM];
            for (position, &earlier) in context.iter().enumerate() {
                for k in 0..DIM {
                    predicted[k] +=
                        word_vectors[earlier as usize * DIM + k] * weights[position * DIM + k];
                }
            }
            let decision = |step: usize| {
                let node = nodes[step] as usize;
                let score: f64 = (0..DIM)
                    .map(|k| node_vectors[node * DIM + k] * predicted[k])
                    .sum();
                1.0 / (1.0 + (-turns[step] * (score + biases[node])).exp())
            };
            let path = |code: usize| -> f64 {
                let start = (word as usize * CODES + code) * DEPTH;
                (start..start + DEPTH)
                    .filter(|&step| turns[step] != 0.0)
                    .map(decision)
                    .product()
            };
            log_total += (0..CODES).map(path).sum::<f64>().ln();
        }
        Ok((-log_total / words.len() as f64).exp())
    }
}

/// A batch of random contexts and the words that follow them.
pub fn batch(device: &Device) -> Result<(Array<i32>, Array<i32>)> {
    let words = |seed, shape: &[usize]| {
        (uniform::<f64>(device, seed, shape) * VOCABULARY as f64)
            .cast::<i32>()
            .eval()
    };
    Ok((words(5, &[BATCH, CONTEXT])?, words(6, &[BATCH])?))
}

fn main() -> Result<()> {
    let device = Device::best()?;
    let model = Model::synthetic(&device)?;
    let (contexts, words) = batch(&device)?;
    let reference = model.reference_perplexity(&contexts.to_vec()?, &words.to_vec()?)?;
    println!(
        "perplexity on {device}: {}",
        model.perplexity(&contexts, &words)?
    );
    println!("by plain loops in f64: {reference}");
    println!(
        "probability of all words: {}",
        model.total_probability([3, 14, 159])?
    );
    Ok(())
}
