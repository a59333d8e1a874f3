//! Keeps the lanes of a warp in step where a kernel relies on that without saying so.
//!
//! Older kernels pass values through `volatile` shared memory with no barrier, and `__activemask`
//! (hence every legacy shuffle) asks which lanes are at the same place. Threads that simply ran one
//! after another would give both a wrong answer, silently. So each function that can reach either
//! keeps track of its statement and of the lap of each loop (`include/host/se_lockstep.h`), and
//! stops before volatile accesses. The scheduler then runs the lanes that are furthest behind.
//!
//! Functions and variables are matched by name. Too many matches cost only time.

use std::collections::{HashMap, HashSet};
use std::ops::Range;

use super::listing::Edits;
use crate::compile::declarations::{split_commas, variable_name};
use crate::compile::lexer::Code;

/// Functions that ask which lanes are present. A call with no arguments is told its position.
const CONVERGING: &[&str] = &[
    "__activemask",
    "coalesced_threads",
    "stream_executor_all",
    "stream_executor_any",
    "stream_executor_ballot",
    "stream_executor_shfl",
    "stream_executor_shfl_down",
    "stream_executor_shfl_up",
    "stream_executor_shfl_xor",
];
/// Deeper statements are left as they are, so that the walk cannot overflow the stack.
const MAX_DEPTH: usize = 128;

type Names<'a> = HashSet<&'a str>;

struct Function<'a> {
    name: &'a str,
    /// From its parameter list to its closing brace.
    span: Range<usize>,
    body: usize,
    volatiles: Names<'a>,
}

pub(super) fn rewrite(code: &Code<'_>, edits: &mut Edits) {
    let is_cause = |index| is_volatile(code, index) || CONVERGING.contains(&code.text(index));
    if !(0..code.len()).any(is_cause) {
        return;
    }
    let (functions, globals) = functions(code);
    let is_shared = |function: &Function<'_>, index: usize| {
        let word = code.text(index);
        function.volatiles.contains(word) || globals.contains(word) || is_volatile_cast(code, index)
    };

    // The functions that take part: those with a cause in them, then their callers.
    let mut callers: HashMap<&str, Vec<&str>> = HashMap::new();
    let mut pending = CONVERGING.to_vec();
    for function in &functions {
        for index in (function.body..function.span.end).filter(|&index| code.is_word(index)) {
            callers
                .entry(code.text(index))
                .or_default()
                .push(function.name);
            if is_shared(function, index) {
                pending.push(function.name);
            }
        }
    }
    let mut tracked = Names::new();
    while let Some(name) = pending.pop() {
        if tracked.insert(name) {
            pending.extend(callers.remove(name).unwrap_or_default());
        }
    }

    for function in functions.iter().filter(|f| tracked.contains(f.name)) {
        let span = function.body..function.span.end;
        let count = |matches: &dyn Fn(usize) -> bool| Tally::new(span.clone(), matches);
        let mut walk = Walk {
            accesses: count(&|index| is_shared(function, index)),
            calls: count(&|index| tracked.contains(code.text(index))),
            code,
            edits,
        };
        walk.edits.append(
            function.body,
            " ::stream_executor::Scope stream_executor_scope;",
        );
        walk.statement(function.body, span.end, 0);
        for index in span.filter(|&index| CONVERGING.contains(&code.text(index))) {
            if [code.text(index + 1), code.text(index + 2)] == ["(", ")"] {
                edits.append(index + 1, &index.to_string());
            }
        }
    }
}

fn is_volatile(code: &Code<'_>, index: usize) -> bool {
    code.text(index) == "volatile" && !code.before(index).contains("asm")
}

/// Whether this is the `volatile` of a type that stands alone, as in `(volatile int*)`.
fn is_volatile_cast(code: &Code<'_>, index: usize) -> bool {
    let mut type_end = (index..index + 8).skip_while(|&next| code.is_word(next));
    is_volatile(code, index)
        && type_end.next().is_some_and(|star| {
            matches!(code.text(star), "*" | "&") && matches!(code.text(star + 1), ")" | ">")
        })
}

