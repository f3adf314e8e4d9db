//! All that follows from the code of a step, whatever its sizes. The tiling and the compiler both read it.

use super::group::Group;
use crate::plan::{Action, DimSet, Instruction, Step, limits};
use evenkeel_ir::{Function, ReducerKind};
use evenkeel_simd::{indexed, reduce};

/// A set of a step's instructions.
#[derive(Clone, Copy, Default)]
pub(super) struct InstructionSet([u64; (2 * limits::INSTRUCTIONS).div_ceil(64)]);

impl InstructionSet {
    pub fn with(mut self, index: usize) -> Self {
        self.0[index / 64] |= 1 << (index % 64);
        self
    }

    pub fn contains(self, index: usize) -> bool {
        self.0[index / 64] >> (index % 64) & 1 == 1
    }

    pub fn is_within(self, other: Self) -> bool {
        (self.0.iter().zip(other.0)).all(|(own, other)| own & !other == 0)
    }

    pub fn len(self) -> usize {
        self.0.iter().map(|word| word.count_ones() as usize).sum()
    }

    pub fn iter(self) -> impl Iterator<Item = usize> {
        let end = self
            .0
            .iter()
            .rposition(|&word| word != 0)
            .map_or(0, |last| last + 1);
        (0..64 * end).filter(move |&index| self.contains(index))
    }
}

impl FromIterator<usize> for InstructionSet {
    fn from_iter<I: IntoIterator<Item = usize>>(indices: I) -> Self {
        indices.into_iter().fold(Self::default(), Self::with)
    }
}

pub(crate) struct Prepared {
    /// The fusion group that each instruction is the last of.
    pub(super) groups: Vec<Option<Group>>,
    /// The instructions that have more than one user.
    pub(super) reused: InstructionSet,
    pub(super) sinks: Vec<usize>,
    /// Each reduction's instruction and loops.
    pub(super) reductions: Vec<(usize, &'static reduce::Loops)>,
    /// The longest batch of a row among the reductions of floats, which a tile must not split.
    pub(super) batch: usize,
    /// See [`Step::reuses_rows`].
    pub(super) reuses_rows: bool,
    pub(super) scatter: Option<Scatter>,
    /// The dimensions of each loop that runs for every tile, other than copies and reductions.
    pub(super) loops: Vec<DimSet>,
    /// The accesses that are loaded or stored for every tile.
    pub(super) moved: Vec<usize>,
    /// The bytes of the widest value that changes from item to item, and of the widest full store.
    pub(super) widest: usize,
    pub(super) widest_store: usize,
    /// The cost of a point, in quarters of an instruction.
    pub(super) cost: usize,
    /// Whether no access varies along all the dimensions.
    pub(super) broadcasts_all: bool,
    /// Whether a loop keeps a table of offsets that is as long as a tile.
    pub(super) has_table: bool,
}

#[derive(Clone, Copy)]
pub(super) struct Scatter {
    pub access: usize,
    pub run: indexed::Loop,
    /// The instruction that the loop reads: the one before a cast, if it can widen that itself.
    pub values: usize,
}

impl Scatter {
    fn of(code: &[Instruction], sink: &Instruction) -> Option<Self> {
        let Action::ScatterAdd(access) = sink.action else {
            return None;
        };
        let wide = sink.args[1];
        let is_cast = matches!(code[wide].action, Action::Apply(Function::Cast(..)));
        let narrow = is_cast.then(|| code[wide].args[0]);
        narrow.into_iter().chain([wide]).find_map(|values| {
            Some(Self {
                access,
                run: indexed::scatter_add(code[values].dtype, sink.dtype)?,
                values,
            })
        })
    }
}

fn cost(step: &Step) -> usize {
    let is_per_point =
        |each: &&Instruction| each.varies == step.all() || matches!(each.action, Action::Reduce(_));
    let per_point = || step.code.iter().filter(is_per_point);
    // A vector holds four times as many bytes as wider values.
    let is_narrow = |each: &Instruction| {
        each.dtype.size() == 1 || each.action == Action::Reduce(ReducerKind::Sum)
    };
    let weight = if per_point().all(is_narrow) { 1 } else { 4 };
    weight * per_point().map(Instruction::cost).sum::<u32>().max(1) as usize
}

impl Prepared {
    pub fn new(step: &Step) -> Self {
        let code = &step.code;
        let mut users = vec![InstructionSet::default(); code.len()];
        for (user, instruction) in code.iter().enumerate() {
            for &arg in &instruction.args {
                users[arg] = users[arg].with(user);
            }
        }
        let scatter = code.iter().find_map(|each| Scatter::of(code, each));
        // The instructions that have no loop of their own, starting with a cast that a scatter does.
        let mut absorbed: InstructionSet = (code.iter())
            .filter(|each| matches!(each.action, Action::ScatterAdd(_)))
            .map(|sink| sink.args[1])
            .filter(|&wide| scatter.is_some_and(|it| it.values != wide) && users[wide].len() == 1)
            .collect();
        let mut groups: Vec<_> = code.iter().map(|_| None).collect();
        for last in (0..code.len()).rev() {
            if !absorbed.contains(last)
                && let Some(group) = Group::new(step, last, &users)
            {
                let inner = group.members.iter().filter(|&member| member != last);
                absorbed = inner.fold(absorbed, InstructionSet::with);
                groups[last] = Some(group);
            }
        }

        let (mut reductions, mut loops, mut moved) = (Vec::new(), Vec::new(), Vec::new());
        let (mut widest, mut widest_store, mut has_table) = (1, 0, false);
        for (index, each) in code.iter().enumerate() {
            let is_per_item = each.varies & if step.reduced == 0 { !0 } else { step.reduced } != 0;
            match each.action {
                Action::Reduce(reducer) => {
                    reductions.push((index, reduce::of(reducer, code[each.args[0]].dtype)));
                }
                _ if !is_per_item => {}
                Action::Load(access) | Action::Store(access) => moved.push(access),
                // An indexed loop checks its own indices.
                Action::Bound(_) => {}
                _ if absorbed.contains(index) => {}
                _ => loops.push(each.varies),
            }
            if is_per_item {
                widest = widest.max(each.dtype.size());
            }
            match each.action {
                Action::Store(_) if each.varies == step.all() => {
                    widest_store = widest_store.max(each.dtype.size());
                }
                Action::Iota(_) | Action::Gather(_) | Action::Put(_) => has_table = true,
                Action::ScatterAdd(_) => has_table |= step.dims.len() > 1,
                _ => {}
            }
        }
        let of_floats =
            (reductions.iter()).filter(|each| code[code[each.0].args[0]].dtype.is_float());
        Self {
            groups,
            reused: (0..code.len()).filter(|&at| users[at].len() > 1).collect(),
            sinks: (0..code.len()).filter(|&at| code[at].is_sink()).collect(),
            batch: of_floats.map(|each| each.1.batch).max().unwrap_or(1),
            reductions,
            reuses_rows: step.reuses_rows(),
            scatter,
            loops,
            moved,
            widest,
            widest_store,
            cost: cost(step),
            broadcasts_all: (step.accesses.iter()).all(|access| access.varies() != step.all()),
            has_table,
        }
    }

    /// The group that can write a store's value straight to memory, as nothing else reads that.
    pub(super) fn group_of_store(&self, step: &Step, store: &Instruction) -> Option<&Group> {
        let value = store.args[0];
        let is_direct = step.code[value].varies == store.varies && !self.reused.contains(value);
        self.groups[value].as_ref().filter(|_| is_direct)
    }
}
