//! Turns the statements of a kernel, and of the functions that it reaches, into instructions over
//! virtual registers.
//!
//! Every modifier is either honoured or refused, so nothing is ever ignored by accident.

mod arithmetic;
mod asynchronous;
mod control;
mod matrix;
mod memory;
mod moves;
mod operands;
mod pointers;
mod scopes;
mod special;
mod warp;

use std::collections::HashMap;
use std::sync::Arc;

use smallvec::SmallVec;

use self::pointers::{Flow, Pointers};
use self::scopes::Scope;
use crate::address::{DECLARED_SHARED, function_address};
use crate::error::{Error, Result};
use crate::form::Modifiers;
use crate::image::Image;
use crate::program::{self, Action, Callee, Class, Product, SharedVariable, Site};
use crate::signature::Signature;
use crate::syntax::{self, Operand, Position, Statement};

/// The most instructions that a kernel and its functions may have. One with many operands or
/// targets counts as several.
const MAX_INSTRUCTIONS: usize = 2 << 20;

/// A virtual register. All the functions of a kernel share one series of them.
pub(crate) type Register = u32;

#[derive(Clone, Copy, Debug)]
pub(crate) struct RegisterInfo {
    pub(crate) class: Class,
    /// The width of its declared type. One that the decoder made suits any type of its class.
    pub(crate) bits: u32,
    /// Whether the decoder made it for one instruction, so that it holds nothing before that.
    pub(crate) is_temporary: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Value {
    Register(Register),
    Constant(u64, Class),
    /// A constant that is the address of a variable.
    Address(u64, Class),
}

#[derive(Clone, Debug)]
pub(crate) struct Instruction {
    /// The targets of a branch are labels.
    pub(crate) action: Action,
    /// The predicate, and whether it is negated.
    pub(crate) guard: Option<(Register, bool)>,
    /// The destinations, which are registers, and then the sources.
    pub(crate) operands: SmallVec<[Value; 4]>,
    pub(crate) destinations: usize,
    pub(crate) site: Site,
}

/// A decoded function.
#[derive(Debug, Default)]
pub(crate) struct Body {
    /// Its `ops` and `saved` are not filled in yet.
    pub(crate) function: program::Function,
    pub(crate) instructions: Vec<Instruction>,
    /// The index of the instruction at each label.
    pub(crate) labels: Vec<usize>,
    /// The functions that it may call.
    pub(crate) callees: Vec<usize>,
    /// Its index in the module's outline.
    source: usize,
    /// What stands for each parameter and each result in the proof about pointers.
    parameter_nodes: Vec<Value>,
    result_nodes: Vec<Value>,
}

/// A decoded kernel.
#[derive(Debug, Default)]
pub(crate) struct Unit {
    /// The kernel is the first.
    pub(crate) bodies: Vec<Body>,
    pub(crate) registers: Vec<RegisterInfo>,
    pub(crate) pointees: HashMap<u64, Callee>,
    pub(crate) shared: Vec<SharedVariable>,
    pub(crate) only_reads: Vec<bool>,
    pub(crate) uses_grid_workspace: bool,
}

/// What the decoder keeps for the function that it is in.
#[derive(Default)]
struct Current<'a> {
    body: Body,
    is_kernel: bool,
    scopes: Vec<Scope<'a>>,
    /// The register that holds the local address of the frame.
    frame: Register,
    /// The end of the frame's variables that are in scope, and of its `.local` ones.
    frame_cursor: usize,
    locals_end: usize,
    carry: Option<Register>,
    /// The registers that `ret` reads.
    results: Vec<Value>,
    site: Site,
    guard: Option<(Register, bool)>,
    /// The instructions that follow the one being decoded, to widen its results.
    widenings: Vec<(Register, Register, bool)>,
    /// The user's line that each position in the source has last stood for.
    positions: HashMap<Position, (u32, u32)>,
}

struct Decoder<'a> {
    image: &'a Image,
    signature: &'a Signature,
    unit: Unit,
    current: Current<'a>,
    /// The index in `unit.bodies` of each function of the outline that has been reached.
    reached: HashMap<usize, usize>,
    /// The number of each of the module's shared variables that has been reached.
    shared_numbers: HashMap<&'a str, usize>,
    products: HashMap<String, Arc<Product>>,
    pointers: Pointers,
    instructions: usize,
}

