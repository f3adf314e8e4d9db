//! The passes over whole arrays. There are two at most, however many reductions an expression has.

use crate::eval::evaluate_all;
use crate::expr::{Kind, Node, Term, nodes_of};
use crate::program::{Operation, Reduction};
use crate::{Result, Site};
use evenkeel_ir::{DType, Op};
use foldhash::HashMap;

/// A value that is read through several views, as in a stencil, is stored after this many such
/// steps. Otherwise one element could depend on nearly all the work.
const SPREADS: u8 = 8;

/// By [`Node::id`].
type ByNode<T> = HashMap<usize, T>;

pub(super) struct Survey<'a> {
    site: Site,
    /// Every computed node, after its inputs.
    nodes: Vec<&'a Node>,
    stored: ByNode<Term>,
    /// Found when first asked for.
    extremes: Option<ByNode<Extremes>>,
}

/// For each lane of a reduction, the positions in it of its least and its greatest item, or of its
/// first NaN; and how many of its items are not NaN. A reduction that skips NaNs sees them as 0.
pub(super) type Extremes = [Term; 3];

/// The axes along which a node reads many items for each element, as a bit set.
pub(super) fn lane_axes(node: &Node) -> Option<u8> {
    node.kind.operation()?.reduced_axes()
}

pub(super) fn skips_nan(node: &Node) -> bool {
    use Reduction::{NanMax, NanMean, NanMin, NanStd, NanSum, NanVar};
    matches!(
        node.kind,
        Kind::Apply(Operation::Reduce(
            NanSum | NanMean | NanMin | NanMax | NanVar | NanStd,
            _
        ))
    )
}

impl<'a> Survey<'a> {
    /// Stores each value below `root` whose elements cannot be worked out cheaply one by one.
    pub fn new(site: Site, root: &'a Term) -> Result<Self> {
        let mut nodes: Vec<&Node> = nodes_of(std::slice::from_ref(root))
            .into_iter()
            .flatten()
            .collect();
        // Arrays and views of them are already cheap to read.
        nodes.retain(|node| {
            let is_view = matches!(node.kind, Kind::View(_) | Kind::Apply(Operation::Reshape));
            !(matches!(node.kind, Kind::Data(_)) || is_view && node.inputs[0].buffer().is_some())
        });
        let (keys, mut terms): (Vec<_>, Vec<_>) = worth_storing(root, &nodes).into_iter().unzip();
        evaluate_all(site, &mut terms)?;
        Ok(Self {
            site,
            nodes,
            stored: keys.into_iter().zip(terms).collect(),
            extremes: None,
        })
    }

    pub fn stored(&self, node: &Node) -> Option<&Term> {
        self.stored.get(&node.id())
    }

    /// The extremes of a float reduction or softmax whose lanes are not empty.
    pub fn extremes(&mut self, node: &Node) -> Result<&Extremes> {
        let all = match self.extremes.take() {
            Some(all) => all,
            None => self.find_extremes()?,
        };
        Ok(&self.extremes.insert(all)[&node.id()])
    }

    /// It reads the stored values, rather than compute them again.
    fn find_extremes(&self) -> Result<ByNode<Extremes>> {
        let mut replaced = self.stored.clone();
        let (mut keys, mut extremes) = (Vec::new(), Vec::new());
        for &node in &self.nodes {
            let current = |input: &Term| replaced.get(&input.id()).unwrap_or(input).clone();
            if let Some(axes) = lane_axes(node) {
                if node.dtype.is_float() && node.inputs[0].shape().reduced_size(axes) != 0 {
                    keys.push(node.id());
                    extremes.push(extremes_of(node, current(&node.inputs[0]), axes));
                }
            } else if let Some(kind) = copy_of(&node.kind) {
                let copy = Term::derived(
                    node.site,
                    kind,
                    node.dtype,
                    &node.shape,
                    node.inputs.iter().map(current),
                );
                replaced.entry(node.id()).or_insert(copy);
            }
        }
        evaluate_all(self.site, extremes.as_flattened_mut())?;
        Ok(keys.into_iter().zip(extremes).collect())
    }
}

fn worth_storing(root: &Term, nodes: &[&Node]) -> indexmap::IndexMap<usize, Term> {
    let (mut chosen, mut spreads) = (indexmap::IndexMap::new(), ByNode::<u8>::default());
    // Gives the number of spreading steps that are left between a term and stored values.
    let mut visit = |term: &Term, moved: bool, spreads: &mut ByNode<u8>| {
        let node: &Node = term;
        let Some(below) = spreads.get_mut(&node.id()) else {
            return 0;
        };
        let spread = *below + u8::from(moved && term.is_shared());
        if spread < SPREADS && lane_axes(node).is_none() {
            return spread;
        }
        chosen.insert(node.id(), term.clone());
        *below = 0;
        0
    };
    for &node in nodes {
        let moves = matches!(
            node.kind,
            Kind::View(_) | Kind::Apply(Operation::Gather(_) | Operation::Reshape)
        );
        let inputs = node.inputs.iter();
        let spread = inputs.map(|input| visit(input, moves, &mut spreads)).max();
        spreads.insert(node.id(), spread.unwrap_or(0));
    }
    visit(root, false, &mut spreads);
    chosen
}

/// The same kind again, if its inputs could be computed.
fn copy_of(kind: &Kind) -> Option<Kind> {
    match *kind {
        Kind::Apply(operation) => Some(Kind::Apply(operation)),
        Kind::View(ref view) => Some(Kind::View(view.clone())),
        Kind::Scalar(_)
        | Kind::Data(_)
        | Kind::Placeholder(_)
        | Kind::Source(..)
        | Kind::Failed(_) => None,
    }
}

fn extremes_of(node: &Node, mut items: Term, axes: u8) -> Extremes {
    let (site, dtype, shape) = (node.site, items.dtype, *items.shape());
    let reduce = |reduction, items: &Term| {
        let kind = Kind::Apply(Operation::Reduce(reduction, axes));
        Term::derived(
            site,
            kind,
            DType::I64,
            &shape.reduced(axes, true),
            [items.clone()],
        )
    };
    let pair = &mut [items.clone(), items.clone()];
    let numbers = Term::elementwise(site, Operation::Map(Op::equal), DType::Bool, pair);
    let count = reduce(Reduction::Sum, &numbers);
    if skips_nan(node) {
        let inputs = &mut [numbers, items, Term::from_bits(dtype, 0)];
        items = Term::elementwise(site, Operation::Select, dtype, inputs);
    }
    let least = reduce(Reduction::ArgMin, &items);
    [least, reduce(Reduction::ArgMax, &items), count]
}
