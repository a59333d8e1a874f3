//! A source and every header of the user's that it includes, checked and read once.
//!
//! Compilers see only this snapshot. So the cache key covers exactly what is compiled, headers are
//! decoded like the main file, and an `#include` finds the same file on every target.

use std::collections::hash_map::Entry;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Component, Path, PathBuf};

use super::cache::Key;
use super::lexer::{self, Kind};
use super::shortage::error_or_shortage;
use super::{encoding, gpu_options, headers};
use crate::error::{Error, ErrorKind, Result};
use crate::source::{CudaSource, Text};

const MAX_SOURCE_BYTES: usize = 16 << 20;
/// For a source and all its headers together.
const MAX_TOTAL_BYTES: usize = 4 * MAX_SOURCE_BYTES;
/// Macros reach the compiler under this prefix, and get their own names after the prelude:
/// `-Dwidth=64` would break the prelude, and NVRTC's built-in header too.
pub(crate) const DEFINE_PREFIX: &str = "stream_executor_define_";

#[derive(Debug)]
pub(crate) struct Unit<'a> {
    pub(crate) source: &'a CudaSource,
    pub(crate) text: String,
    /// As name and text. They have plain names of our making, which cannot hide a header that the
    /// prelude needs, and each `#include` of one has been changed to match.
    pub(crate) headers: Vec<(String, String)>,
    /// The names of the headers that it includes and that are left to the compiler to find.
    pub(crate) system_headers: BTreeSet<String>,
    /// Each macro as one compiler argument.
    pub(crate) defines: Vec<String>,
    /// Folders for the compiler to search by itself. There are some only if a macro names a
    /// header, which the snapshot cannot follow.
    pub(crate) unseen_dirs: Vec<PathBuf>,
    /// Whether a macro names a header. That may be any file, so the unit is not cached.
    has_computed_include: bool,
}

impl<'a> Unit<'a> {
    pub(crate) fn gather(source: &'a CudaSource) -> Result<Self> {
        let defines = source
            .defines
            .iter()
            .map(macro_option)
            .collect::<Result<_>>()?;
        source
            .instances
            .iter()
            .try_for_each(|name| check_instance(name))?;
        gpu_options::check(&source.gpu)?;
        let mut gatherer = Gatherer::new(source)?;
        let (text, folder) = match &source.text {
            Text::Inline(text) => (plain_text(&source.name, text)?, None),
            Text::File(path) => {
                let text = read(path)?;
                let path = std::path::absolute(path).map_err(|error| unreadable(path, &error))?;
                (text, path.parent().map(Path::to_owned))
            }
        };
        let text = gatherer.follow(&text, &Place::of_main(folder.clone()));
        let mut headers = Vec::new();
        let mut total = text.len();
        while let Some(header) = gatherer.pending.pop() {
            let text = gatherer.follow(&header.text()?, &header.place);
            total += text.len();
            if total > MAX_TOTAL_BYTES {
                return Err(Error::invalid(format!(
                    "`{}` and its headers are over the limit of {} MiB",
                    source.name,
                    MAX_TOTAL_BYTES >> 20
                )));
            }
            headers.push((header.name, line_directive(&header.shown) + &text));
        }
        let mut unseen_dirs = Vec::new();
        if gatherer.has_computed_include {
            unseen_dirs.extend(folder.into_iter().chain(gatherer.dirs.clone()));
            headers.extend(gatherer.forwarders(&unseen_dirs));
        }
        Ok(Self {
            source,
            text,
            headers,
            system_headers: gatherer.system_headers,
            defines,
            unseen_dirs,
            has_computed_include: gatherer.has_computed_include,
        })
    }

    /// The key of what `target` makes of this unit; `None` if that depends on unseen files.
    pub(crate) fn key(&self, target: &str) -> Option<Key> {
        let mut key = Key::new(target);
        key.add(&self.source.name)
            .add(&self.text)
            .add_all(&self.defines)
            .add_all(&self.source.instances)
            .add([self.source.fast_math, self.source.cpp20].map(u8::from))
            .add_all(&Vec::from_iter(
                self.headers.iter().flat_map(|(name, text)| [name, text]),
            ));
        (!self.has_computed_include).then_some(key)
    }