/// Decodes the kernel at `index` in the outline.
pub(crate) fn decode(image: &Image, index: usize, signature: &Signature) -> Result<Unit> {
    let mut decoder = Decoder {
        image,
        signature,
        unit: Unit::default(),
        current: Current::default(),
        reached: HashMap::new(),
        shared_numbers: HashMap::new(),
        products: HashMap::new(),
        pointers: Pointers::default(),
        instructions: 0,
    };
    (decoder.unit.shared).resize_with(DECLARED_SHARED, SharedVariable::default);
    decoder.reach(index);
    let mut next = 0;
    while next < decoder.unit.bodies.len() {
        let source = decoder.unit.bodies[next].source;
        let line = image.outline.functions[source].line;
        decoder.unit.bodies[next] = decoder.function(source).map_err(|error| error.at(line))?;
        next += 1;
    }
    let Decoder {
        mut unit, pointers, ..
    } = decoder;
    unit.only_reads = pointers.solve(&unit, signature.parameters.len());
    Ok(unit)
}

/// Whether `path` is a header of the toolkit or a file of Triton, and so not the user's own.
fn is_library(path: &str) -> bool {
    let name = path.rsplit(['/', '\\']).next().unwrap_or_default();
    let folders = ["/include/", "/triton/language/"];
    folders.iter().any(|folder| path.contains(folder))
        || (["__nv_", "cuda_", "sm_"].iter()).any(|start| name.starts_with(start))
}

impl<'a> Decoder<'a> {
    /// Returns the index of a function's body, which is decoded later if it is new.
    fn reach(&mut self, source: usize) -> usize {
        *self.reached.entry(source).or_insert_with(|| {
            let body = Body {
                source,
                ..Body::default()
            };
            self.unit.bodies.push(body);
            self.unit.bodies.len() - 1
        })
    }

    /// Finds what a call of the function at `source` in the outline runs.
    fn callee(&mut self, source: usize) -> Result<Callee> {
        let function = &self.image.outline.functions[source];
        let name = &*function.name;
        let callee = match name {
            _ if function.is_kernel => {
                return Err(Error::malformed(format!("`{name}` is a kernel")));
            }
            _ if function.body.is_some() => Callee::Function(self.reach(source)),
            "vprintf" => Callee::Printf,
            "__assertfail" => Callee::AssertFail,
            "malloc" => Callee::Malloc,
            "free" => Callee::Free,
            _ => {
                let message = format!("the function `{name}` is not defined in this module");
                return Err(Error::unsupported(message));
            }
        };
        self.unit.pointees.insert(function_address(source), callee);
        Ok(callee)
    }

    fn function(&mut self, source: usize) -> Result<Body> {
        let function = &self.image.outline.functions[source];
        if let Some(error) = &function.unsupported {
            return Err(error.clone());
        }
        let mark = function
            .body
            .expect("only functions with bodies are reached");
        let statements = syntax::parse_body(&self.image.text, mark)?;
        self.current = Current::default();
        self.current.body.source = source;
        self.current.is_kernel = function.is_kernel;
        self.current.site.line = function.line;
        self.enter(function)?;
        self.scope(statements)?;
        self.current.guard = None;
        self.leave();
        Ok(std::mem::take(&mut self.current.body))
    }

    fn scope(&mut self, statements: Vec<Statement<'a>>) -> Result<()> {
        let frame_cursor = self.current.frame_cursor;
        self.open_scope(&statements)?;
        for statement in statements {
            match statement {
                Statement::Instruction(instruction) => {
                    self.instruction(&instruction).map_err(|mut error| {
                        error.message =
                            format!("`{:.100}`: {}", instruction.mnemonic, error.message);
                        error.at(instruction.line)
                    })?;
                }
                Statement::Declarations(declarations) => {
                    for declaration in &declarations {
                        (self.declare(declaration)).map_err(|error| error.at(declaration.line))?;
                    }
                }
                Statement::Label(name, _) => {
                    let label = self.label(name)?;
                    self.current.body.labels[label as usize] = self.current.body.instructions.len();
                }
                Statement::Targets(..) => {}
                Statement::Location(position, inlined_at) => self.locate(position, inlined_at),
                Statement::Scope(inner) => self.scope(inner)?,
            }
        }
        self.current.scopes.pop();
        self.current.frame_cursor = frame_cursor.max(self.current.locals_end);
        Ok(())
    }

