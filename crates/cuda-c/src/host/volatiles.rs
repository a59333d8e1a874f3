//! Finds the functions of a source, and the names by which each may reach `volatile` memory.
//!
//! It goes by names, not types, and errs towards too many.

use std::collections::{HashMap, HashSet};
use std::ops::Range;

use crate::declarations::{split_commas, variable_name};
use crate::lexer::Code;

/// How many calls deep a volatile pointer is followed through templates.
const MAX_CALL_DEPTH: usize = 16;
/// The most tokens that a declaration is read for, which keeps the scan linear.
const REACH: usize = 256;

pub(super) type Names<'a> = HashSet<&'a str>;

pub(super) struct Function<'a> {
    pub(super) name: &'a str,
    /// From its parameter list to its closing brace.
    pub(super) span: Range<usize>,
    pub(super) body: usize,
    volatiles: Names<'a>,
    /// Names whose type is deduced from something volatile. They may be plain values.
    deduced: Names<'a>,
}

pub(super) struct Volatiles<'c, 'a> {
    code: &'c Code<'a>,
    /// The definitions, members among them, but for those that are `constexpr`.
    pub(super) functions: Vec<Function<'a>>,
    /// The volatile names outside all functions.
    globals: Names<'a>,
    /// The names of types that have `volatile` in them.
    aliases: Names<'a>,
}

pub(super) fn is_volatile(code: &Code<'_>, index: usize) -> bool {
    code.text(index) == "volatile" && !code.before(index).contains("asm")
}

impl<'c, 'a> Volatiles<'c, 'a> {
    pub(super) fn find(code: &'c Code<'a>) -> Self {
        let mut found = Self {
            code,
            functions: Vec::new(),
            globals: Names::new(),
            aliases: Names::new(),
        };
        found.find_aliases();
        found.find_functions();
        let is_type_parameter = |&index: &usize| {
            matches!(code.before(index), "class" | "typename")
                && matches!(code.text(index + 1), "," | ">" | "=")
        };
        let generic = (0..code.len()).filter(is_type_parameter);
        let generic = Names::from_iter(generic.map(|index| code.text(index)));
        for _ in 0..MAX_CALL_DEPTH {
            found.follow_initializers(&generic);
            if !found.follow_calls(&generic) {
                break;
            }
        }
        found
    }

    /// Whether the token at `index`, in `function`, may stand for volatile memory.
    pub(super) fn is_access(&self, function: &Function<'_>, index: usize) -> bool {
        self.is_sure_access(function, index) || function.deduced.contains(self.code.text(index))
    }

    /// The same, where a declaration or a cast says so.
    pub(super) fn is_sure_access(&self, function: &Function<'_>, index: usize) -> bool {
        let word = self.code.text(index);
        function.volatiles.contains(word) || self.globals.contains(word) || self.is_cast(index)
    }

    fn is_volatile_type(&self, index: usize) -> bool {
        is_volatile(self.code, index) || self.aliases.contains(self.code.text(index))
    }

    /// Whether a volatile type that stands alone starts here, as in `(volatile int*)`.
    fn is_cast(&self, index: usize) -> bool {
        let code = self.code;
        let mut type_end = (index..index + 8).skip_while(|&next| code.is_word(next));
        self.is_volatile_type(index)
            && type_end.next().is_some_and(|end| match code.text(end) {
                "*" | "&" => matches!(code.text(end + 1), ")" | ">"),
                ">" => true,
                closer => closer == ")" && end == index + 1 && code.before(index) == "(",
            })
    }

    fn end_of_declaration(&self, index: usize) -> usize {
        let code = self.code;
        let mut rest = code.outer(index, index + REACH);
        (rest.find(|&end| matches!(code.text(end), ";" | ")" | "{" | "}"))).unwrap_or(index)
    }

    fn find_aliases(&mut self) {
        let code = self.code;
        for index in (0..code.len()).filter(|&at| matches!(code.text(at), "typedef" | "using")) {
            let end = self.end_of_declaration(index);
            if code.before(index) == "volatile" || (index..end).any(|at| self.is_volatile_type(at))
            {
                let declarators = split_commas(code, index..end).into_iter();
                let names = declarators.filter_map(|declarator| variable_name(code, declarator));
                self.aliases.extend(names.map(|name| code.text(name)));
            }
        }
    }

    fn find_functions(&mut self) {
        let code = self.code;
        let (mut index, mut is_constexpr) = (0, false);
        while index < code.len() {
            let mut next = index + 1;
            match code.text(index) {
                "constexpr" => is_constexpr = true,
                ";" | "{" | "}" => is_constexpr = false,
                "(" => {
                    next = code.closer(index) + 1;
                    let is_attribute = code.before(index).starts_with("__attribute");
                    if let Some(body) = body_after(code, next).filter(|_| !is_attribute) {
                        let span = index..code.closer(body) + 1;
                        next = span.end;
                        let volatiles = span.clone().flat_map(|at| self.declared(at, true));
                        let function = Function {
                            name: name_before(code, index),
                            volatiles: volatiles.collect(),
                            deduced: Names::new(),
                            span,
                            body,
                        };
                        if !std::mem::take(&mut is_constexpr) {
                            self.functions.push(function);
                        }
                    }
                }
                _ => {
                    let names = self.declared(index, false);
                    self.globals.extend(names);
                }
            }
            index = next;
        }
    }

