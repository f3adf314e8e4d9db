//! Joins compiled templates into a kernel. It only wires registers: the arithmetic is all theirs.
//!
//! Braces scope a template's own registers and labels, so its text needs no renaming.

use foldhash::HashMap;
use smallvec::SmallVec;
use std::fmt::{self, Write};

/// A skeleton or a snippet: stretches of text, each followed by something to fill in.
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
    /// A hole's name, and the register that it is handed, if any.
    Hole(&'static str, &'static str),
}

include!(concat!(env!("OUT_DIR"), "/templates.rs"));

fn template(name: &str) -> &'static Template {
    let index = TEMPLATES.binary_search_by_key(&name, |template| template.name);
    &TEMPLATES[index.unwrap_or_else(|_| panic!("kernels.ptx has no `{name}`: run scripts/ptx"))]
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Value {
    Literal(u64),
    /// A register's number, and whether it has 64 bits.
    Register(usize, bool),
}

pub(super) type Values = SmallVec<Value, 4>;

impl Value {
    pub const FALSE: Self = Self::Literal(0);
    pub const TRUE: Self = Self::Literal(1);

    /// The bits of a register.
    pub fn bits(self) -> usize {
        if matches!(self, Self::Register(_, true)) {
            64
        } else {
            32
        }
    }
}

impl From<usize> for Value {
    fn from(number: usize) -> Self {
        Self::Literal(number as u64)
    }
}

impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Literal(number) => write!(f, "{number}"),
            Self::Register(number, wide) => {
                write!(f, "%{}{number}", if wide { "long" } else { "word" })
            }
        }
    }
}

/// The code for a hole. A section can use the values of an earlier one that runs before it.
pub(super) type Section = usize;

/// The section that runs first, once.
pub(super) const BEGIN: Section = 0;