/// The definitions of functions, members among them, and the volatile names outside all of them.
fn functions<'a>(code: &Code<'a>) -> (Vec<Function<'a>>, Names<'a>) {
    let (mut functions, mut globals) = (Vec::new(), Names::new());
    let (mut index, mut is_constexpr) = (0, false);
    while index < code.len() {
        let mut next = index + 1;
        match code.text(index) {
            "constexpr" => is_constexpr = true,
            ";" | "{" | "}" => is_constexpr = false,
            "(" => {
                next = code.closer(index) + 1;
                let is_specifier =
                    |&after: &usize| matches!(code.text(after), "const" | "noexcept" | "volatile");
                let body = (next..).find(|after| !is_specifier(after)).unwrap_or(next);
                if code.text(body) == "{" && !code.before(index).starts_with("__attribute") {
                    let span = index..code.closer(body) + 1;
                    next = span.end;
                    let volatiles = span.clone().flat_map(|at| declared(code, at, true));
                    let function = Function {
                        name: name_before(code, index),
                        volatiles: volatiles.collect(),
                        span,
                        body,
                    };
                    functions.extend((!std::mem::take(&mut is_constexpr)).then_some(function));
                }
            }
            _ => globals.extend(declared(code, index, false)),
        }
        index = next;
    }
    (functions, globals)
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

/// The names that the `volatile` at `index` declares. A local that is neither shared nor a way to
/// other memory is left out.
fn declared<'a>(code: &Code<'a>, index: usize, is_local: bool) -> Vec<&'a str> {
    if !is_volatile(code, index) || is_volatile_cast(code, index) {
        // `auto* name = (volatile int*)memory`
        let mut back = (index.saturating_sub(4)..index).filter(|_| is_volatile(code, index));
        let equals = back.find(|&equals| code.text(equals) == "=");
        return Vec::from_iter(equals.map(|equals| code.before(equals)));
    }
    let mut rest = code.outer(index, index + 256);
    let end = (rest.find(|&end| matches!(code.text(end), ";" | ")" | "{" | "}"))).unwrap_or(index);
    let is_shared = (index.saturating_sub(4)..end).any(|near| code.text(near) == "__shared__");
    let mut declarators = split_commas(code, index..end);
    // In a parameter list the next comma starts another type.
    if code.text(end) == ")" {
        declarators.truncate(1);
    }
    let name = |declarator: Range<usize>| {
        let head = code.outer(declarator.start, declarator.end);
        let head = Vec::from_iter(head.take_while(|&at| code.text(at) != "="));
        let is_indirect = head
            .iter()
            .any(|&at| matches!(code.text(at), "*" | "&" | "("));
        let name = variable_name(code, declarator)?;
        let is_parameter_array = code.text(end) == ")" && code.text(name + 1) == "[";
        (!is_local || is_shared || is_indirect || is_parameter_array).then(|| code.text(name))
    };
    declarators.into_iter().filter_map(name).collect()
}

/// The tokens of a function that match some test, for asking about any range of them.
struct Tally(Vec<usize>);

impl Tally {
    fn new(span: Range<usize>, matches: &dyn Fn(usize) -> bool) -> Self {
        Self(span.filter(|&index| matches(index)).collect())
    }

    fn any_in(&self, range: Range<usize>) -> bool {
        let first = self.0.partition_point(|&index| index < range.start);
        self.0.get(first).is_some_and(|&index| index < range.end)
    }
}

/// Goes through the statements of one function.
struct Walk<'w, 'a> {
    code: &'w Code<'a>,
    edits: &'w mut Edits,
    /// Mentions of volatile memory.
    accesses: Tally,
    /// Mentions of functions that take part.
    calls: Tally,
}

impl Walk<'_, '_> {
    fn matters(&self, range: Range<usize>) -> bool {
        self.accesses.any_in(range.clone()) || self.calls.any_in(range)
    }

