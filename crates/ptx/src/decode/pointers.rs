//! Proves which of a kernel's parameters nothing is written through.
//!
//! Each register gets the set of parameters that its value may be computed from, in any order of
//! the instructions. A parameter is written if it reaches the address of a write, or if it is
//! itself stored to memory. If some write may go through a pointer that was loaded from memory, or
//! that has no known origin, nothing is proved for any parameter.
//!
//! The proof assumes what C++ does: that an address stays within the object that its pointer came
//! from, and that a product or a quotient is an offset and not a pointer.

use super::{Register, Unit, Value};
use crate::program::{Callee, Class};

/// A bit for each of the first parameters, and four more bits.
type Facts = u128;

/// The value may come from a variable, a parameter or `malloc`.
const BASED: Facts = 1 << 127;
/// The value may be computed from what was in memory.
const LOADED: Facts = 1 << 126;
/// The value may be a pointer that was in memory.
const FOREIGN: Facts = 1 << 125;

/// The value may be a pointer that was in memory and is shifted down, as one with a tag is.
const SHIFTED: Facts = 1 << 124;

/// The bit that all parameters from this index on share.
const LAST_PARAMETER: usize = 123;

fn parameter_bit(index: usize) -> Facts {
    1 << index.min(LAST_PARAMETER)
}

/// How an instruction's results come from its sources.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Flow {
    /// They carry no pointer.
    None,
    /// Any source may be a pointer that they point near.
    Copy,
    /// As `Copy`, and sources that were loaded may be the halves of a pointer.
    Pack,
    /// So many of the first sources are factors, and the rest are as in `Copy`.
    Product(usize),
    /// As `Product`, but a pointer that was loaded stays one.
    ShiftDown,
    /// They point into memory that no parameter names.
    Base,
    Loaded,
    /// They are read from the parameter with this index: all of it, or a member of a struct.
    Parameter(usize, bool),
}

#[derive(Debug)]
pub(super) struct CallSite {
    pub(super) callees: Vec<Callee>,
    pub(super) is_indirect: bool,
    pub(super) arguments: Vec<Value>,
    pub(super) results: Vec<Value>,
}

#[derive(Debug, Default)]
pub(super) struct Pointers {
    seeds: Vec<(Register, Facts)>,
    /// From, to and how.
    edges: Vec<(Register, Register, Flow)>,
    calls: Vec<CallSite>,
    /// The addresses of writes, and the values that are written.
    written: Vec<Value>,
    escaped: Vec<Value>,
    /// The parameters whose own address is taken.
    exposed: Facts,
}

fn registers(values: &[Value]) -> impl Iterator<Item = Register> {
    values.iter().filter_map(|value| match value {
        &Value::Register(register) => Some(register),
        _ => None,
    })
}

impl Pointers {
    pub(super) fn flow(&mut self, flow: Flow, destinations: &[Value], sources: &[Value]) {
        for to in registers(destinations) {
            let seed = match flow {
                Flow::None => continue,
                Flow::Base => BASED,
                Flow::Loaded => LOADED | FOREIGN,
                Flow::Parameter(index, true) => parameter_bit(index) | BASED,
                Flow::Parameter(index, false) => parameter_bit(index) | LOADED | FOREIGN,
                Flow::Copy | Flow::Pack | Flow::Product(_) | Flow::ShiftDown => {
                    for (nth, source) in sources.iter().enumerate() {
                        let flow = match flow {
                            Flow::Product(factors) if nth >= factors => Flow::Copy,
                            _ => flow,
                        };
                        match *source {
                            Value::Register(from) => self.edges.push((from, to, flow)),
                            Value::Address(..) => self.seeds.push((to, BASED)),
                            Value::Constant(..) => {}
                        }
                    }
                    continue;
                }
            };
            self.seeds.push((to, seed));
        }
    }

    pub(super) fn call(&mut self, site: CallSite) {
        self.calls.push(site);
    }

    pub(super) fn write_through(&mut self, address: Value) {
        self.written.push(address);
    }

    pub(super) fn escape(&mut self, values: &[Value]) {
        self.escaped.extend(values);
    }

    /// Notes that a `.param` of a function has its address taken, and so is like any memory.
    pub(super) fn expose(&mut self, node: Option<Register>) {
        if let Some(node) = node.map(Value::Register) {
            self.flow(Flow::Loaded, &[node], &[]);
            self.escape(&[node]);
        }
    }

    pub(super) fn expose_parameter(&mut self, index: usize) {
        self.exposed |= parameter_bit(index);
    }

    fn connect_calls(&mut self, unit: &Unit) {
        for site in std::mem::take(&mut self.calls) {
            // Joining each caller to each of many callees would take quadratic time.
            if site.is_indirect {
                self.escape(&site.arguments);
                self.flow(Flow::Loaded, &site.results, &[]);
            }
            for callee in site.callees {
                match callee {
                    Callee::Function(index) if site.is_indirect => {
                        self.flow(Flow::Loaded, &unit.bodies[index].parameter_nodes, &[]);
                    }
                    Callee::Function(index) => {
                        let body = &unit.bodies[index];
                        let inputs = body.parameter_nodes.iter().zip(&site.arguments);
                        for (&to, &from) in
                            inputs.chain(site.results.iter().zip(&body.result_nodes))
                        {
                            self.flow(Flow::Copy, &[to], &[from]);
                        }
                    }
                    Callee::Malloc => self.flow(Flow::Base, &site.results, &[]),
                    Callee::Printf | Callee::AssertFail | Callee::Free => {}
                }
            }
        }
    }

    /// Returns, for each of the kernel's parameters, whether nothing is written through it.
    pub(super) fn solve(mut self, unit: &Unit, parameters: usize) -> Vec<bool> {
        self.connect_calls(unit);
        self.edges.sort_unstable_by_key(|edge| edge.0);
        let mut facts: Vec<Facts> = vec![0; unit.registers.len()];
        while let Some((register, mut new)) = self.seeds.pop() {
            match unit.registers[register as usize].class {
                Class::Predicate => continue,
                Class::Narrow => new &= !(FOREIGN | SHIFTED),
                Class::Wide => {}
            }
            let known = &mut facts[register as usize];
            if new & !*known == 0 {
                continue;
            }
            *known |= new;
            let first = self.edges.partition_point(|edge| edge.0 < register);
            for &(_, to, flow) in self.edges[first..].iter().take_while(|it| it.0 == register) {
                let passed = match flow {
                    Flow::ShiftDown if *known & FOREIGN != 0 => *known & !BASED | SHIFTED,
                    Flow::Product(_) if *known & SHIFTED != 0 => *known & !BASED,
                    Flow::Product(_) | Flow::ShiftDown => *known & !(BASED | FOREIGN),
                    Flow::Pack if *known & LOADED != 0 => *known | FOREIGN,
                    _ => *known,
                };
                self.seeds.push((to, passed));
            }
        }
        let facts_of = |value: &Value| match *value {
            Value::Register(register) => facts[register as usize],
            Value::Address(..) => BASED,
            Value::Constant(..) => 0,
        };
        let is_known = |address| facts_of(address) & (BASED | FOREIGN) == BASED;
        let written = match self.written.iter().all(is_known) {
            true => (self.written.iter().chain(&self.escaped).map(facts_of))
                .fold(self.exposed, |all, facts| all | facts),
            false => Facts::MAX,
        };
        Vec::from_iter((0..parameters).map(|index| written & parameter_bit(index) == 0))
    }
}