/// A hole's name, its code, and the register in which that wants the hole's operand.
pub(super) type Filling = (&'static str, Section, Option<Value>);

/// A pure snippet's call, which is written out when its results are first needed.
struct Call {
    template: &'static Template,
    arguments: Values,
    results: Values,
    section: Section,
}

pub(super) struct Splicer {
    /// The name of the skeleton.
    entry: String,
    sections: Vec<String>,
    /// Each register's section, and the call that will set it.
    registers: Vec<(Section, Option<usize>)>,
    calls: Vec<Option<Call>>,
    known: HashMap<(&'static str, Values), Values>,
    parameters: HashMap<(usize, bool), Value>,
    takes_turn: bool,
}

impl Splicer {
    /// A kernel that takes its turn begins by waiting for the launch before it.
    pub fn new(entry: String, takes_turn: bool) -> Self {
        let (known, parameters) = Default::default();
        let mut splicer = Self {
            entry,
            sections: vec![String::new()],
            registers: Vec::new(),
            calls: Vec::new(),
            known,
            parameters,
            takes_turn,
        };
        if takes_turn {
            splicer.run(BEGIN, "take_turn", &[], &[]);
        }
        splicer
    }

    pub fn section(&mut self) -> Section {
        self.sections.push(String::new());
        self.sections.len() - 1
    }

    /// A new register, which the caller has set in a section.
    pub fn register(&mut self, section: Section, wide: bool) -> Value {
        self.registers.push((section, None));
        Value::Register(self.registers.len() - 1, wide)
    }

    pub fn section_of(&self, value: Value) -> Section {
        match value {
            Value::Literal(_) => BEGIN,
            Value::Register(number, _) => self.registers[number].0,
        }
    }

    /// A word of the kernel's parameter block, or its low half.
    pub fn parameter(&mut self, word: usize, wide: bool) -> Value {
        if let Some(&value) = self.parameters.get(&(word, wide)) {
            return value;
        }
        let value = self.register(BEGIN, wide);
        let (bits, entry, offset) = (value.bits(), &self.entry, word * 8);
        self.sections[BEGIN] += &format!("ld.param.b{bits} {value}, [{entry}_param_0+{offset}];\n");
        self.parameters.insert((word, wide), value);
        value
    }

    /// The results of a snippet that depend on nothing but its arguments. Equal calls are made once,
    /// in the earliest section that has the arguments, and only if they are needed.
    pub fn pure(&mut self, name: &str, arguments: &[Value]) -> Values {
        let template = template(name);
        let key = (template.name, Values::from(arguments));
        if let Some(results) = self.known.get(&key) {
            return results.clone();
        }
        let section = arguments
            .iter()
            .map(|&value| self.section_of(value))
            .max()
            .unwrap_or(BEGIN);
        let first = self.registers.len();
        let results: Values = template
            .wide
            .iter()
            .map(|&wide| self.register(section, wide))
            .collect();
        self.registers[first..].fill((section, Some(self.calls.len())));
        self.calls.push(Some(Call {
            template,
            arguments: arguments.into(),
            results: results.clone(),
            section,
        }));
        self.known.insert(key, results.clone());
        results
    }

    /// Writes out, now, whatever computes a value.
    pub fn force(&mut self, value: Value) {
        if let Value::Register(number, _) = value
            && let Some(call) = self.registers[number]
                .1
                .and_then(|call| self.calls[call].take())
        {
            self.write(
                call.section,
                call.template,
                &call.arguments,
                &call.results,
                &[],
            );
        }
    }

    /// Appends a snippet to a section.
    pub fn run(
        &mut self,
        section: Section,
        name: &str,
        arguments: &[Value],
        holes: &[Filling],
    ) -> Values {
        let template = template(name);
        let results: Values = template
            .wide
            .iter()
            .map(|&wide| self.register(section, wide))
            .collect();
        self.write(section, template, arguments, &results, holes);
        results
    }

    /// Appends moves to a section.
    pub fn assign(&mut self, section: Section, registers: &[Value], values: &[Value]) {
        for (register, &value) in registers.iter().zip(values) {
            self.force(value);
            self.sections[section] += &format!("mov.b{} {register}, {value};\n", register.bits());
        }
    }

    fn write(
        &mut self,
        section: Section,
        template: &Template,
        arguments: &[Value],
        results: &[Value],
        holes: &[Filling],
    ) {
        arguments.iter().for_each(|&argument| self.force(argument));
        let text = self.fill(template, arguments, results, holes);
        self.sections[section].extend(["{\n", &text, "}\n"]);
    }

    fn fill(
        &self,
        template: &Template,
        arguments: &[Value],
        results: &[Value],
        holes: &[Filling],
    ) -> String {
        let mut text = String::new();
        for (before, piece) in template.pieces {
            text += before;
            // Writing to a `String` cannot fail.
            let _ = match *piece {
                Piece::Argument(number) => write!(text, " {}", arguments[number]),
                Piece::Result(number) => write!(text, " {}", results[number]),
                Piece::Hole(name, operand) => {
                    let &(_, section, register) = holes
                        .iter()
                        .find(|hole| hole.0 == name)
                        .expect("each hole is filled");
                    register
                        .inspect(|register| text += &format!("mov.b64 {register}, {operand};\n"));
                    text.write_str(&self.sections[section])
                }
            };
        }
        text + template.end
    }

    /// The module of a kernel with so many words of parameters, bytes of shared memory, threads, and
    /// elements in a tile.
    pub fn finish(
        self,
        holes: &[Filling],
        words: usize,
        shared: usize,
        threads: u32,
        elements: usize,
    ) -> String {
        let ((major, minor), target) = match self.takes_turn {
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
            "// A thread takes {elements} elements at a time.\n.version {major}.{minor}\n{target}\n.address_size 64\n\
             .visible .entry {entry}(.param .align 8 .b8 {entry}_param_0[{bytes}])\n{bound}{{\n\
             .shared .align 8 .b8 shared[{shared}];\n.reg .b32 %word<{registers}>;\n.reg .b64 %long<{registers}>;\n\
             {body}}}\n"
        )
    }
}
