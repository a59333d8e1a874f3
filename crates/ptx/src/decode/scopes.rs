//! The names within a function, and the layout of its frame.

use std::collections::HashMap;
use std::sync::Arc;

use super::pointers::Flow;
use super::{Decoder, Register, RegisterInfo, Value};
use crate::address::{
    DYNAMIC_SHARED, MAX_SHARED_VARIABLES, RESERVED_SHARED, Space, shared_address,
};
use crate::error::{Error, Result};
use crate::form::Type;
use crate::program::{
    Action, Class, FRAME_ALIGN, MAX_SHARED_BYTES, MAX_STACK_BYTES, Place, SharedVariable,
};
use crate::syntax::{self, Declaration, StateSpace, Statement};

const RESERVED_SHARED_BYTES: usize = 1024;

#[derive(Clone, Copy, Debug)]
pub(super) enum Symbol {
    /// The first of so many consecutive registers. A vector has several, and so has a `.b128`.
    Registers(Register, u32),
    Variable(Variable),
    /// By its index in the outline.
    Function(usize),
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Variable {
    pub(super) home: Home,
    pub(super) size: usize,
    pub(super) element_bytes: usize,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Home {
    /// At this address in its space.
    Fixed(Space, u64),
    /// It is the kernel's parameter with this index.
    Argument(usize),
    /// At this offset in the frame. A `.param` has a node in the proof about pointers.
    Frame(usize, Option<Register>),
}

#[derive(Debug, Default)]
pub(super) struct Scope<'a> {
    symbols: HashMap<Arc<str>, Symbol>,
    /// The declarations such as `%r<100>`, whose registers are made as they are used.
    families: HashMap<Arc<str>, Declaration>,
    labels: HashMap<&'a str, u32>,
    targets: HashMap<&'a str, Vec<&'a str>>,
}

impl<'a> Decoder<'a> {
    pub(super) fn new_register(&mut self, class: Class, is_temporary: bool) -> Register {
        let info = RegisterInfo {
            class,
            bits: u32::MAX,
            is_temporary,
        };
        self.unit.registers.push(info);
        self.unit.registers.len() as Register - 1
    }

    pub(super) fn temporary(&mut self, class: Class) -> Value {
        Value::Register(self.new_register(class, true))
    }

    pub(super) fn class(&self, value: Value) -> Class {
        match value {
            Value::Register(register) => self.unit.registers[register as usize].class,
            Value::Constant(_, class) | Value::Address(_, class) => class,
        }
    }

    /// Declares the parameters and the results of `function`, and emits its first instruction.
    pub(super) fn enter(&mut self, function: &syntax::Function) -> Result<()> {
        self.current.scopes.push(Scope::default());
        self.current.body.function.frame_align = FRAME_ALIGN;
        self.current.frame = self.new_register(Class::Wide, false);
        let frame = Value::Register(self.current.frame);
        let (mut inputs, mut outputs) = (vec![frame], vec![frame]);
        if function.is_kernel {
            for (index, parameter) in function.parameters.iter().enumerate() {
                self.bind(parameter, variable(parameter, Home::Argument(index)))?;
            }
        } else {
            let (parameters, parameter_nodes) = self.formals(&function.parameters, &mut inputs)?;
            let (results, result_nodes) = self.formals(&function.results, &mut outputs)?;
            let body = &mut self.current.body;
            (body.function.parameters, body.function.results) = (parameters, results);
            (body.parameter_nodes, body.result_nodes) = (parameter_nodes, result_nodes);
        }
        self.current.results = outputs;
        self.emit(Action::Enter, &inputs, &[], Flow::None);
        self.pointers.flow(Flow::Base, &[frame], &[]);
        Ok(())
    }

    /// Emits a `ret`.
    pub(super) fn leave(&mut self) {
        match self.current.is_kernel {
            true => self.emit(Action::Exit, &[], &[], Flow::None),
            false => self.emit(
                Action::Return,
                &[],
                &self.current.results.clone(),
                Flow::None,
            ),
        }
    }

