//! An opened module: its text, its outline, and the memory of its variables.

use std::collections::{BTreeSet, HashMap};
use std::ops::Range;
use std::sync::{Mutex, OnceLock};

use crate::address::function_address;
use crate::error::{Error, Result};
use crate::storage::{Allocation, Area, GAP_BYTES, Heap, Owner, lock};
use crate::syntax::{
    Declaration, Initial, Mark, Operand, Outline, StateSpace, Statement, parse_body,
};

/// The most bytes of PTX that a module may have.
pub const MAX_MODULE_BYTES: usize = 256 << 20;

/// The most bytes that a module's variables may have together.
const MAX_VARIABLE_BYTES: usize = 4 << 30;

pub(crate) fn too_much_text(bytes: u64) -> Error {
    let limit = MAX_MODULE_BYTES >> 20;
    Error::too_large(format!(
        "the PTX has {bytes} bytes, which is over the limit of {limit} MiB"
    ))
}

fn no_room(variable: &Declaration) -> Error {
    let message = format!("there is no room for the variable `{}`", variable.name);
    Error::too_large(message).at(variable.line)
}

pub(crate) struct Image {
    pub(crate) text: String,
    pub(crate) outline: Outline,
    /// The `.const` and then the `.global` variables, in the order of their addresses.
    pub(crate) areas: Vec<Area>,
    /// The addresses that the `.const` variables lie within.
    pub(crate) constants: Range<u64>,
    pub(crate) heap: Mutex<Heap>,
    /// The index in `areas` of each variable of the outline that has one.
    area_indices: Vec<Option<usize>>,
    /// The addresses of the variables within functions, by where they are declared.
    inner_variables: Mutex<HashMap<Mark, u64>>,
    /// The functions that the module's initialisers point to.
    in_initialisers: BTreeSet<usize>,
    pointed_to: OnceLock<Vec<usize>>,
    _memory: Allocation,
}

impl std::fmt::Debug for Image {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Image({} bytes of PTX)", self.text.len())
    }
}

fn area_of(variable: &Declaration, start: u64) -> Area {
    Area {
        owner: Owner::Variable(variable.name.clone()),
        start,
        size: variable.size as u64,
        is_writable: variable.space == StateSpace::Global,
    }
}

impl Image {
    pub(crate) fn open(text: &str) -> Result<Self> {
        if text.len() > MAX_MODULE_BYTES {
            return Err(too_much_text(text.len() as u64));
        }
        let text = text.split('\0').next().unwrap_or_default();
        let text = text.strip_prefix('\u{feff}').unwrap_or(text);
        let outline = Outline::parse(text)?;

        let mut area_indices = vec![None; outline.variables.len()];
        let (mut areas, mut size, mut align) = (Vec::new(), GAP_BYTES, GAP_BYTES);
        let mut globals_start = 0;
        for space in [StateSpace::Const, StateSpace::Global] {
            globals_start = size as u64;
            for (variable, index) in outline.variables.iter().zip(&mut area_indices) {
                if variable.space == space && !variable.is_extern && !variable.is_opaque {
                    let offset = size.next_multiple_of(variable.align.max(GAP_BYTES));
                    (size, align) = (
                        offset + variable.size + GAP_BYTES,
                        align.max(variable.align),
                    );
                    if size > MAX_VARIABLE_BYTES {
                        return Err(no_room(variable));
                    }
                    *index = Some(areas.len());
                    areas.push(area_of(variable, offset as u64));
                }
            }
        }
        let memory = Allocation::new(size, align)
            .ok_or_else(|| Error::too_large("there is no room for the module's variables"))?;
        let base = memory.address as u64;
        areas.iter_mut().for_each(|area| area.start += base);

        let mut image = Self {
            text: text.to_owned(),
            outline,
            areas,
            constants: base..base + globals_start,
            heap: Mutex::default(),
            area_indices,
            inner_variables: Mutex::default(),
            in_initialisers: BTreeSet::new(),
            pointed_to: OnceLock::new(),
            _memory: memory,
        };
        let mut functions = BTreeSet::new();
        for (variable, index) in image.outline.variables.iter().zip(&image.area_indices) {
            if let &Some(index) = index {
                // SAFETY: The area was made for this variable, and nothing else has its address.
                unsafe { image.initialise(variable, image.areas[index].start, &mut functions) }?;
            }
        }
        image.in_initialisers = functions;
        Ok(image)
    }