    /// The key under which loads share a compile whose result has `key`. They must agree on its
    /// time limit too.
    pub(crate) fn flight_key(&self, key: &Key) -> Key {
        key.clone()
            .add(format!("{:?}", self.source.time_limit))
            .clone()
    }

    /// The main text, then that of each header.
    pub(crate) fn texts(&self) -> impl Iterator<Item = &str> {
        let headers = self.headers.iter().map(|(_, text)| text.as_str());
        std::iter::once(self.text.as_str()).chain(headers)
    }

    /// A compile error, which names the source.
    pub(crate) fn error(&self, log: &str) -> Error {
        let message = format!(
            "`{}` does not compile:\n{}",
            self.source.name,
            log.trim_end()
        );
        Error::new(ErrorKind::Compile, message)
    }

    pub(crate) fn timed_out(&self) -> Error {
        let CudaSource {
            name, time_limit, ..
        } = self.source;
        let message = format!("compiling `{name}` took longer than the limit of {time_limit:?}");
        Error::new(ErrorKind::Compile, message)
    }
}

/// Makes the next line the first of the file `name`.
pub(crate) fn line_directive(name: &str) -> String {
    let name = name.replace('\\', "\\\\").replace('"', "\\\"");
    format!("#line 1 \"{}\"\n", name.replace(char::is_control, "?"))
}

/// Checks a macro, and gives the option that defines it.
pub fn macro_option((name, value): &(String, String)) -> Result<String> {
    let mut tokens = lexer::tokens(name);
    let starts_well =
        (tokens.next()).is_some_and(|word| word.kind == Kind::Word && word.start == 0);
    let params = name.trim_start_matches(|c: char| c.is_ascii_alphanumeric() || c == '_');
    let is_param_text = |c: char| c.is_ascii_alphanumeric() || "_,. ".contains(c);
    let ends_well = params.is_empty()
        || (params
            .strip_prefix('(')
            .and_then(|rest| rest.strip_suffix(')')))
        .is_some_and(|params| params.chars().all(is_param_text));
    if !starts_well || !ends_well {
        return Err(Error::invalid(format!("{name:?} is not a macro name")));
    }
    if value.contains(['\n', '\r', '\0']) || value.ends_with('\\') {
        return Err(Error::invalid(format!(
            "the value of macro `{name}` must be one line, but is {value:?}"
        )));
    }
    Ok(format!("-D{DEFINE_PREFIX}{name}={value}"))
}

/// An instance is pasted into generated code, so it must be a name and nothing more.
fn check_instance(name: &str) -> Result<()> {
    let starts_well = name.starts_with(|c: char| c.is_alphabetic() || c == '_' || c == ':');
    let is_stray = |c: char| c.is_control() || ";{}#\"\\@`".contains(c);
    let depth = name.chars().try_fold(0usize, |depth, c| match c {
        '(' | '[' => Some(depth + 1),
        ')' | ']' => depth.checked_sub(1),
        _ => Some(depth),
    });
    let has_comment = name.contains("//") || name.contains("/*");
    if starts_well && !name.contains(is_stray) && depth == Some(0) && !has_comment {
        return Ok(());
    }
    Err(Error::invalid(format!(
        "{name:?} is not the name of a kernel instance, such as `sgemm<32>`"
    )))
}

fn too_large(name: &str) -> Error {
    Error::invalid(format!(
        "`{name}` is over the limit of {} MiB of source",
        MAX_SOURCE_BYTES >> 20
    ))
}

fn unreadable(path: &Path, error: &io::Error) -> Error {
    let message = format!("cannot read `{}`: {error}", path.display());
    error_or_shortage(ErrorKind::InvalidArgument, message)
}

fn plain_text(name: &str, text: &str) -> Result<String> {
    if text.len() > MAX_SOURCE_BYTES {
        return Err(too_large(name));
    }
    let text = encoding::normalize(text);
    match text.split_once('\0') {
        None => Ok(text),
        Some((before, _)) => Err(Error::invalid(format!(
            "`{name}` is not source text: line {} has a NUL byte",
            before.matches('\n').count() + 1
        ))),
    }
}