    /// Declares `formals`, and adds those that are registers to `registers`. Returns the place of
    /// each, and its node in the proof about pointers.
    fn formals(
        &mut self,
        formals: &[Declaration],
        registers: &mut Vec<Value>,
    ) -> Result<(Vec<Place>, Vec<Value>)> {
        let (mut places, mut nodes) = (Vec::new(), Vec::new());
        for formal in formals {
            self.declare(formal)?;
            match self.symbol(&formal.name)? {
                Some(Symbol::Registers(first, count)) => {
                    for register in (first..first + count).map(Value::Register) {
                        places.push(Place::Register(self.class(register)));
                        nodes.push(register);
                        registers.push(register);
                    }
                }
                Some(Symbol::Variable(Variable {
                    home: Home::Frame(offset, Some(node)),
                    size,
                    ..
                })) => {
                    places.push(Place::Frame { offset, size });
                    nodes.push(Value::Register(node));
                }
                _ => return Err(Error::malformed("a parameter must have one name")),
            }
        }
        Ok((places, nodes))
    }

    /// Starts a scope. Its labels are known at once, because a branch may come before its label.
    pub(super) fn open_scope(&mut self, statements: &[Statement<'a>]) -> Result<()> {
        let (mut scope, labels) = (Scope::default(), &mut self.current.body.labels);
        for statement in statements {
            match statement {
                &Statement::Label(name, line) => {
                    if scope.labels.insert(name, labels.len() as u32).is_some() {
                        let message = format!("the label `{name}` is defined twice");
                        return Err(Error::malformed(message).at(line));
                    }
                    labels.push(0);
                }
                Statement::Targets(name, targets) => {
                    scope.targets.insert(name, targets.clone());
                }
                _ => {}
            }
        }
        self.current.scopes.push(scope);
        Ok(())
    }

    pub(super) fn label(&self, name: &str) -> Result<u32> {
        (self.current.scopes.iter().rev())
            .find_map(|scope| scope.labels.get(name).copied())
            .ok_or_else(|| Error::malformed(format!("`{name}` is not a label")))
    }

    /// Returns the labels of a `.branchtargets`.
    pub(super) fn targets(&self, name: &str) -> Result<Box<[u32]>> {
        let targets = (self.current.scopes.iter().rev())
            .find_map(|scope| scope.targets.get(name))
            .ok_or_else(|| Error::malformed(format!("`{name}` is not a list of labels")))?;
        targets.iter().map(|name| self.label(name)).collect()
    }

    fn innermost(&mut self) -> &mut Scope<'a> {
        (self.current.scopes.last_mut()).expect("a function has a scope")
    }

    fn bind(&mut self, declaration: &Declaration, symbol: Symbol) -> Result<()> {
        let name = &declaration.name;
        match self.innermost().symbols.insert(name.clone(), symbol) {
            Some(_) => Err(Error::malformed(format!("`{name}` is declared twice"))),
            None => Ok(()),
        }
    }

    pub(super) fn declare(&mut self, declaration: &Declaration) -> Result<()> {
        if declaration.family.is_some() {
            let families = &mut self.innermost().families;
            families.insert(declaration.name.clone(), declaration.clone());
            return match declaration.space {
                StateSpace::Register => Ok(()),
                _ => Err(Error::unsupported(
                    "only registers can be declared with `<>`",
                )),
            };
        }
        let home = match declaration.space {
            StateSpace::Register => {
                let symbol = self.registers(declaration)?;
                return self.bind(declaration, symbol);
            }
            StateSpace::Param => {
                let node = self.new_register(Class::Wide, false);
                Home::Frame(self.reserve(declaration)?, Some(node))
            }
            StateSpace::Local => {
                // It keeps its value while a loop comes back to a scope that has closed.
                self.current.frame_cursor = self.current.body.function.frame_bytes;
                let offset = self.reserve(declaration)?;
                self.current.locals_end = self.current.frame_cursor;
                Home::Frame(offset, None)
            }
            StateSpace::Shared => {
                Home::Fixed(Space::Shared, shared_address(self.add_shared(declaration)?))
            }
            // The name is then looked up in the module.
            _ if declaration.is_extern => return Ok(()),
            StateSpace::Global | StateSpace::Const => {
                Home::Fixed(Space::Global, self.image.inner_variable(declaration)?)
            }
        };
        self.bind(declaration, variable(declaration, home))
    }

    fn registers(&mut self, declaration: &Declaration) -> Result<Symbol> {
        if declaration.size != declaration.ty.bytes() * declaration.vector {
            return Err(Error::unsupported("an array of registers is not supported"));
        }
        let count = declaration.vector as u32 * if declaration.ty == Type::B128 { 2 } else { 1 };
        let first = self.unit.registers.len() as Register;
        for _ in 0..count {
            let register = self.new_register(Class::of(declaration.ty), false);
            self.unit.registers[register as usize].bits = declaration.ty.bits();
        }
        Ok(Symbol::Registers(first, count))
    }

