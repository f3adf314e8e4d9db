//! Joins compiled templates into a kernel. It only connects registers, and adds no arithmetic.
//!
//! Braces scope a template's own registers and labels, so its text needs no renaming.

use foldhash::HashMap;
use smallvec::SmallVec;
use std::fmt::{self, Write};

/// A skeleton or a snippet: pieces of text, each followed by a placeholder.
struct Template {
    name: &'static str,
    /// Whether each result has 64 bits.
    wide: &'static [bool],
    pieces: &'static [(&'static str, Piece)],
    end: &'static str,
}

enum Piece {
    Argument(usize),
    Result(usize),
    /// A hole's name, and the register that the template passes to it, if any.
    Hole(&'static str, &'static str),
}

include!(concat!(env!("OUT_DIR"), "/templates.rs"));

fn template(name: &str) -> &'static Template {
    let index = TEMPLATES.binary_search_by_key(&name, |template| template.name);
    &TEMPLATES[index.unwrap_or_else(|_| panic!("kernels.ptx has no `{name}`: run scripts/ptx"))]
}

pub(super) fn result_count(snippet: &str) -> usize {
    template(snippet).wide.len()
}

/// The most elements that a snippet reduces at once.
pub(super) const BATCH: usize = 16;

/// An operand of a PTX instruction.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum PtxValue {
    Literal(u64),
    /// A register's number, and whether it has 64 bits.
    Register(usize, bool),
}

pub(super) type PtxValues = SmallVec<PtxValue, 4>;

pub(super) const ZERO: PtxValue = PtxValue::Literal(0);
pub(super) const FALSE: PtxValue = ZERO;
pub(super) const TRUE: PtxValue = PtxValue::Literal(1);

impl PtxValue {
    /// The bits of a register.
    pub fn bits(self) -> usize {
        32 << usize::from(matches!(self, Self::Register(_, true)))
    }
}

impl From<usize> for PtxValue {
    fn from(number: usize) -> Self {
        Self::Literal(number as u64)
    }
}

impl fmt::Display for PtxValue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Literal(number) => write!(f, "{number}"),
            Self::Register(number, _) => write!(f, "%b{}_{number}", self.bits()),
        }
    }
}

/// The code for a hole. A section can use the values of an earlier one that runs before it.
pub(super) type Section = usize;

/// The section that runs first, once.
pub(super) const BEGIN: Section = 0;

