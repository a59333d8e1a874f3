//! The top level of a module: its variables, the heads of its functions, and its source files.

use std::collections::HashMap;
use std::sync::Arc;

use super::declaration::{Declaration, StateSpace};
use super::lexer::{Lexer, Mark, Token};
use crate::error::{Error, Result};

#[derive(Debug)]
pub(crate) struct Function {
    pub(crate) name: Arc<str>,
    pub(crate) line: u32,
    pub(crate) is_kernel: bool,
    pub(crate) results: Vec<Declaration>,
    pub(crate) parameters: Vec<Declaration>,
    pub(crate) required_block: Option<[u32; 3]>,
    pub(crate) max_block: Option<[u32; 3]>,
    /// A directive that the interpreter cannot honour.
    pub(crate) unsupported: Option<Error>,
    /// Where its `{` is.
    pub(crate) body: Option<Mark>,
}

#[derive(Debug, Default)]
pub(crate) struct Outline {
    pub(crate) functions: Vec<Function>,
    /// The index in `functions` of each name and alias.
    pub(crate) function_names: HashMap<Arc<str>, usize>,
    pub(crate) variables: Vec<Declaration>,
    /// The index in `variables` of each name.
    pub(crate) variable_names: HashMap<Arc<str>, usize>,
    /// The path of each `.file`.
    pub(crate) files: HashMap<u32, Arc<str>>,
}

impl Outline {
    pub(crate) fn parse(text: &str) -> Result<Self> {
        let mut lexer = Lexer::new(text, Mark::START)?;
        if lexer.token != Token::Directive("version") {
            return Err(lexer.expected("`.version`, with which PTX starts"));
        }
        let mut outline = Self::default();
        let mut aliases = Vec::new();
        while lexer.token != Token::End {
            lexer.count_item()?;
            outline.item(&mut lexer, &mut aliases)?;
        }
        for (alias, original, line) in aliases {
            let index = *outline.function_names.get(original).ok_or_else(|| {
                Error::malformed(format!("`{original}` is not a function")).at(line)
            })?;
            outline.function_names.insert(alias.into(), index);
        }
        Ok(outline)
    }

    fn item<'a>(
        &mut self,
        lexer: &mut Lexer<'a>,
        aliases: &mut Vec<(&'a str, &'a str, u32)>,
    ) -> Result<()> {
        let mut is_extern = false;
        while let Token::Directive(linkage @ ("extern" | "visible" | "weak" | "common")) =
            lexer.token
        {
            is_extern |= linkage == "extern";
            lexer.advance()?;
        }
        let line = lexer.mark.line;
        let Token::Directive(directive) = lexer.token else {
            return Err(lexer.expected("a directive"));
        };
        if let Some(space) = StateSpace::named(directive) {
            if matches!(space, StateSpace::Register | StateSpace::Param) {
                return Err(lexer.error(format!("`.{directive}` belongs in a function")));
            }
            return (lexer.declarations()?.into_iter()).try_for_each(|mut variable| {
                variable.is_extern = is_extern;
                self.add_variable(variable)
            });
        }
        lexer.advance()?;
        match directive {
            "version" => match lexer.token {
                Token::Number(_) => drop(lexer.advance()?),
                _ => return Err(lexer.expected("a version")),
            },
            "target" => loop {
                if lexer.word()? == "map_f64_to_f32" {
                    return Err(Error::unsupported("`map_f64_to_f32` is not supported").at(line));
                }
                if !lexer.take_sign(",")? {
                    break;
                }
            },
            "address_size" => {
                if lexer.count()? != 64 {
                    return Err(Error::unsupported("only 64-bit addresses are supported").at(line));
                }
            }
            "file" => self.file(lexer)?,
            "section" => {
                lexer.advance()?;
                lexer.skip_braces()?;
            }
            "pragma" => lexer.skip_statement()?,
            "alias" => {
                let alias = lexer.word()?;
                lexer.expect(",")?;
                aliases.push((alias, lexer.word()?, line));
                lexer.expect(";")?;
            }
            "entry" | "func" => self.add_function(lexer.function(directive == "entry")?)?,
            _ => return Err(Error::malformed(format!("`.{directive}` is unknown")).at(line)),
        }
        Ok(())
    }

    fn file(&mut self, lexer: &mut Lexer<'_>) -> Result<()> {
        let (number, path) = lexer.numbered_path()?;
        // Some compilers write the folder and the name as two strings.
        self.files.insert(number, path.replace("\" \"", "/").into());
        while lexer.take_sign(",")? {
            lexer.integer()?;
        }
        Ok(())
    }

    fn add_variable(&mut self, variable: Declaration) -> Result<()> {
        let next = self.variables.len();
        let index = *(self.variable_names.entry(variable.name.clone())).or_insert(next);
        match self.variables.get_mut(index) {
            None => self.variables.push(variable),
            Some(earlier) if earlier.is_extern => *earlier = variable,
            Some(_) if variable.is_extern => {}
            Some(_) => return Err(defined_twice(&variable.name, variable.line)),
        }
        Ok(())
    }

    fn add_function(&mut self, function: Function) -> Result<()> {
        let next = self.functions.len();
        let index = *(self.function_names.entry(function.name.clone())).or_insert(next);
        match self.functions.get_mut(index) {
            None => self.functions.push(function),
            Some(earlier) if earlier.body.is_none() => *earlier = function,
            Some(_) if function.body.is_none() => {}
            Some(_) => return Err(defined_twice(&function.name, function.line)),
        }
        Ok(())
    }
}

