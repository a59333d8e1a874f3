//! Shows the checker the subscripts of constants, for which g++ would make no call.
//!
//! `table[i]` becomes `unknown(table)[i]`: the same object, which the compiler can no longer tell
//! to be constant. Names are matched without their scopes, so the result may not compile.

use std::collections::HashSet;

use crate::host::listing::{Edits, Listing};
use crate::lexer::Code;

/// The words after which a name is used. After any other it is being declared.
const BEFORE_A_USE: &[&str] = &["do", "else", "return"];

/// `None` if `source`, which is preprocessed, indexes no constant.
pub(in crate::host) fn expose(source: &str) -> Option<String> {
    let listing = Listing::new(source);
    let code = &listing.code;
    let qualifiers = (0..code.len()).filter(|&at| matches!(code.text(at), "const" | "constexpr"));
    let declared: HashSet<_> = qualifiers.flat_map(|at| declared_after(code, at)).collect();
    let names: HashSet<_> = declared.iter().map(|&name| code.text(name)).collect();

    let mut edits = None::<Edits>;
    for index in 0..code.len() {
        let is_constant = names.contains(code.text(index)) || is_string(code.text(index));
        if is_constant
            && !declared.contains(&index)
            && is_indexed(code, index)
            && let Some(start) = start_of_use(code, index)
        {
            let edits = edits.get_or_insert_default();
            edits.enclose(start..index + 1, " ::stream_executor::unknown(", ")");
        }
    }
    edits.map(|edits| listing.edited(&edits))
}

/// The names of the objects that the `const` at `qualifier` applies to.
fn declared_after(code: &Code<'_>, qualifier: usize) -> Vec<usize> {
    let mut names = Vec::new();
    let mut is_initialized = false;
    for index in code.outer(qualifier + 1, code.len()) {
        let text = code.text(index);
        let is_body = text == "{" && matches!(code.before(index), ")" | "const" | "noexcept");
        let ends_parameter = text == "," && !is_initialized;
        if is_body || ends_parameter || matches!(text, ";" | ")" | "}") {
            break;
        }
        is_initialized |= matches!(text, "=" | "{");
        let is_indirect = matches!(code.before(index), "*" | "&" | "__restrict__");
        if code.is_word(index) && !is_indirect {
            let mut after = code.outer(index + 1, code.len()).map(|at| code.text(at));
            match after.find(|&text| text != "[") {
                Some("=" | "{") => names.push(index),
                Some("," | ")") if !is_initialized => names.push(index),
                _ => {}
            }
        }
    }
    names
}

fn is_string(token: &str) -> bool {
    token.ends_with('"')
}

/// Whether the object at `index`, or a member of it, has a subscript.
fn is_indexed(code: &Code<'_>, mut index: usize) -> bool {
    while code.text(index + 1) == "." {
        index += 2;
    }
    code.text(index + 1) == "[" && code.text(index + 2) != "["
}

/// Where the qualified name or the literal that ends at `last` begins, unless it is a member's or
/// is being declared.
fn start_of_use(code: &Code<'_>, last: usize) -> Option<usize> {
    let follows_a_name = |index: usize| {
        code.is_word(index.wrapping_sub(1)) && !BEFORE_A_USE.contains(&code.before(index))
    };
    let mut start = last;
    while code.before(start) == "::"
        || is_string(code.before(start))
        || (code.text(start) == "::" && follows_a_name(start))
    {
        start -= 1;
    }
    let is_member = matches!(code.before(start), "." | "->")
        || (code.text(start) == "::" && matches!(code.before(start), ">" | ">>"));
    (!is_member && !follows_a_name(start)).then_some(start)
}