    /// Finds a `.global` or `.const` variable that the module defines.
    pub(crate) fn variable(&self, name: &str) -> Option<&Area> {
        let index = self.area_indices[*self.outline.variable_names.get(name)?]?;
        Some(&self.areas[index])
    }

    /// Writes the initialiser of `variable`, and adds the functions that it names to `functions`.
    ///
    /// # Safety
    /// `start` must be valid for writes of the variable's size.
    unsafe fn initialise(
        &self,
        variable: &Declaration,
        start: u64,
        functions: &mut BTreeSet<usize>,
    ) -> Result<()> {
        variable.initialise(&self.text, &mut |at, element| {
            let bits = match element {
                Initial::Constant(constant) => constant.bits(variable.ty)?,
                Initial::Address { name, offset, mask } => {
                    let function = self.outline.function_names.get(name).copied();
                    functions.extend(function);
                    let address = (function.map(function_address))
                        .or_else(|| Some(self.variable(name)?.start))
                        .ok_or_else(|| self.undefined(name))?;
                    (address.wrapping_add(offset) & mask) >> mask.trailing_zeros()
                }
            };
            let (to, size) = ((start as usize + at) as *mut u8, variable.ty.bytes().min(8));
            // SAFETY: The element lies within the variable, which the caller vouches for.
            unsafe { to.copy_from_nonoverlapping(bits.to_le_bytes().as_ptr(), size) };
            Ok(())
        })
    }

    /// The error for a name that has no address.
    pub(crate) fn undefined(&self, name: &str) -> Error {
        let index = self.outline.variable_names.get(name);
        match index.map(|&index| &self.outline.variables[index]) {
            Some(variable) if variable.is_opaque => {
                Error::unsupported(format!("`{name}` is a texture, a surface or a sampler"))
            }
            Some(_) => Error::unsupported(format!("`{name}` has no address in this module")),
            None => Error::malformed(format!("`{name}` is not declared")),
        }
    }

    /// Returns the address of a `.global` or `.const` variable that a function declares. The first
    /// kernel that reaches the function makes it.
    pub(crate) fn inner_variable(&self, variable: &Declaration) -> Result<u64> {
        let mut known = lock(&self.inner_variables);

        if let Some(&start) = known.get(&variable.mark) {
            return Ok(start);
        }
        let start = (lock(&self.heap).add(area_of(variable, 0), variable.align))
            .ok_or_else(|| no_room(variable))?;
        // SAFETY: The area was made for this variable, and nothing else has its address.
        unsafe { self.initialise(variable, start, &mut BTreeSet::new()) }?;
        known.insert(variable.mark, start);
        Ok(start)
    }

    /// Returns the functions whose address the module takes, which an indirect call may reach. Any
    /// kernel may have stored the pointer, so the first call parses every body.
    pub(crate) fn pointed_to(&self) -> &[usize] {
        self.pointed_to.get_or_init(|| {
            let mut found = self.in_initialisers.clone();
            for body in self.outline.functions.iter().filter_map(|it| it.body) {
                // A body that does not parse never runs, and so it stores no pointer.
                let statements = parse_body(&self.text, body).unwrap_or_default();
                self.find_pointers(&statements, &mut found);
            }
            found.into_iter().collect()
        })
    }

    fn find_pointers(&self, statements: &[Statement<'_>], found: &mut BTreeSet<usize>) {
        let function = |name: &str| self.outline.function_names.get(name).copied();
        for statement in statements {
            match statement {
                Statement::Scope(inner) => self.find_pointers(inner, found),
                Statement::Instruction(it) if !it.mnemonic.starts_with("call") => {
                    found.extend(it.operands.iter().filter_map(|operand| match operand {
                        Operand::Name(name) => function(name),
                        _ => None,
                    }));
                }
                Statement::Declarations(variables) => {
                    for variable in variables {
                        // The kernel that reaches a bad initialiser reports it.
                        let _ = variable.initialise(&self.text, &mut |_, element| {
                            if let Initial::Address { name, .. } = element {
                                found.extend(function(name));
                            }
                            Ok(())
                        });
                    }
                }
                _ => {}
            }
        }
    }
}
