//! Writes the PTX of a recipe: where each class of walk puts a thread's elements, and what it does
//! with them.

/// A field of a skeleton's parameters, as an index.
macro_rules! field {
    ($wiring:expr, $walk:ident.$field:ident) => {
        $wiring.word(offset_of!(walk::$walk, $field) / 8)
    };
}

mod bins;
mod maps;
mod reductions;

use super::layout::{Class, RESIDENT_THREADS, Recipe, Tile};
use super::parameters::Words;
use super::splice::{BEGIN, Filling, Section, Splicer, Value};
use super::wiring::{Column, Pack, Point, Wiring};
use crate::plan::{DimSet, Instruction};
use evenkeel_kernels::walk::BLOCK;

pub(super) struct Source {
    pub entry: String,
    pub ptx: String,
    /// The bytes of the states that its skeleton merges at once.
    pub state_bytes: usize,
}

struct Writer<'a> {
    wiring: Wiring<'a>,
    tile: Section,
    holes: Vec<Filling>,
    /// The bytes of shared memory, and of the states that the skeleton merges.
    shared: usize,
    state_bytes: usize,
}

pub(super) fn source(recipe: &Recipe, takes_turn: bool) -> Source {
    let (skeleton, threads) = match recipe.class {
        Class::Flat { .. } => ("flat", BLOCK),
        Class::Bins { .. } => ("bins", BLOCK),
        Class::Tiles { .. } => ("tiles", BLOCK),
        Class::Rows { resident: true, .. } => ("resident", RESIDENT_THREADS as u32),
        Class::Rows { .. } => ("rows", BLOCK),
        Class::Columns { .. } => ("columns", BLOCK),
    };
    let (entry, words) = (format!("{skeleton}_{}", recipe.bits), Words::of(recipe));
    let mut splicer = Splicer::new(entry.clone(), takes_turn);
    let tile = splicer.section();
    let mut writer = Writer {
        wiring: Wiring {
            recipe,
            words,
            splicer,
        },
        tile,
        holes: Vec::new(),
        shared: 0,
        state_bytes: 0,
    };
    match recipe.class {
        Class::Flat { periodic } => {
            let packs = writer.flat(periodic);
            writer.map(&packs);
        }
        Class::Bins { room, start } => writer.bins(room, start),
        Class::Tiles { down } => writer.tiles(down),
        Class::Rows {
            resident, shifted, ..
        } => writer.rows(resident, shifted),
        Class::Columns { shifted } => writer.columns(shifted),
    }
    let ptx = writer.wiring.splicer.finish(
        &writer.holes,
        words.len,
        writer.shared,
        threads,
        recipe.tile.lanes * recipe.tile.packs * recipe.tile.rows,
    );
    Source {
        entry,
        ptx,
        state_bytes: writer.state_bytes,
    }
}

impl Wiring<'_> {
    /// A point that is not placed yet.
    fn point(&self) -> Point {
        Point {
            dims: vec![(Value::FALSE, Value::TRUE); self.recipe.rank],
            live: Value::TRUE,
        }
    }

    /// The points of a pack, from a way to place any of its lanes.
    fn points(&mut self, mut place: impl FnMut(&mut Self, usize) -> Point) -> Vec<Point> {
        let Tile { lanes, ragged, .. } = self.recipe.tile;
        let mut points = vec![place(self, 0)];
        for lane in 1..lanes {
            let mut point = if ragged {
                place(self, lane)
            } else {
                points[0].clone()
            };
            if let Some((along, _)) = point.dims.last_mut().filter(|_| !ragged) {
                *along = self.scale(lane, 1, *along);
            }
            points.push(point);
        }
        points
    }

    /// Places a point at a position among `size`, along some dimensions.
    fn within(&mut self, mut point: Point, dims: DimSet, position: Value, size: Value) -> Point {
        let live = self.below(position, size);
        self.place(&mut point, dims, position, live);
        point
    }

    fn room(&mut self, start: Value, end: Value, live: Value) -> Value {
        self.index("room", &[start, end, live])[0]
    }

    /// The numbers of points, of results, and of items in each.
    fn sizes(&mut self) -> [Value; 3] {
        [0, 1, 2].map(|index| self.word(self.words.sizes + index))
    }

    fn instructions(&self, chosen: impl Fn(&Instruction) -> bool) -> Vec<usize> {
        (0..self.recipe.code.len())
            .filter(|&index| chosen(&self.recipe.code[index]))
            .collect()
    }
}

fn lone(point: Point) -> Pack {
    Pack {
        points: vec![point],
        ragged: None,
        mirror: None,
    }
}

impl Writer<'_> {
    /// Fills a hole with a section, and gives the index that the hole is handed.
    fn operand(&mut self, name: &'static str, section: Section) -> Value {
        let register = self.wiring.splicer.register(section, true);
        self.holes.push((name, section, Some(register)));
        self.wiring.index("truncate", &[register])[0]
    }

    /// The 64 bits handed to a hole that has no code, before `begin`.
    fn handed(&mut self, name: &'static str) -> Value {
        let splicer = &mut self.wiring.splicer;
        let register = splicer.register(BEGIN, true);
        self.holes.push((name, splicer.section(), Some(register)));
        register
    }

    /// The same, as an index.
    fn early(&mut self, name: &'static str) -> Value {
        let register = self.handed(name);
        self.wiring.index("truncate", &[register])[0]
    }

    /// Wires the chosen sinks, and what they and `roots` need.
    fn wire(
        &mut self,
        section: Section,
        packs: &[Pack],
        sinks: &[usize],
        roots: &[usize],
        columns: &mut [Option<Column>],
    ) {
        let code = &self.wiring.recipe.code;
        let roots: Vec<usize> = sinks
            .iter()
            .flat_map(|&sink| &code[sink].args)
            .chain(roots)
            .copied()
            .collect();
        self.wiring
            .compute(section, packs, &roots, columns, |_, _, _| {
                unreachable!("every reduction has its column")
            });
        sinks.iter().for_each(|&sink| {
            self.wiring
                .sink(section, &code[sink], packs, columns, Value::TRUE)
        });
    }
}