fn defined_twice(name: &str, line: u32) -> Error {
    Error::malformed(format!("`{name}` is defined twice")).at(line)
}

impl Lexer<'_> {
    /// Parses what follows `.entry` or `.func`, and skips the body.
    fn function(&mut self, is_kernel: bool) -> Result<Function> {
        if self.take(Token::Directive("attribute"))? {
            self.skip_parentheses()?;
        }
        let mut function = Function {
            line: self.mark.line,
            results: self.parameters()?,
            name: self.word()?.into(),
            parameters: self.parameters()?,
            is_kernel,
            required_block: None,
            max_block: None,
            unsupported: None,
            body: None,
        };
        while let Token::Directive(directive) = self.token {
            let line = self.mark.line;
            // A prototype of a kernel needs no semicolon.
            if matches!(directive, "entry" | "func" | "visible" | "extern" | "weak") {
                return Ok(function);
            }
            self.advance()?;
            match directive {
                "reqntid" => function.required_block = Some(self.extents()?),
                "maxntid" => function.max_block = Some(self.extents()?),
                "pragma" => self.skip_statement()?,
                "maxnreg"
                | "minnctapersm"
                | "maxnctapersm"
                | "maxclusterrank"
                | "noreturn"
                | "abi_preserve"
                | "abi_preserve_control" => drop(self.extents()?),
                _ => {
                    // A cluster of one block is an ordinary launch.
                    if self.extents()? != [1; 3] || directive != "reqnctapercluster" {
                        let error = Error::unsupported(format!("`.{directive}` is not supported"));
                        function.unsupported = Some(error.at(line));
                    }
                }
            }
        }
        if !self.take_sign(";")? {
            function.body = Some(self.mark);
            self.skip_braces()?;
        }
        Ok(function)
    }

    /// Parses up to three numbers. Those that are missing are 1.
    fn extents(&mut self) -> Result<[u32; 3]> {
        let mut extents = [1; 3];
        if let Token::Number(_) = self.token {
            for (axis, extent) in extents.iter_mut().enumerate() {
                if axis == 0 || self.take_sign(",")? {
                    *extent = self.count()?;
                }
            }
        }
        Ok(extents)
    }
}
