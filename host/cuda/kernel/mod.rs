//! Writes a kernel's PTX from its key: where each thread mapping puts a thread's elements, and what
//! fills the holes of its skeleton.

/// The word of a field in a skeleton's parameters.
macro_rules! word {
    ($skeleton:ident.$field:ident) => {
        std::mem::offset_of!(evenkeel_kernels::mapping::$skeleton, $field) / 8
    };
}

mod bins;
mod maps;
mod reductions;

use super::emit::{Emitter, Pack, Point, TileValues};
use super::layout::{KernelKey, Mapping};
use super::parameters::ParameterLayout;
use super::splice::{BEGIN, HoleCode, PtxValue, Section, Splicer, TRUE, ZERO};
use crate::plan::{DimSet, Instruction};

struct KernelWriter<'a> {
    emitter: Emitter<'a>,
    /// The body of the skeleton's loop.
    tile: Section,
    holes: Vec<HoleCode>,
    shared_bytes: usize,
}

/// The name of a kernel, and its module. One that `overlaps` uses programmatic dependent launch.
pub(super) fn source(key: &KernelKey, overlaps: bool) -> [String; 2] {
    let skeleton = match key.mapping {
        Mapping::Flat { .. } => "flat",
        Mapping::Bins { .. } => "bins",
        Mapping::Transpose { .. } => "transpose",
        Mapping::Rows { resident: true, .. } => "resident",
        Mapping::Rows { .. } => "rows",
        Mapping::Columns { .. } => "columns",
    };
    let (entry, layout) = (
        format!("{skeleton}_{}", key.index_bits),
        ParameterLayout::of(key),
    );
    let mut splicer = Splicer::new(entry.clone(), overlaps);
    let mut writer = KernelWriter {
        tile: splicer.section(),
        emitter: Emitter {
            key,
            layout,
            splicer,
        },
        holes: Vec::new(),
        shared_bytes: 0,
    };
    match key.mapping {
        Mapping::Flat { periodic } => {
            let packs = writer.flat(periodic);
            writer.map(&packs);
        }
        Mapping::Bins { capacity, start } => writer.bins(capacity, start),
        Mapping::Transpose { down } => writer.transpose(down),
        Mapping::Rows {
            resident,
            prefetches,
            peeled,
            ..
        } => writer.rows(resident, prefetches, peeled),
        Mapping::Columns { peeled } => writer.columns(peeled),
    }
    let (splicer, shared_bytes) = (writer.emitter.splicer, writer.shared_bytes);
    let module = splicer.finish(&writer.holes, layout.len, shared_bytes, key.max_threads);
    let elements = key.tile.pack_len * key.tile.packs * key.tile.rows;
    let ptx = format!("// A thread takes {elements} elements at a time.\n{module}");
    [entry, ptx]
}

impl Emitter<'_> {
    /// The first point of the iteration space.
    fn origin(&self) -> Point {
        Point {
            dims: vec![(ZERO, TRUE); self.key.rank],
            predicate: TRUE,
        }
    }

    /// The points of a pack, from a way to place any of its elements.
    fn points(&mut self, mut place: impl FnMut(&mut Self, usize) -> Point) -> Vec<Point> {
        let (tile, first) = (self.key.tile, place(self, 0));
        let next = |element: usize| {
            if tile.partial {
                return place(self, element);
            }
            let mut point = first.clone();
            let along = &mut point.dims[self.key.rank - 1].0;
            *along = self.mad(element, 1, *along);
            point
        };
        let rest = (1..tile.pack_len).map(next);
        std::iter::once(first.clone()).chain(rest).collect()
    }

    /// Moves a point to a position along some dimensions, which is in bounds if below `size`.
    fn within(&mut self, mut point: Point, dims: DimSet, at: PtxValue, size: PtxValue) -> Point {
        let predicate = self.below(at, size);
        self.place(&mut point, dims, at, predicate);
        point
    }

    /// `end - start` as an `i32`, which may saturate beyond a pack's length, or 0 unless `predicate`.
    fn remaining(&mut self, start: PtxValue, end: PtxValue, predicate: PtxValue) -> PtxValue {
        self.index("remaining", &[start, end, predicate])
    }

    /// The numbers of points, of results, and of elements in each result.
    fn sizes(&mut self) -> [PtxValue; 3] {
        [0, 1, 2].map(|index| self.word(self.layout.sizes + index))
    }

    fn instructions(&self, chosen: impl Fn(&Instruction) -> bool) -> Vec<usize> {
        let code = &self.key.code;
        (0..code.len()).filter(|&at| chosen(&code[at])).collect()
    }

    /// Emits `sinks`, and what they and `roots` need. Every reduction that they use is in `values`.
    fn emit(
        &mut self,
        section: Section,
        packs: &[Pack],
        [sinks, roots]: [&[usize]; 2],
        values: &mut [Option<TileValues>],
    ) {
        let code = &self.key.code;
        let roots = sinks.iter().flat_map(|&sink| &code[sink].args).chain(roots);
        self.compute(section, packs, roots.copied(), values, |_, _, _| {
            unreachable!("every reduction has its values")
        });
        for &sink in sinks {
            self.sink(section, &code[sink], packs, values, TRUE);
        }
    }
}

impl KernelWriter<'_> {
    /// Fills a hole with a section, and gives the index that the skeleton passes to it.
    fn fill(&mut self, name: &'static str, section: Section) -> PtxValue {
        let register = self.emitter.splicer.register(section, true);
        self.holes.push((name, section, Some(register)));
        self.emitter.index("truncate", &[register])
    }

    /// The 64 bits that the skeleton passes to a hole with no code, which comes before `section`.
    fn passed(&mut self, name: &'static str, section: Section) -> PtxValue {
        let splicer = &mut self.emitter.splicer;
        let register = splicer.register(section, true);
        self.holes.push((name, splicer.section(), Some(register)));
        register
    }

    /// The index passed to such a hole before `begin`.
    fn passed_index(&mut self, name: &'static str) -> PtxValue {
        let register = self.passed(name, BEGIN);
        self.emitter.index("truncate", &[register])
    }
}