    /// Notes the innermost line that is in the user's own files.
    fn locate(&mut self, position: Position, inlined_at: Option<Position>) {
        let [file, line, _] = position;
        let is_own = (self.image.outline.files.get(&file)).is_some_and(|path| !is_library(path));
        let source = match inlined_at {
            Some(caller) if !is_own => {
                let known = self.current.positions.get(&caller).copied();
                known.unwrap_or((caller[0], caller[1]))
            }
            _ => (file, line),
        };
        self.current.positions.insert(position, source);
        // Line 0 marks code that belongs to no one line.
        if source.1 != 0 {
            self.current.site.source = Some(source);
        }
    }

    fn instruction(&mut self, instruction: &syntax::Instruction<'a>) -> Result<()> {
        if self.instructions > MAX_INSTRUCTIONS {
            let message = format!("a kernel may have at most {MAX_INSTRUCTIONS} instructions");
            return Err(Error::too_large(message));
        }
        self.current.site.line = instruction.line;
        self.current.guard = match instruction.guard {
            Some((name, is_negated)) => Some((self.predicate(name)?, is_negated)),
            None => None,
        };
        let (opcode, mut modifiers) = Modifiers::split(&instruction.mnemonic);
        let (m, operands) = (&mut modifiers, &instruction.operands[..]);
        match opcode {
            "mov" => self.mov(m, operands),
            "cvta" => self.cvta(m, operands),
            "isspacep" => self.isspacep(m, operands),
            "ld" | "ldu" => self.load(m, operands),
            "st" => self.store(m, operands),
            "atom" | "red" => self.atomic(opcode == "atom", m, operands),
            "membar" | "fence" => self.fence(m),
            "prefetch" | "prefetchu" | "applypriority" | "discard" | "createpolicy" => {
                self.cache_hint(opcode, m, operands)
            }
            "cp" => self.async_copy(m, operands),
            "mbarrier" => self.mbarrier(m, operands),
            "bra" | "brx" => self.branch(opcode == "brx", m, operands),
            "call" => self.call(m, operands),
            "ret" | "exit" | "trap" | "brkpt" | "pmevent" | "nanosleep" | "griddepcontrol" => {
                self.simple_control(opcode, m, operands)
            }
            "alloca" | "stacksave" | "stackrestore" => self.stack(opcode, m, operands),
            "bar" | "barrier" => self.barrier(m, operands),
            "activemask" | "shfl" | "vote" | "match" | "redux" | "elect" => {
                self.collective(opcode, m, operands)
            }
            "ldmatrix" | "stmatrix" | "movmatrix" => self.matrix_rows(opcode, m, operands),
            "mma" | "wmma" => self.matrix(&instruction.mnemonic, m, operands),
            _ => self.arithmetic(opcode, m, operands),
        }?;
        modifiers.finish()?;
        self.widen_results();
        Ok(())
    }

    /// Adds an instruction under the current guard.
    fn emit(&mut self, action: Action, destinations: &[Value], sources: &[Value], flow: Flow) {
        self.pointers.flow(flow, destinations, sources);
        self.instructions += 1 + (destinations.len() + sources.len()) / 8;
        self.current.body.instructions.push(Instruction {
            action,
            guard: self.current.guard,
            operands: destinations.iter().chain(sources).copied().collect(),
            destinations: destinations.len(),
            site: self.current.site,
        });
    }
}

/// Returns the operands, if there are `N` of them.
fn exactly<'o, 'a, const N: usize>(operands: &'o [Operand<'a>]) -> Result<&'o [Operand<'a>; N]> {
    operands
        .try_into()
        .map_err(|_| wrong_count(N, operands.len()))
}

fn wrong_count(expected: usize, found: usize) -> Error {
    Error::malformed(format!("expected {expected} operands, but found {found}"))
}

/// The error for an instruction that lacks a modifier. One that is unknown may stand in its place.
fn missing(what: &str) -> Error {
    Error::unsupported(format!("it has no {what} that is supported"))
}