    /// Returns the offset of a new variable in the frame.
    fn reserve(&mut self, declaration: &Declaration) -> Result<usize> {
        // On a GPU most parameters are in registers, so an access may be wider than the alignment.
        let natural = declaration.size.next_power_of_two().min(16);
        let align = declaration.align.max(natural);
        let offset = self.current.frame_cursor.next_multiple_of(align);
        let end = offset + declaration.size;
        if end > MAX_STACK_BYTES {
            let name = &self.image.outline.functions[self.current.body.source].name;
            let limit = MAX_STACK_BYTES >> 10;
            let message = format!("the locals of `{name}` are over the limit of {limit} KiB");
            return Err(Error::too_large(message));
        }
        self.current.frame_cursor = end;
        let function = &mut self.current.body.function;
        function.frame_bytes = function.frame_bytes.max(end);
        function.frame_align = function.frame_align.max(align);
        Ok(offset)
    }

    /// Returns the address of the shared memory that the driver keeps for cooperative groups.
    pub(super) fn reserved_shared(&mut self) -> u64 {
        self.unit.shared[RESERVED_SHARED].size = RESERVED_SHARED_BYTES;
        shared_address(RESERVED_SHARED)
    }

    /// Returns the number of a new shared variable.
    fn add_shared(&mut self, declaration: &Declaration) -> Result<usize> {
        if declaration.is_extern {
            return Ok(DYNAMIC_SHARED);
        }
        let shared = &mut self.unit.shared;
        shared.push(SharedVariable {
            name: declaration.name.clone(),
            size: declaration.size,
            align: declaration.align,
        });
        let bytes: usize = shared.iter().map(|variable| variable.size).sum();
        if bytes > MAX_SHARED_BYTES || shared.len() > MAX_SHARED_VARIABLES {
            return Err(Error::too_large(format!(
                "with `{}`, shared memory is over the limit of {} KiB in {MAX_SHARED_VARIABLES} \
                 variables",
                declaration.name,
                MAX_SHARED_BYTES >> 10
            )));
        }
        Ok(shared.len() - 1)
    }

    /// Looks `name` up from the innermost scope outwards, and then in the module.
    pub(super) fn symbol(&mut self, name: &str) -> Result<Option<Symbol>> {
        for depth in (0..self.current.scopes.len()).rev() {
            let scope = &self.current.scopes[depth];
            if let Some(&symbol) = scope.symbols.get(name) {
                return Ok(Some(symbol));
            }
            if let Some(family) = scope.family_of(name) {
                let symbol = self.registers(&family.clone())?;
                self.current.scopes[depth]
                    .symbols
                    .insert(name.into(), symbol);
                return Ok(Some(symbol));
            }
        }
        let outline = &self.image.outline;
        let Some(&index) = outline.variable_names.get(name) else {
            return Ok(outline
                .function_names
                .get(name)
                .copied()
                .map(Symbol::Function));
        };
        let declaration = &outline.variables[index];
        let home = if declaration.space == StateSpace::Shared {
            let number = match self.shared_numbers.get(name) {
                Some(&number) => number,
                None => self.add_shared(declaration)?,
            };
            self.shared_numbers.insert(&declaration.name, number);
            Home::Fixed(Space::Shared, shared_address(number))
        } else {
            let area = (self.image.variable(name)).ok_or_else(|| self.image.undefined(name))?;
            Home::Fixed(Space::Global, area.start)
        };
        Ok(Some(variable(declaration, home)))
    }
}

impl Scope<'_> {
    /// Finds the `%r<100>` that declares `%r12`.
    fn family_of(&self, name: &str) -> Option<&Declaration> {
        let digits = name.bytes().rev().take(10).take_while(u8::is_ascii_digit);
        (1..=digits.count()).rev().find_map(|digits| {
            let (stem, number) = name.split_at(name.len() - digits);
            let family = self.families.get(stem)?;
            let is_plain = number == "0" || !number.starts_with('0');
            (is_plain && number.parse::<u32>().ok()? < family.family?).then_some(family)
        })
    }
}

fn variable(declaration: &Declaration, home: Home) -> Symbol {
    Symbol::Variable(Variable {
        home,
        size: declaration.size,
        element_bytes: declaration.ty.bytes() * declaration.vector,
    })
}
