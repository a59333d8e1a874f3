//! What the types that argument info names are made of.
//!
//! The driver gives only a name. For a struct or a typedef the compiler is asked, with nothing run:
//! a kernel's required work-group size may be any constant expression, and can be read back.

use std::fmt::Write;

use super::build::Built;
use super::context::Context;
use super::signature::required_block;
use crate::types::error::Result;
use crate::types::signature::Scalar;

const SCALARS: [(&str, Scalar); 12] = [
    ("bool", Scalar::Bool),
    ("char", Scalar::I8),
    ("uchar", Scalar::U8),
    ("short", Scalar::I16),
    ("ushort", Scalar::U16),
    ("int", Scalar::I32),
    ("uint", Scalar::U32),
    ("long", Scalar::I64),
    ("ulong", Scalar::U64),
    ("half", Scalar::F16),
    ("float", Scalar::F32),
    ("double", Scalar::F64),
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Layout {
    pub(super) size: usize,
    pub(super) align: usize,
    pub(super) scalar: Option<Scalar>,
}

impl Layout {
    /// The layout of one of the language's own scalars and vectors.
    pub(super) fn built_in(name: &str) -> Option<Self> {
        let element = name.trim_end_matches(|c: char| c.is_ascii_digit());
        let &(_, scalar) = SCALARS.iter().find(|(known, _)| *known == element)?;
        let components = match &name[element.len()..] {
            "" => 1,
            "2" => 2,
            "3" | "4" => 4,
            "8" => 8,
            "16" => 16,
            _ => return None,
        };
        Some(Self {
            size: components * scalar.size(),
            align: components * scalar.size(),
            scalar: (components == 1).then_some(scalar),
        })
    }
}

/// Compiles `text` again, to learn the layouts of the types in it with these `names`.
pub(super) fn measure(
    context: &'static Context,
    text: &str,
    names: &[&str],
) -> Result<Vec<Option<Layout>>> {
    let mut text = text.to_owned();
    for (index, name) in names.iter().enumerate() {
        // No axis may be 0, so a scalar's number starts at 2. `half` and `double` may not be
        // named on every device, so they are told from other types by class and size.
        let mut number = "1".to_owned();
        for (position, (known, scalar)) in (1..).zip(SCALARS) {
            let is_it = match scalar.is_float() {
                true => format!(
                    "(__builtin_classify_type(*({name}*)0) == __builtin_classify_type(0.0f) && sizeof({name}) == {})",
                    scalar.size()
                ),
                false => format!("__builtin_types_compatible_p({name}, {known})"),
            };
            let _ = write!(number, " + {position} * {is_it}");
        }
        let _ = writeln!(
            text,
            "__kernel __attribute__((reqd_work_group_size(sizeof({name}), __alignof__({name}), {number}))) \
             void se_layout_{index}(void) {{}}"
        );
    }
    let program = Built::from_text(context, &text)?;
    let layout = |index| {
        let kernel = program.kernel(&format!("se_layout_{index}"))?;
        let answer = required_block(context, &kernel)?;
        Ok(answer.map(|[size, align, number]| Layout {
            size: size as usize,
            align: align as usize,
            scalar: SCALARS
                .get((number as usize).wrapping_sub(2))
                .map(|&(_, scalar)| scalar),
        }))
    };
    (0..names.len()).map(layout).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use random_text::{SEEDS, babble, mutate};

    #[test]
    fn vector_of_three_is_as_large_as_one_of_four() {
        let layout = |name| Layout::built_in(name).map(|layout| (layout.size, layout.scalar));
        assert_eq!(layout("ushort"), Some((2, Some(Scalar::U16))));
        assert_eq!(layout("float3"), Some((16, None)));
        assert_eq!(layout("long16"), Some((128, None)));
        for name in ["int32", "float1", "real", "void", ""] {
            assert_eq!(layout(name), None, "{name}");
        }
    }

    /// The names in a signature come from the driver, and so from the source.
    #[test]
    fn any_type_name_has_a_layout_only_if_the_language_has_it() {
        let widths = [("", 1), ("2", 2), ("3", 4), ("4", 4), ("8", 8), ("16", 16)];
        let known = Vec::from_iter(SCALARS.iter().flat_map(|(element, scalar)| {
            widths.map(|(width, components)| {
                (format!("{element}{width}"), components * scalar.size())
            })
        }));
        let words = "u char int float half 0 1 2 3 4 6 8 * struct é ٣";
        for seed in 0..SEEDS {
            let random = &mut fastrand::Rng::with_seed(seed);
            let (real, _) = &known[random.usize(..known.len())];
            let long = format!("{real}{}", "1".repeat(seed as usize));
            for name in [babble(random, words, &[""]), mutate(random, real), long] {
                let size = known
                    .iter()
                    .find(|(known, _)| *known == name)
                    .map(|found| found.1);
                assert_eq!(
                    Layout::built_in(&name).map(|layout| layout.size),
                    size,
                    "{name:?}"
                );
            }
        }
    }
}
