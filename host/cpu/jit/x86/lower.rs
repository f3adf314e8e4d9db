//! Instruction selection: the instructions that compute one vector of a graph.

use super::is_avx512;
use crate::cpu::jit::graph::{Graph, Id, Node, Operation};
use crate::cpu::jit::{LoopKey, Role};
use evenkeel_ir::DType::{self, Bf16, Bool, F16, F32, F64, I32, I64, U8, U32};
use foldhash::HashMap;
use iced_x86::Mnemonic::{self, *};
use indexmap::IndexSet;
use smallvec::SmallVec;

/// A value's position in a [`Body`].
pub(super) type Index = usize;

/// The class of register that holds a value.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Class {
    /// A vector with so many bytes to a lane. Without AVX-512, a mask is one of 4 or 8.
    Lanes(usize),
    Mask,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Source {
    Constant(u64),
    /// An input that is dense or transposed.
    Load(usize),
    /// An input that is repeated.
    Splat(usize),
    Instruction(Mnemonic, Form, Option<u8>),
}

/// How an instruction takes its arguments, between its result and any immediate.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Form {
    Registers,
    /// The one at this position can be in memory.
    Memory(usize),
    /// The lowest 16 bytes of registers.
    Lowest,
    /// The first is a mask, and the last can be in memory. With one other, unset lanes are 0.
    Masked,
    /// `a * b + c`, over one of the three.
    Fma,
}

/// A virtual register's one definition.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Definition {
    pub source: Source,
    pub class: Class,
    pub args: SmallVec<Index, 3>,
}

impl Definition {
    /// Whether it is the same for each vector of a row.
    pub fn is_invariant(&self) -> bool {
        matches!(self.source, Source::Constant(_) | Source::Splat(_))
    }
}

/// Values, each after its arguments.
pub(super) struct Body {
    pub values: IndexSet<Definition, foldhash::fast::RandomState>,
    /// The one to store, whose lanes are elements.
    pub result: Index,
}

/// Whether there are instructions for a node.
pub(in crate::cpu::jit) fn supports(node: &Node) -> bool {
    is_avx512() || (node.operation, node.dtype) != (Operation::Mul, I64)
}

impl Body {
    pub fn new(key: &LoopKey, graph: &Graph, result: Id) -> Self {
        let count =
            |test: fn(Operation) -> bool| graph.nodes().filter(|node| test(node.operation)).count();
        let conversions = count(|operation| matches!(operation, Operation::Convert(_)));
        let products = count(|operation| matches!(operation, Operation::Mul | Operation::Fma));
        let mut lowering = Lowering {
            adds_by_multipliers: conversions > products + 1,
            key,
            graph,
            values: IndexSet::default(),
            done: HashMap::default(),
        };
        let result = lowering.stored(result, key.values[key.values.len() - 1].1);
        Self {
            values: lowering.values,
            result,
        }
    }
}

struct Lowering<'a> {
    key: &'a LoopKey,
    graph: &'a Graph,
    values: IndexSet<Definition, foldhash::fast::RandomState>,
    done: HashMap<Id, Index>,
    /// Whether `a + b` is `a * 1 + b`, which has the same bits. Conversions keep the adders busy.
    adds_by_multipliers: bool,
}

/// The bytes of a lane that holds a type.
fn lane(dtype: DType) -> usize {
    if dtype == F16 { 2 } else { dtype.size().max(4) }
}