/// A hole's name, its code, and the register that receives what the template passes to the hole.
pub(super) type HoleCode = (&'static str, Section, Option<PtxValue>);

/// A call of a snippet.
struct Call {
    template: &'static Template,
    arguments: PtxValues,
    results: PtxValues,
    section: Section,
}

pub(super) struct Splicer {
    /// The name of the skeleton.
    entry: String,
    sections: Vec<String>,
    /// Each register's section, and the call that will set it.
    registers: Vec<(Section, Option<usize>)>,
    /// Calls of pure snippets that are not emitted yet.
    pending: Vec<Option<Call>>,
    /// The results of each such call, for common subexpression elimination.
    known: HashMap<(&'static str, PtxValues), PtxValues>,
    parameters: HashMap<(usize, bool), PtxValue>,
    overlaps: bool,
}

impl Splicer {
    /// A kernel that `overlaps` begins by waiting for the launch before it.
    pub fn new(entry: String, overlaps: bool) -> Self {
        let (known, parameters) = Default::default();
        let mut splicer = Self {
            entry,
            sections: vec![String::new()],
            registers: Vec::new(),
            pending: Vec::new(),
            known,
            parameters,
            overlaps,
        };
        if overlaps {
            splicer.run(BEGIN, "wait_for_prior_launch", &[]);
        }
        splicer
    }

    pub fn section(&mut self) -> Section {
        self.sections.push(String::new());
        self.sections.len() - 1
    }

    /// A new register, which the caller has set in a section.
    pub fn register(&mut self, section: Section, wide: bool) -> PtxValue {
        self.registers.push((section, None));
        PtxValue::Register(self.registers.len() - 1, wide)
    }

    pub fn section_of(&self, value: PtxValue) -> Section {
        match value {
            PtxValue::Literal(_) => BEGIN,
            PtxValue::Register(number, _) => self.registers[number].0,
        }
    }

    /// A word of the kernel's parameter block, or its low half.
    pub fn parameter(&mut self, word: usize, wide: bool) -> PtxValue {
        if let Some(&value) = self.parameters.get(&(word, wide)) {
            return value;
        }
        let value = self.register(BEGIN, wide);
        let (bits, entry, offset) = (value.bits(), &self.entry, word * 8);
        self.sections[BEGIN] += &format!("ld.param.b{bits} {value}, [{entry}_param_0+{offset}];\n");
        self.parameters.insert((word, wide), value);
        value
    }

    fn call(&mut self, section: Section, name: &str, arguments: &[PtxValue]) -> Call {
        let template = template(name);
        let results = (template.wide.iter()).map(|&wide| self.register(section, wide));
        Call {
            template,
            arguments: arguments.into(),
            results: results.collect(),
            section,
        }
    }

    /// The results of a snippet that depend on nothing but its arguments. Equal calls are made once,
    /// in the earliest section that has the arguments, and only if they are needed.
    pub fn pure(&mut self, name: impl AsRef<str>, arguments: &[PtxValue]) -> PtxValues {
        let key = (template(name.as_ref()).name, PtxValues::from(arguments));
        if let Some(results) = self.known.get(&key) {
            return results.clone();
        }
        let sections = arguments.iter().map(|&value| self.section_of(value));
        let (section, first) = (sections.fold(BEGIN, usize::max), self.registers.len());
        let call = self.call(section, key.0, arguments);
        let results = call.results.clone();
        self.registers[first..].fill((section, Some(self.pending.len())));
        self.pending.push(Some(call));
        self.known.insert(key, results.clone());
        results
    }

    /// Emits, now, whatever computes a value. It loops, as recursion would overflow a small stack.
    pub fn force(&mut self, value: PtxValue) {
        let mut calls = Vec::from_iter(self.take_pending(value));
        while let Some(call) = calls.pop() {
            match (call.arguments.iter()).find_map(|&value| self.take_pending(value)) {
                Some(earlier) => calls.extend([call, earlier]),
                None => drop(self.emit(call, &[])),
            }
        }
    }

    /// The call that sets a value, if it is still to be emitted.
    fn take_pending(&mut self, value: PtxValue) -> Option<Call> {
        let PtxValue::Register(number, _) = value else {
            return None;
        };
        self.pending[self.registers[number].1?].take()
    }

    /// Appends a snippet to a section.
    pub fn run(&mut self, section: Section, name: impl AsRef<str>, args: &[PtxValue]) -> PtxValues {
        self.run_filled(section, name.as_ref(), args, &[])
    }

    /// Appends a snippet that has holes.
    pub fn run_filled(
        &mut self,
        section: Section,
        name: &str,
        arguments: &[PtxValue],
        holes: &[HoleCode],
    ) -> PtxValues {
        let call = self.call(section, name, arguments);
        self.emit(call, holes)
    }

    /// Appends moves to a section.
    pub fn assign(&mut self, section: Section, registers: &[PtxValue], values: &[PtxValue]) {
        for (register, &value) in registers.iter().zip(values) {
            self.force(value);
            self.sections[section] += &format!("mov.b{} {register}, {value};\n", register.bits());
        }
    }

    fn emit(&mut self, call: Call, holes: &[HoleCode]) -> PtxValues {
        call.arguments.iter().for_each(|&value| self.force(value));
        let text = self.fill(call.template, &call.arguments, &call.results, holes);
        self.sections[call.section].extend(["{\n", &text, "}\n"]);
        call.results
    }

    fn fill(
        &self,
        template: &Template,
        arguments: &[PtxValue],
        results: &[PtxValue],
        holes: &[HoleCode],
    ) -> String {
        let mut text = String::new();
        for (before, piece) in template.pieces {
            text += before;
            // Writing to a `String` cannot fail.
            let _ = match *piece {
                Piece::Argument(number) => write!(text, " {}", arguments[number]),
                Piece::Result(number) => write!(text, " {}", results[number]),
                Piece::Hole(name, operand) => {
                    let hole = holes.iter().find(|hole| hole.0 == name);
                    let &(_, section, register) = hole.expect("each hole is filled");
                    if let Some(register) = register {
                        text += &format!("mov.b64 {register}, {operand};\n");
                    }
                    text.write_str(&self.sections[section])
                }
            };
        }
        text + template.end
    }

    /// The module of a kernel with so many words of parameters, bytes of shared memory, and threads.
    pub fn finish(self, holes: &[HoleCode], words: usize, shared: usize, threads: usize) -> String {
        let ((major, minor), target) = match self.overlaps {
            true => (VERSION.max((7, 8)), ".target sm_90"),
            false => (VERSION, TARGET),
        };
        let (entry, registers) = (&self.entry, self.registers.len());
        let (bytes, shared) = (words * 8, shared.max(8));
        let body = self.fill(template(entry), &[], &[], holes);
        // Up to 256 threads fit with any number of registers, and a bound tempts ptxas to spill.
        let bound = match threads {
            ..=256 => String::new(),
            _ => format!(".maxntid {threads}, 1, 1\n"),
        };
        format!(
            ".version {major}.{minor}\n{target}\n.address_size 64\n\
             .visible .entry {entry}(.param .align 8 .b8 {entry}_param_0[{bytes}])\n{bound}{{\n\
             .shared .align 8 .b8 shared[{shared}];\n.reg .b32 %b32_<{registers}>;\n.reg .b64 %b64_<{registers}>;\n\
             {body}}}\n"
        )
    }
}