    /// The names that a volatile type at `index` declares. A local that is neither shared nor a way
    /// to other memory is left out.
    fn declared(&self, index: usize, is_local: bool) -> Vec<&'a str> {
        let code = self.code;
        if !self.is_volatile_type(index) {
            return Vec::new();
        }
        // As in `Span<volatile int> name`.
        let type_end = (index..index + 8).find(|&next| !code.is_word(next));
        let is_argument = type_end.is_some_and(|end| code.text(end) == ">");
        if self.is_cast(index) && !is_argument {
            return Vec::new();
        }
        let end = self.end_of_declaration(index);
        let is_shared = (index.saturating_sub(4)..end).any(|near| code.text(near) == "__shared__");
        // An alias may hide the star.
        let is_wanted = !is_local || is_shared || is_argument || !is_volatile(code, index);
        let mut declarators = split_commas(code, index..end);
        // In a parameter list the next comma starts another type.
        if code.text(end) == ")" {
            declarators.truncate(1);
        }
        let name = |declarator: Range<usize>| {
            let is_indirect = (code.outer(declarator.start, declarator.end))
                .take_while(|&at| code.text(at) != "=")
                .any(|at| matches!(code.text(at), "*" | "&" | "("));
            // A function that returns a way to volatile memory counts as one.
            let call = code
                .outer(declarator.start, declarator.end)
                .find(|&at| code.text(at) == "(");
            let name = variable_name(code, declarator).or(call.map(|open| open.wrapping_sub(1)));
            let name = name.filter(|&name| name > index && code.is_word(name))?;
            let is_parameter_array = code.text(end) == ")" && code.text(name + 1) == "[";
            (is_wanted || is_indirect || is_parameter_array).then(|| code.text(name))
        };
        declarators.into_iter().filter_map(name).collect()
    }

    /// Adds the locals that may get a volatile type by deduction, as in `auto s = v;`.
    fn follow_initializers(&mut self, generic: &Names<'_>) {
        let code = self.code;
        let mut functions = std::mem::take(&mut self.functions);
        for function in &mut functions {
            for index in function.body..function.span.end {
                let word = code.text(index);
                if !matches!(word, "auto" | "decltype") && !generic.contains(word) {
                    continue;
                }
                let stop = |&at: &usize| matches!(code.text(at), ";" | ")" | "}");
                let end = code.outer(index, function.span.end).take(REACH).find(stop);
                let end = end.unwrap_or(index);
                let is_lambda_parameter = word == "auto" && code.text(end) == ")";
                let source = match is_lambda_parameter {
                    true => function.span.clone(),
                    false => index..end,
                };
                if source
                    .take(16 * REACH)
                    .any(|at| self.is_access(function, at))
                {
                    let declarators = split_commas(code, index..end).into_iter();
                    let names = declarators.filter_map(|part| variable_name(code, part));
                    let names = names.filter(|&name| name > index);
                    function.deduced.extend(names.map(|name| code.text(name)));
                }
            }
        }
        self.functions = functions;
    }

    /// Adds the parameters of generic type that are passed something volatile. Returns whether any
    /// is new.
    fn follow_calls(&mut self, generic: &Names<'_>) -> bool {
        let code = self.code;
        let mut passed: HashMap<&str, HashSet<usize>> = HashMap::new();
        for function in &self.functions {
            for open in (function.body..function.span.end).filter(|&at| code.text(at) == "(") {
                let arguments = split_commas(code, open + 1..code.closer(open));
                // As in `fold<volatile int>(sums)`.
                let is_explicit = code.before(open) == ">"
                    && (open.saturating_sub(8)..open).any(|at| self.is_cast(at));
                for (nth, argument) in arguments.into_iter().enumerate() {
                    if is_explicit || argument.take(REACH).any(|at| self.is_access(function, at)) {
                        passed
                            .entry(name_before(code, open))
                            .or_default()
                            .insert(nth);
                    }
                }
            }
        }
        let mut has_grown = false;
        for function in &mut self.functions {
            let Some(positions) = passed.get(function.name) else {
                continue;
            };
            let open = function.span.start;
            let params = split_commas(code, open + 1..code.closer(open));
            for param in positions.iter().filter_map(|&nth| params.get(nth)) {
                if param.clone().any(|at| generic.contains(code.text(at)))
                    && let Some(name) = variable_name(code, param.clone())
                {
                    has_grown |= function.deduced.insert(code.text(name));
                }
            }
        }
        has_grown
    }
}

/// The brace of a body that follows a parameter list, which ends just before `after`.
fn body_after(code: &Code<'_>, after: usize) -> Option<usize> {
    let is_specifier = |index: usize| {
        let word = code.text(index);
        matches!(
            word,
            "const" | "final" | "mutable" | "noexcept" | "override" | "volatile"
        ) || matches!(word, "&" | "__device__" | "__host__")
    };
    let mut rest = code.outer(after, after + REACH);
    let mut next = rest.find(|&index| !is_specifier(index))?;
    if code.text(next) == "->" {
        next = rest.find(|&index| matches!(code.text(index), "{" | "}" | ";" | "=" | ")"))?;
    }
    (code.text(next) == "{").then_some(next)
}

/// The brace of the lambda that starts at `index`, if one does.
pub(super) fn lambda_body(code: &Code<'_>, index: usize) -> Option<usize> {
    let follows_value = matches!(code.before(index), ")" | "]" | ">" | "*")
        || (code.is_word(index.wrapping_sub(1)) && code.before(index) != "return");
    if code.text(index) != "[" || follows_value {
        return None;
    }
    let mut after = code.closer(index) + 1;
    while matches!(code.text(after), "__device__" | "__host__" | "(") {
        after = code.closer(after) + 1;
    }
    body_after(code, after)
}

/// The identifier before a parameter list, past any template arguments.
fn name_before<'a>(code: &Code<'a>, open: usize) -> &'a str {
    let mut depth = 0;
    for index in (open.saturating_sub(64)..open).rev() {
        match code.text(index) {
            ">" => depth += 1,
            "<" => depth -= 1,
            word if depth <= 0 && code.is_word(index) => return word,
            _ => {}
        }
    }
    "operator"
}