fn read(path: &Path) -> Result<String> {
    let name = path.display().to_string();
    let mut bytes = Vec::new();
    // Opening a pipe could wait for ever.
    fs::metadata(path)
        .and_then(|file| match file.is_file() {
            true => File::open(path),
            false => Err(io::Error::other("it is not a regular file")),
        })
        .and_then(|file| {
            file.take(MAX_SOURCE_BYTES as u64 + 1)
                .read_to_end(&mut bytes)
        })
        .map_err(|error| unreadable(path, &error))?;
    if bytes.len() > MAX_SOURCE_BYTES {
        return Err(too_large(&name));
    }
    plain_text(&name, &encoding::decode(&bytes))
}

/// Where a file is, which is where its quoted includes are looked for first.
enum Place {
    Disk(PathBuf),
    /// A folder among the names of the in-memory headers.
    Memory(PathBuf),
}

impl Place {
    fn of_main(folder: Option<PathBuf>) -> Self {
        folder.map_or(Self::Memory(PathBuf::new()), Self::Disk)
    }
}

struct Header {
    name: String,
    /// The name that diagnostics show.
    shown: String,
    place: Place,
    text: Text,
}

impl Header {
    fn text(&self) -> Result<String> {
        match &self.text {
            Text::Inline(text) => plain_text(&self.shown, text),
            Text::File(path) => read(path),
        }
    }
}

struct Gatherer {
    dirs: Vec<PathBuf>,
    /// The name in the snapshot of each header, by its path on disk (absolute) or in memory.
    names: HashMap<PathBuf, String>,
    pending: Vec<Header>,
    system_headers: BTreeSet<String>,
    has_computed_include: bool,
}

impl Gatherer {
    fn new(source: &CudaSource) -> Result<Self> {
        let dirs = source.include_dirs.iter().map(|dir| {
            fs::read_dir(dir)
                .and_then(|_| std::path::absolute(dir))
                .map_err(|error| unreadable(dir, &error))
        });
        let mut gatherer = Self {
            dirs: dirs.collect::<Result<_>>()?,
            names: HashMap::new(),
            pending: Vec::new(),
            system_headers: BTreeSet::new(),
            has_computed_include: false,
        };
        // Of two headers with one name, the later counts.
        for (shown, text) in source.headers.iter().rev() {
            let path = relative(Path::new(shown))
                .filter(|_| !shown.contains(|c: char| c.is_control() || "\"\\<>".contains(c)))
                .ok_or_else(|| {
                    Error::invalid(format!(
                        "{shown:?} is not a header name, such as `tiles.h` or `util/tiles.h`"
                    ))
                })?;
            let name = snapshot_name(gatherer.names.len());
            if let Entry::Vacant(entry) = gatherer.names.entry(path.clone()) {
                entry.insert(name.clone());
                gatherer.pending.push(Header {
                    name,
                    shown: shown.clone(),
                    place: Place::Memory(path.parent().unwrap_or(&path).to_owned()),
                    text: Text::Inline(text.clone()),
                });
            }
        }
        Ok(gatherer)
    }

    /// Points the includes in `text` at the snapshot, and queues the headers that are new.
    ///
    /// Conditions are not evaluated: a header that is found but never used does no harm.
    fn follow(&mut self, text: &str, place: &Place) -> String {
        let mut changed = String::with_capacity(text.len());
        let mut copied = 0;
        for directive in lexer::tokens(text).filter(|token| token.kind == Kind::Directive) {
            let words = Vec::from_iter(lexer::tokens(&directive.text[1..]));
            for (index, word) in words.iter().enumerate() {
                let operand = match word.text {
                    "include" if index == 0 => words.get(1),
                    "__has_include" if words.get(index + 1).is_some_and(|w| w.text == "(") => {
                        words.get(index + 2)
                    }
                    _ => None,
                };
                let Some(operand) = operand else { continue };
                let start = directive.start + 1 + operand.start;
                let rest = text.get(start..directive.end()).filter(|_| start >= copied);
                let Some((name, quoted)) = rest.and_then(header_name) else {
                    self.has_computed_include = true;
                    continue;
                };
                // Without its quotes, a name that is left to the compiler is not looked for in the
                // working folder.
                let found = self.find(name, quoted.then_some(place));
                if found.is_none() {
                    self.system_headers.insert(name.to_owned());
                }
                changed.extend([
                    &text[copied..start],
                    "<",
                    found.as_deref().unwrap_or(name),
                    ">",
                ]);
                copied = start + name.len() + 2;
            }
        }
        changed + &text[copied..]
    }