    /// Marks the statement at `start`, and returns its end.
    fn statement(&mut self, start: usize, limit: usize, depth: usize) -> usize {
        let code = self.code;
        let open = start + 1 + usize::from(code.text(start + 1) == "constexpr");
        let header = start..code.closer(open) + 1;
        match code.text(start) {
            _ if depth > MAX_DEPTH || start >= limit => limit,
            "{" => {
                let (mut next, close) = (start + 1, code.closer(start));
                while next < close {
                    next = self.statement(next, close, depth + 1);
                }
                close + 1
            }
            "if" | "switch" => {
                self.mark(header.clone());
                let end = self.branch(header.end, limit, depth);
                match (code.text(start), code.text(end)) {
                    ("if", "else") => self.branch(end + 1, limit, depth),
                    _ => end,
                }
            }
            "for" | "while" => {
                let end = self.statement(header.end, limit, depth + 1);
                self.track_loop(start..end, header.end..end, header);
                end
            }
            "do" => {
                let end = self.statement(start + 1, limit, depth + 1);
                let condition = end..code.closer(end + 1) + 1;
                self.track_loop(start..condition.end + 1, start + 1..end, condition.clone());
                condition.end + 1
            }
            word if word == "case" || code.text(start + 1) == ":" => {
                let colon = code.outer(start, limit).find(|&at| code.text(at) == ":");
                colon.map_or(limit, |colon| colon + 1)
            }
            _ => {
                let semicolon = code.outer(start, limit).find(|&at| code.text(at) == ";");
                let end = semicolon.map_or(limit, |semicolon| semicolon + 1);
                if self.mark(start..end) {
                    self.stop_before_stores(start..end);
                }
                end
            }
        }
    }

    /// A statement that is all of a branch, and so needs braces to hold its mark too.
    fn branch(&mut self, start: usize, limit: usize, depth: usize) -> usize {
        let end = self.statement(start, limit, depth + 1);
        if self.matters(start..end) {
            self.edits.enclose(start..end, "{ ", " }");
        }
        end
    }

    /// Records the position before a statement that matters. Returns whether it accesses memory.
    fn mark(&mut self, range: Range<usize>) -> bool {
        let accesses = self.accesses.any_in(range.clone());
        if self.matters(range.clone()) {
            let step = if accesses {
                "::stream_executor::before_load(); "
            } else {
                ""
            };
            let mark = format!("stream_executor_scope.reach({}); {step}", range.start);
            self.edits.enclose(range, &mark, "");
        }
        accesses
    }

    fn track_loop(&mut self, whole: Range<usize>, body: Range<usize>, header: Range<usize>) {
        if !self.matters(whole.clone()) {
            return;
        }
        let step = match (self.accesses.any_in(header), self.matters(body.clone())) {
            (false, _) => "",
            (true, true) => "::stream_executor::before_load(); ",
            // It only waits for a flag, so no lane should be held back for it.
            (true, false) => "::stream_executor::stall(); ",
        };
        let lap = format!(
            "{{ ::stream_executor::Lap stream_executor_lap{{stream_executor_scope}}; {step}"
        );
        self.edits.enclose(body, &lap, " }");
        let scope = format!(
            "{{ stream_executor_scope.reach({}); ::stream_executor::Scope stream_executor_scope; ",
            whole.start
        );
        self.edits.enclose(whole, &scope, " }");
    }

    /// C++ evaluates the right of an assignment first, so a stop on its left comes after every
    /// lane has loaded and before any has stored.
    fn stop_before_stores(&mut self, statement: Range<usize>) {
        let code = self.code;
        let mut start = statement.start;
        for equals in code.outer(statement.start, statement.end) {
            let Some(operator) = assignment(code, equals) else {
                continue;
            };
            let is_place = matches!(code.text(start), "*" | "(")
                || matches!(code.text(start + 1), "[" | "." | "->")
                || start + 1 == operator;
            let is_whole = code
                .outer(start, operator)
                .all(|at| !matches!(code.text(at), "?" | ","));
            if is_place
                && is_whole
                && code.text(start) != "auto"
                && self.accesses.any_in(start..operator)
            {
                self.edits
                    .prepend(start, "(::stream_executor::before_store(), ");
                self.edits.append(operator - 1, ")");
            }
            start = equals + 1;
        }
    }
}

/// The first token of the assignment operator that ends at `equals`, if one does.
fn assignment(code: &Code<'_>, equals: usize) -> Option<usize> {
    if code.text(equals) != "=" || code.text(equals + 1) == "=" {
        return None;
    }
    match [code.text(equals.wrapping_sub(2)), code.before(equals)] {
        ["<", "<"] | [">", ">"] => Some(equals - 2),
        [_, "=" | "!" | "<" | ">"] => None,
        [_, "+" | "-" | "*" | "/" | "%" | "&" | "|" | "^"] => Some(equals - 1),
        _ => Some(equals),
    }
}