impl Lowering<'_> {
    fn add(&mut self, source: Source, class: Class, args: &[Index]) -> Index {
        let args = args.into();
        self.values
            .insert_full(Definition {
                source,
                class,
                args,
            })
            .0
    }

    /// An instruction whose last argument can be in memory, unless it gives a mask from masks.
    fn op(&mut self, mnemonic: Mnemonic, class: Class, args: &[Index]) -> Index {
        let form = match self.values[args[0]].class {
            Class::Mask => Form::Registers,
            _ => Form::Memory(args.len() - 1),
        };
        self.add(Source::Instruction(mnemonic, form, None), class, args)
    }

    fn unary(&mut self, mnemonic: Mnemonic, immediate: Option<u8>, size: usize, x: Index) -> Index {
        let source = Source::Instruction(mnemonic, Form::Registers, immediate);
        self.add(source, Class::Lanes(size), &[x])
    }

    fn constant(&mut self, bits: u64, size: usize) -> Index {
        self.add(Source::Constant(bits), Class::Lanes(size), &[])
    }

    fn with(&mut self, mnemonic: Mnemonic, x: Index, bits: u64, size: usize) -> Index {
        let constant = self.constant(bits, size);
        self.op(mnemonic, Class::Lanes(size), &[x, constant])
    }

    /// The class of the mask that comparing lanes of a size gives.
    fn mask_class(size: usize) -> Class {
        if is_avx512() {
            Class::Mask
        } else {
            Class::Lanes(size)
        }
    }

    /// A mask, fit for lanes of a size.
    fn mask_for(&mut self, mask: Index, size: usize) -> Index {
        match (self.values[mask].class, size) {
            (Class::Lanes(4), 8) => self.unary(Vpmovsxdq, None, 8, mask),
            // All ones is a NaN, which stays all ones.
            (Class::Lanes(8), 4) => self.unary(Vcvtpd2ps, None, 4, mask),
            _ => mask,
        }
    }

    fn not(&mut self, mask: Index) -> Index {
        match self.values[mask].class {
            Class::Mask => self.op(Knotw, Class::Mask, &[mask]),
            Class::Lanes(size) => self.with(Vxorps, mask, !0, size),
        }
    }

    /// Where bytes are not 0.
    fn mask_of(&mut self, bytes: Index) -> Index {
        if is_avx512() {
            return self.op(Vptestmb, Class::Mask, &[bytes, bytes]);
        }
        let wide = self.op(Vpmovzxbd, Class::Lanes(4), &[bytes]);
        self.with(Vpcmpgtd, wide, 0, 4)
    }

    fn input(&mut self, input: usize) -> Index {
        let (dtype, role) = self.key.inputs[input];
        let source = match role {
            Role::Dense { .. } | Role::Transposed => Source::Load(input),
            Role::Repeated { .. } => Source::Splat(input),
        };
        let elements = self.add(source, Class::Lanes(dtype.size()), &[]);
        match dtype {
            Bool => self.mask_of(elements),
            U8 => self.op(Vpmovzxbd, Class::Lanes(4), &[elements]),
            Bf16 => self.op(Vpmovzxwd, Class::Lanes(4), &[elements]),
            F32 | F64 | F16 | I32 | I64 | U32 => elements,
        }
    }

    /// A node's value, as elements of a type.
    fn stored(&mut self, id: Id, dtype: DType) -> Index {
        let mut value = self.value(id);
        if dtype == Bool {
            let size = if is_avx512() { 1 } else { 4 };
            let (one, zero) = (self.constant(1, size), self.constant(0, size));
            value = self.select(value, one, zero, size);
        }
        let size = dtype.size();
        if self.values[value].class == Class::Lanes(size) {
            return value;
        }
        if is_avx512() {
            return self.unary([Vpmovdb, Vpmovdw][size - 1], None, size, value);
        }
        let upper = match self.key.row.lanes {
            8 => self.unary(Vextracti128, Some(1), 2, value),
            _ => value,
        };
        let pack = |mnemonic| Source::Instruction(mnemonic, Form::Lowest, None);
        let words = self.add(pack(Vpackusdw), Class::Lanes(2), &[value, upper]);
        match size {
            2 => words,
            _ => self.add(pack(Vpackuswb), Class::Lanes(1), &[words, words]),
        }
    }

    fn select(&mut self, mask: Index, x: Index, y: Index, size: usize) -> Index {
        let (mask, class) = (self.mask_for(mask, size), Class::Lanes(size));
        let is_zero = |value: Index| self.values[value].source == Source::Constant(0);
        let wide = usize::from(size == 8);
        let (mnemonic, form, args) = match (is_avx512(), is_zero(x), is_zero(y)) {
            (true, _, true) if size == 1 => (Vmovdqu8, Form::Masked, &[mask, x][..]),
            (true, _, true) => ([Vmovups, Vmovupd][wide], Form::Masked, &[mask, x][..]),
            (true, ..) => (
                [Vblendmps, Vblendmpd][wide],
                Form::Masked,
                &[mask, y, x][..],
            ),
            (false, _, true) => (Vandps, Form::Memory(1), &[mask, x][..]),
            (false, true, _) => (Vandnps, Form::Memory(1), &[mask, y][..]),
            (false, ..) => (
                [Vblendvps, Vblendvpd][wide],
                Form::Memory(1),
                &[y, x, mask][..],
            ),
        };
        self.add(Source::Instruction(mnemonic, form, None), class, args)
    }

    /// A comparison, or its opposite.
    fn compare(&mut self, node: &Node, opposite: bool) -> Index {
        let (a, b) = (self.value(node.args[0]), self.value(node.args[1]));
        let size = lane(node.dtype);
        let (class, wide) = (Self::mask_class(size), usize::from(size == 8));
        // The predicates of floats, and of integers in AVX-512, agree on these.
        let predicate = match node.operation {
            Operation::Equal => 0,
            Operation::Less => 1,
            _ => 2,
        };
        if node.dtype.is_float() || is_avx512() {
            let mnemonic = match node.dtype.is_float() {
                true => [Vcmpps, Vcmppd][wide],
                false => [Vpcmpd, Vpcmpq][wide],
            };
            let predicate = Some(predicate | u8::from(opposite) << 2);
            let source = Source::Instruction(mnemonic, Form::Memory(1), predicate);
            return self.add(source, class, &[a, b]);
        }
        let greater = [Vpcmpgtd, Vpcmpgtq][wide];
        let mask = match node.operation {
            Operation::Equal => self.op([Vpcmpeqd, Vpcmpeqq][wide], class, &[a, b]),
            Operation::Less => self.op(greater, class, &[b, a]),
            _ => self.op(greater, class, &[a, b]),
        };
        match opposite == (node.operation == Operation::LessEqual) {
            true => mask,
            false => self.not(mask),
        }
    }

    /// A select that is the lesser or the greater of what it compares. These instructions give their
    /// second operand if the comparison fails, as the select does.
    fn extreme(&mut self, node: &Node) -> Option<Index> {
        let (test, x, y) = (&self.graph[node.args[0]], node.args[1], node.args[2]);
        let [lesser, greater] = match (test.operation, test.dtype) {
            (Operation::Less, F32) => [Vminps, Vmaxps],
            (Operation::Less, F64) => [Vminpd, Vmaxpd],
            (Operation::Less, I32) => [Vpminsd, Vpmaxsd],
            _ => return None,
        };
        let mnemonic = match &test.args[..] {
            args if args == [x, y] => lesser,
            args if args == [y, x] => greater,
            _ => return None,
        };
        let args = [self.value(x), self.value(y)];
        Some(self.op(mnemonic, Class::Lanes(lane(test.dtype)), &args))
    }

    fn value(&mut self, id: Id) -> Index {
        if let Some(&value) = self.done.get(&id) {
            return value;
        }
        let graph = self.graph;
        let node = &graph[id];
        let is_comparison = |node: &Node| node.result() != node.dtype;
        let value = match node.operation {
            _ if is_comparison(node) => self.compare(node, false),
            _ if let Some(mask) = graph.negated(id) => match is_comparison(&graph[mask]) {
                true => self.compare(&graph[mask], true),
                false => {
                    let mask = self.value(mask);
                    self.not(mask)
                }
            },
            Operation::Select if let Some(extreme) = self.extreme(node) => extreme,
            _ => {
                let args: SmallVec<Index, 3> =
                    node.args.iter().map(|&arg| self.value(arg)).collect();
                self.instruction(node, &args)
            }
        };
        self.done.insert(id, value);
        value
    }

    fn instruction(&mut self, node: &Node, args: &[Index]) -> Index {
        let size = lane(node.dtype);
        let (class, wide) = (Class::Lanes(size), usize::from(size == 8));
        let by_type = |floats: [Mnemonic; 2], integers: [Mnemonic; 2]| match node.dtype.is_float() {
            true => floats[wide],
            false => integers[wide],
        };
        // The immediate is the mode, and that no exception is raised.
        let rounding = |mode: u8| {
            let mnemonics = match is_avx512() {
                true => [Vrndscaleps, Vrndscalepd],
                false => [Vroundps, Vroundpd],
            };
            Source::Instruction(mnemonics[wide], Form::Memory(0), Some(mode | 8))
        };
        let mnemonic = match (node.operation, node.dtype) {
            (Operation::Input(input), _) => return self.input(input),
            (Operation::Constant(bits), Bool) => {
                let bytes = self.constant(bits, 1);
                return self.mask_of(bytes);
            }
            (Operation::Constant(bits), _) => return self.constant(bits, size),
            (Operation::Select, _) => return self.select(args[0], args[1], args[2], size),
            (operation, Bool) => return self.logic(operation, args[0], args[1]),
            (Operation::Fma, _) => {
                let source = Source::Instruction([Vfmadd213ps, Vfmadd213pd][wide], Form::Fma, None);
                return self.add(source, class, args);
            }
            (Operation::Add, F32) if self.adds_by_multipliers => {
                let (source, one) = (
                    Source::Instruction(Vfmadd213ps, Form::Fma, None),
                    1f32.to_bits().into(),
                );
                let one = self.constant(one, size);
                return self.add(source, class, &[args[0], one, args[1]]);
            }
            (Operation::Round, _) => return self.add(rounding(0), class, args),
            (Operation::Floor, _) => return self.add(rounding(1), class, args),
            (Operation::Ceil, _) => return self.add(rounding(2), class, args),
            (Operation::ShiftLeft(count), _) => {
                return self.unary([Vpslld, Vpsllq][wide], Some(count), size, args[0]);
            }
            (Operation::ShiftRight(count), I64) if !is_avx512() => {
                let (bits, sign) = (
                    self.unary(Vpsrlq, Some(count), 8, args[0]),
                    1 << 63 >> count,
                );
                let biased = self.with(Vxorps, bits, sign, 8);
                return self.with(Vpsubq, biased, sign, 8);
            }
            (Operation::ShiftRight(count), dtype) => {
                let mnemonic = if dtype == U32 {
                    Vpsrld
                } else {
                    [Vpsrad, Vpsraq][wide]
                };
                return self.unary(mnemonic, Some(count), size, args[0]);
            }
            (Operation::Convert(F64), _) => return self.unary(Vcvtpd2ps, None, size, args[0]),
            (Operation::Convert(F32), F16) => return self.unary(Vcvtps2ph, Some(0), size, args[0]),
            (Operation::Convert(F32), _) => Vcvtps2pd,
            (Operation::Convert(F16), _) => Vcvtph2ps,
            (Operation::Convert(U32), _) => Vpmovzxdq,
            (Operation::Convert(_), _) => by_type([Vcvtdq2ps, Vcvtdq2pd], [Vpmovsxdq; 2]),
            (Operation::Add, _) => by_type([Vaddps, Vaddpd], [Vpaddd, Vpaddq]),
            (Operation::Sub, _) => by_type([Vsubps, Vsubpd], [Vpsubd, Vpsubq]),
            (Operation::Mul, _) => by_type([Vmulps, Vmulpd], [Vpmulld, Vpmullq]),
            (Operation::Div, _) => [Vdivps, Vdivpd][wide],
            (Operation::Sqrt, _) => [Vsqrtps, Vsqrtpd][wide],
            (Operation::And, _) => Vandps,
            (Operation::Or, _) => Vorps,
            (Operation::Xor, _) => Vxorps,
            (Operation::Equal | Operation::Less | Operation::LessEqual, _) => {
                unreachable!("`value` takes the comparisons")
            }
        };
        self.op(mnemonic, class, args)
    }

    /// `And`, `Or` or `Xor` of masks.
    fn logic(&mut self, operation: Operation, a: Index, b: Index) -> Index {
        let [on_masks, on_lanes] = match operation {
            Operation::And => [Kandw, Vandps],
            Operation::Or => [Korw, Vorps],
            _ => [Kxorw, Vxorps],
        };
        match self.values[a].class {
            Class::Mask => self.op(on_masks, Class::Mask, &[a, b]),
            class @ Class::Lanes(size) => {
                let b = self.mask_for(b, size);
                self.op(on_lanes, class, &[a, b])
            }
        }
    }
}