    /// For each name by which a macro could ask for a header of the snapshot, a header that
    /// includes that one. To `#pragma once`, its copy and its original would be two files.
    fn forwarders(&self, dirs: &[PathBuf]) -> BTreeMap<String, String> {
        let dirs = Vec::from_iter(dirs.iter().filter_map(|dir| fs::canonicalize(dir).ok()));
        let mut forwarders = BTreeMap::new();
        let mut forward = |asked: &Path, name: &str| {
            forwarders.insert(asked.display().to_string(), format!("#include <{name}>\n"));
        };
        for (path, name) in &self.names {
            if path.is_relative() {
                forward(path, name);
            }
            for asked in dirs.iter().filter_map(|dir| path.strip_prefix(dir).ok()) {
                let first = dirs
                    .iter()
                    .map(|dir| dir.join(asked))
                    .find(|at| at.is_file());
                let is_ours = headers::is_cuda_header(&asked.to_string_lossy());
                if first.as_ref() == Some(path) && !is_ours && !self.names.contains_key(asked) {
                    forward(asked, name);
                }
            }
        }
        forwarders
    }

    /// The snapshot's name for the header `name`; `None` leaves it to the compiler.
    fn find(&mut self, name: &str, beside: Option<&Place>) -> Option<String> {
        // Sources written on Windows may use its separator.
        let name = name.replace('\\', "/");
        let in_memory = |path: &Path| self.names.get(&relative(path)?).cloned();
        let on_disk = |dir: &PathBuf| Some(dir.join(&name)).filter(|path| path.is_file());
        let mut path = None;
        match beside {
            Some(Place::Disk(dir)) => path = on_disk(dir),
            Some(Place::Memory(dir)) => {
                if let Some(found) = in_memory(&dir.join(&name)) {
                    return Some(found);
                }
            }
            None => {}
        }
        if let Some(found) = in_memory(Path::new(&name)) {
            return Some(found);
        }
        // The toolkit's own folder may be on the list, and its headers are for a GPU only.
        if path.is_none() && headers::is_cuda_header(&name) {
            return None;
        }
        let path = path
            .or_else(|| self.dirs.iter().find_map(on_disk))
            .or_else(|| Some(PathBuf::from(&name)).filter(|p| p.is_absolute() && p.is_file()))?;
        let count = self.names.len();
        let entry = self.names.entry(fs::canonicalize(&path).ok()?);
        let name = entry.or_insert_with(|| {
            let name = snapshot_name(count);
            self.pending.push(Header {
                name: name.clone(),
                shown: path.display().to_string(),
                place: Place::Disk(path.parent().unwrap_or(&path).to_owned()),
                text: Text::File(path),
            });
            name
        });
        Some(name.clone())
    }
}

fn snapshot_name(nth: usize) -> String {
    format!("se_header_{nth}.h")
}

/// The name at the start of `text`, and whether it is in quotes rather than angle brackets.
fn header_name(text: &str) -> Option<(&str, bool)> {
    match text.split_at_checked(1)? {
        ("\"", rest) => Some((rest.split_once('"')?.0, true)),
        ("<", rest) => Some((rest.split_once('>')?.0, false)),
        _ => None,
    }
}

/// `path` without `.` and `..`; `None` if it is empty, absolute or climbs out of its root.
fn relative(path: &Path) -> Option<PathBuf> {
    let mut plain = PathBuf::new();
    for component in path.components() {
        match component {
            Component::Normal(part) => plain.push(part),
            Component::CurDir => {}
            Component::ParentDir if plain.pop() => {}
            _ => return None,
        }
    }
    plain.file_name().is_some().then_some(plain)
}
