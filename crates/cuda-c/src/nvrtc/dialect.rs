//! Which headers and options a source is compiled with.
//!
//! Our headers give a source what nvcc would and NVRTC does not. They can also get in its way, so a
//! source that one dialect rejects is tried in the next. The last is NVRTC as it comes.

use super::toolkit::{CCCL_LANDMARK, Toolkit};
use crate::gpu_options::{Architecture, option_name};
use crate::headers::{self, INTEGER_TYPES};
use crate::lexer::{self, Kind};
use crate::unit::Unit;

/// How the names of the headers begin that declare `int64_t` as `long long`.
const LONG_LONG_HEADERS: &[&str] = &[
    "cooperative_groups",
    "cub/",
    "cuda/",
    "cuda_awbarrier",
    "cuda_pipeline",
    "thrust/",
];

/// The long and the short name of each option of ours that has two. NVRTC 12 refuses a repeat.
const SHORT_NAMES: &[(&str, &str)] = &[
    ("device-as-default-execution-space", "default-device"),
    ("disable-warnings", "w"),
    ("generate-line-info", "lineinfo"),
];

/// The options with which NVRTC reads or writes files that the cache's key does not cover.
const FILE_OPTIONS: &[&str] = &[
    "I",
    "create-pch",
    "fdevice-time-trace",
    "include",
    "pre-include",
    "time",
    "use-bundled-headers",
    "use-pch",
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Dialect {
    /// Ours stand in only for headers that are not installed.
    Toolkit,
    /// Ours also hide the headers of the runtime API, which an installation may have only in part.
    WithoutRuntime,
    Plain,
}

impl Dialect {
    pub(super) const ALL: [Self; 3] = [Self::Toolkit, Self::WithoutRuntime, Self::Plain];

    /// The headers to give NVRTC in memory, besides the user's, as name and text.
    pub(super) fn headers(
        self,
        unit: &Unit<'_>,
        toolkit: &Toolkit,
        signatures_only: bool,
    ) -> Vec<(String, String)> {
        let mut preludes = Vec::new();
        if self != Self::Plain {
            preludes.push("se_prelude.h");
            preludes.extend((!declares_integer_types(unit)).then_some("se_integers.h"));
        }
        preludes.extend(signatures_only.then_some("se_signatures_only.h"));
        let is_long_long = |name: &String| {
            LONG_LONG_HEADERS
                .iter()
                .any(|start| name.starts_with(start))
                && toolkit.has(name)
                && (toolkit.has(CCCL_LANDMARK) || name.starts_with("cuda_"))
        };
        let mut start = headers::start(unit, &preludes, "#include <se_ndebug.h>\n");
        if self != Self::Plain && unit.system_headers.iter().any(is_long_long) {
            start.insert_str(0, "#define SE_LONG long long\n");
        }
        let is_given = |name: &str| match self {
            Self::Plain => name.starts_with("se_"),
            Self::Toolkit if headers::is_needless(name) => !toolkit.has(name),
            _ => !(headers::is_common(name) && toolkit.has(name)),
        };
        let mut all = Vec::from_iter(headers::for_nvrtc(start).filter(|(name, _)| is_given(name)));
        if self != Self::Plain {
            let theirs = unit
                .system_headers
                .iter()
                .filter(|name| all.iter().all(|ours| ours.0 != **name));
            all.extend(Vec::from_iter(
                theirs.filter_map(|name| without_macros(name, unit, toolkit)),
            ));
        }
        all.retain(|(name, _)| unit.headers.iter().all(|(users, _)| users != name));
        all
    }

    pub(super) fn options(
        self,
        unit: &Unit<'_>,
        toolkit: &Toolkit,
        architecture: Architecture,
    ) -> Vec<String> {
        let (source, gpu) = (unit.source, &unit.source.gpu);
        let standard = if source.cpp20 { 20 } else { 17 };
        let switches = [
            // Host cannot tell a function with no qualifier from a `__device__` one either.
            ("device-as-default-execution-space", self != Self::Plain),
            ("disable-warnings", true),
            ("use_fast_math", source.fast_math),
            ("device-int128", gpu.int128),
            ("generate-line-info", gpu.line_info),
        ];
        let mut options = vec![format!("--std=c++{standard}")];
        options.extend(
            switches
                .iter()
                .filter(|(_, on)| *on)
                .map(|(name, _)| format!("--{name}")),
        );
        options.extend(
            gpu.max_registers
                .map(|count| format!("--maxrregcount={count}")),
        );
        let is_same = |ours, theirs| ours == theirs || SHORT_NAMES.contains(&(ours, theirs));
        let is_overridden = |ours| {
            gpu.others
                .iter()
                .any(|theirs| is_same(option_name(ours), option_name(theirs)))
        };
        let mut options =
            Vec::from_iter(options.iter().filter(|ours| !is_overridden(ours)).cloned());

        options.push(format!("--gpu-architecture={architecture}"));
        options.push(format!("--pre-include={}", headers::START));
        options.extend_from_slice(&gpu.others);
        let dirs = toolkit.dirs.iter().chain(&unit.unseen_dirs);
        options.extend(dirs.map(|dir| format!("--include-path={}", dir.display())));
        options.extend_from_slice(&unit.defines);
        options
    }
}

/// The options that take effect when PTX becomes machine code. PTX does not record them, so the
/// driver must be given them along with it.
#[derive(Clone, Copy, Debug, Default)]
pub struct JitOptions {
    /// The most registers that a thread may use.
    pub max_registers: Option<u32>,
    /// Whether the machine code keeps source lines.
    pub line_info: bool,
}

impl JitOptions {
    /// Reads them from the options that NVRTC has accepted.
    pub(super) fn among(options: &[String]) -> Self {
        let last =
            |names: &[&str]| (options.iter()).rfind(|option| names.contains(&option_name(option)));
        let value = |option: &String| option.rsplit(['=', ' ']).next()?.parse().ok();
        Self {
            max_registers: last(&["maxrregcount"]).and_then(value),
            line_info: last(&["generate-line-info", "lineinfo"]).is_some(),
        }
    }
}

/// Whether the user's further options make the result depend on files, or write some.
pub(super) fn names_files(unit: &Unit<'_>) -> bool {
    let is_about_files = |name: &str| FILE_OPTIONS.iter().any(|start| name.starts_with(start));
    unit.source
        .gpu
        .others
        .iter()
        .any(|option| is_about_files(option_name(option)))
}

/// A header that includes the toolkit's `name` with the user's plain macros out of the way, since
/// NVIDIA's headers have parameters such as `width` and `T`. `None` if there is no need.
///
/// The macros that configure those headers stay: they begin with an underscore, or are in upper case
/// with one, or are `NDEBUG`.
fn without_macros(name: &str, unit: &Unit<'_>, toolkit: &Toolkit) -> Option<(String, String)> {
    let may_configure = |name: &str| {
        let is_upper = !name.contains(char::is_lowercase);
        name.starts_with('_') || is_upper && name.contains('_') || name == "NDEBUG"
    };
    let path = toolkit.locate(name)?;
    let hidden = headers::macro_names(unit).filter(|name| !may_configure(name));
    // NVRTC ignores `#pragma push_macro`, so each macro is defined anew, with the value it was given.
    let hidden = Vec::from_iter(hidden.filter(|name| !changes_macro(unit, name)));
    let hide = String::from_iter(hidden.iter().map(|name| format!("#undef {name}\n")));
    let restore = String::from_iter(hidden.iter().copied().map(headers::define_macro));
    let include = format!("#include \"{}\"\n", path.display());
    // One of NVIDIA's headers may include another, and only the outermost restores the macros.
    let text = format!(
        "#ifdef SE_MACROS_HIDDEN\n{include}#else\n#define SE_MACROS_HIDDEN\n\
         {hide}{include}{restore}#undef SE_MACROS_HIDDEN\n#endif\n"
    );
    (!hidden.is_empty()).then(|| (name.to_owned(), text))
}

/// Whether the source may undefine the macro `name`, or give it another value. A default that
/// directly follows `#ifndef` does neither.
fn changes_macro(unit: &Unit<'_>, name: &str) -> bool {
    unit.texts().any(|text| {
        let mut previous = Vec::new();
        let mut directives = lexer::tokens(text).filter(|token| token.kind == Kind::Directive);
        directives.any(|directive| {
            let words = lexer::tokens(&directive.text[1..]).map(|word| word.text);
            let words = Vec::from_iter(words.take(2));
            let is_default = previous == ["ifndef", name];
            previous = words;
            previous == ["undef", name] || previous == ["define", name] && !is_default
        })
    })
}

fn declares_integer_types(unit: &Unit<'_>) -> bool {
    unit.texts().any(|text| {
        let mut previous = "";
        lexer::tokens(text).any(|token| {
            let name = std::mem::replace(&mut previous, token.text);
            matches!(token.text, ";" | "=") && INTEGER_TYPES.contains(&name)
        })
    })
}
