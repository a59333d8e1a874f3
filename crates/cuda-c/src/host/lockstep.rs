//! Keeps the lanes of a warp in step where a kernel relies on that without saying so.
//!
//! Older kernels pass values through `volatile` shared memory with no barrier, and `__activemask`
//! (hence every legacy shuffle) asks which lanes are at the same place. Threads that simply ran one
//! after another would give both a wrong answer, silently. So each function that can reach either
//! keeps track of its statement and of the lap of each loop (`include/host/se_lockstep.h`), and
//! stops before volatile accesses. The block runner then runs the lanes that are furthest behind.
//!
//! Functions and variables are matched by name. Too many matches cost only time.

use std::collections::HashMap;
use std::ops::Range;

use super::listing::{Edits, any_within};
use super::volatiles::{Function, Names, Volatiles, is_volatile, lambda_body};
use crate::lexer::Code;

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

pub(super) fn rewrite(code: &Code<'_>, edits: &mut Edits) {
    let is_cause = |index| is_volatile(code, index) || CONVERGING.contains(&code.text(index));
    if !(0..code.len()).any(is_cause) {
        return;
    }
    let volatiles = Volatiles::find(code);
    let functions = &volatiles.functions;
    let is_shared = |function: &Function<'_>, index| volatiles.is_access(function, index);

    // The functions that take part: those with a cause in them, then their callers.
    let mut callers: HashMap<&str, Vec<&str>> = HashMap::new();
    let mut pending = CONVERGING.to_vec();
    for function in functions {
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
            sure_accesses: count(&|index| volatiles.is_sure_access(function, index)),
            calls: count(&|index| tracked.contains(code.text(index))),
            code,
            edits,
        };
        walk.function(function.body, 0);
        for index in span.filter(|&index| CONVERGING.contains(&code.text(index))) {
            if [code.text(index + 1), code.text(index + 2)] == ["(", ")"] {
                edits.append(index + 1, &index.to_string());
            }
        }
    }
}

/// The tokens of a function that match some test, for asking about any range of them.
struct Tally(Vec<usize>);

impl Tally {
    fn new(span: Range<usize>, matches: &dyn Fn(usize) -> bool) -> Self {
        Self(span.filter(|&index| matches(index)).collect())
    }

    fn any_in(&self, range: Range<usize>) -> bool {
        any_within(&self.0, range)
    }
}

/// Goes through the statements of one function.
struct Walk<'w, 'a> {
    code: &'w Code<'a>,
    edits: &'w mut Edits,
    /// Mentions of volatile memory.
    accesses: Tally,
    /// Those of them that cannot be plain values.
    sure_accesses: Tally,
    /// Mentions of functions that take part.
    calls: Tally,
}

impl Walk<'_, '_> {
    fn matters(&self, range: Range<usize>) -> bool {
        self.accesses.any_in(range.clone()) || self.calls.any_in(range)
    }

    /// Gives the function or lambda whose body opens at `body` a scope, and marks its statements.
    fn function(&mut self, body: usize, depth: usize) {
        let scope = " ::stream_executor::Scope stream_executor_scope;";
        self.edits.append(body, scope);
        self.statement(body, self.code.closer(body) + 1, depth);
    }

    /// Goes into the lambdas in `range` that matter.
    fn lambdas(&mut self, range: Range<usize>, depth: usize) {
        // A scope would keep a lambda out of constant expressions.
        let is_constant = |index| matches!(self.code.text(index), "constexpr" | "static_assert");
        if self.code.outer(range.start, range.end).any(is_constant) {
            return;
        }
        let mut index = range.start;
        while index < range.end {
            if let Some(body) = lambda_body(self.code, index) {
                index = self.code.closer(body);
                if self.matters(body..index) {
                    self.function(body, depth + 1);
                }
            }
            index += 1;
        }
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
                self.lambdas(start..end, depth);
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
        let is_poll = self.sure_accesses.any_in(header.clone()) && !self.matters(body.clone());
        let step = match (self.accesses.any_in(header), is_poll) {
            (false, _) => "",
            (true, false) => "::stream_executor::before_load(); ",
            // It only waits for a flag, so no lane should be held back for it.
            (true, true) => "::stream_executor::stall(); ",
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
        // As in `*p++ = 1`. A third sign belongs to the assignment.
        [sign @ ("+" | "-"), last] if sign == last && code.text(equals.wrapping_sub(3)) != sign => {
            Some(equals)
        }
        [_, "+" | "-" | "*" | "/" | "%" | "&" | "|" | "^"] => Some(equals - 1),
        _ => Some(equals),
    }
}
