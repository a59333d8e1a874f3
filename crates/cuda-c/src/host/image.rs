//! A compiled module before it is loaded: the shared library, and what is in it.

use super::object::{Item, Object};
use super::rewrite::{ABOUT, BOUND, ENTRY, Naming, Rewritten};
use crate::mangling;
use crate::signature::KernelInfo;

/// As on every GPU: more must be dynamic.
const MAX_STATIC_SHARED_BYTES: u64 = 48 << 10;
/// The thread-locals of `include/host/` that are outside its namespace.
const BUILTIN_VARIABLES: &[&str] = &["threadIdx", "blockIdx", "blockDim", "gridDim"];
/// `include/host/se_fiber.h` has each function that can wait refer to this variable.
const WAIT_MARKER: &str = "stream_executor_waits";

#[derive(Debug, Default)]
pub(super) struct Image {
    pub(super) library: Vec<u8>,
    /// In order of name.
    pub(super) kernels: Vec<Kernel>,
    /// In the order of their symbols.
    pub(super) variables: Vec<String>,
    /// Whether it may write to C's standard output.
    pub(super) prints: bool,
}

#[derive(Debug)]
pub(super) struct Kernel {
    /// The symbol of its entry point.
    pub(super) entry: String,
    /// Whether a thread of it can stop before its end, and so needs a stack of its own.
    pub(super) may_wait: bool,
    name: String,
    symbol: String,
    /// The symbol that encodes its signature.
    probe: String,
    static_shared_bytes: u32,
    /// Zero for none.
    max_threads: u32,
}

impl Kernel {
    pub(super) fn describe(&self) -> KernelInfo {
        KernelInfo {
            name: self.name.clone(),
            symbol: self.symbol.clone(),
            params: mangling::probed_params(&self.probe),
            static_shared_bytes: Some(self.static_shared_bytes),
            max_threads: Some(self.max_threads).filter(|&threads| threads > 0),
            required_block: None,
        }
    }
}

/// A `__global__` function that the compiler has instantiated.
struct Definition {
    symbol: String,
    demangled: String,
    max_threads: u32,
}

impl Definition {
    /// Reads the symbol of the static in its body: `_ZZ`, the function, `E`, the static's name.
    fn of_marker(item: &Item) -> Option<Self> {
        let suffix = format!("E{}{BOUND}", BOUND.len());
        let (function, _) = item.name.strip_prefix("_ZZ")?.rsplit_once(&suffix)?;
        let symbol = format!("_Z{function}");
        Some(Self {
            demangled: mangling::demangle(&symbol)?,
            max_threads: u32::try_from(item.size.checked_sub(1)?).ok()?,
            symbol,
        })
    }
}

impl Image {
    /// Describes the module that `object` holds, but for its library. An error is a line for the user.
    pub(super) fn describe(source: &Rewritten, object: &Object) -> Result<Self, String> {
        let definitions = Vec::from_iter(object.items.iter().filter_map(Definition::of_marker));
        let mut kernels: Vec<Kernel> = Vec::new();
        let mut identities = Vec::new();
        for (nth, naming) in source.kernels.iter().enumerate() {
            let about = format!("{ABOUT}{nth}");
            let probe = |kind: &str| {
                let mut probes = object.reachable(&about).map(|item| item.name.as_str());
                probes.find(|name| name.contains(kind)).unwrap_or_default()
            };
            let identity = probe("5probeINS_8Identity");
            let demangled = mangling::demangle(identity).unwrap_or_default();
            let function = demangled
                .split_once('&')
                .map_or("", |(_, function)| function);
            let function = function.strip_prefix('(').unwrap_or(function);
            let definition =
                (definitions.iter()).find(|known| function.starts_with(&known.demangled));
            let mangled = definition.map(|definition| definition.symbol.clone());
            let (name, symbol) = match naming {
                Naming::C(name) => (name.clone(), None),
                Naming::Asked(name) if definition.is_none() && !name.contains('<') => {
                    return Err(format!("`{name}` is not a __global__ function"));
                }
                Naming::Asked(name) => (name.clone(), mangled),
                Naming::Mangled(written) => {
                    let name =
                        definition.and_then(|known| mangling::split_function(&known.demangled));
                    (
                        name.map_or_else(|| written.clone(), |(name, _)| name),
                        mangled,
                    )
                }
            };
            let is_listed = match naming {
                Naming::Asked(_) => kernels
                    .iter()
                    .any(|known| mangling::same_name(&known.name, &name)),
                _ => identities.contains(&identity),
            };
            identities.push(identity);
            if is_listed {
                continue;
            }
            let entry = format!("{ENTRY}{nth}");
            let shared = object
                .reachable(&entry)
                .filter(|item| item.is_thread_local && is_shared_variable(&item.name));
            let shared: u64 = shared.map(|item| item.size).sum();
            if shared > MAX_STATIC_SHARED_BYTES {
                return Err(format!(
                    "`{name}` has {shared} bytes of static __shared__ memory, over the limit of \
                     {MAX_STATIC_SHARED_BYTES}: use `extern __shared__` for more"
                ));
            }
            let may_wait = object
                .reachable(&entry)
                .any(|item| item.name == WAIT_MARKER);
            kernels.push(Kernel {
                may_wait,
                entry,
                symbol: symbol.unwrap_or_else(|| name.clone()),
                name,
                probe: probe("5probeINS_9Signature").to_owned(),
                static_shared_bytes: shared as u32,
                max_threads: definition.map_or(0, |definition| definition.max_threads),
            });
        }
        kernels.sort_by(|a, b| (&a.name, &a.symbol).cmp(&(&b.name, &b.symbol)));
        let is_output = |name: &String| name.contains("printf") || name.contains("put");
        Ok(Self {
            library: Vec::new(),
            kernels,
            variables: source.variables.clone(),
            prints: object.imports.iter().any(is_output),
        })
    }

    pub(super) fn encode(&self) -> Vec<Vec<u8>> {
        let mut fields = vec![
            self.library.clone(),
            vec![self.prints.into()],
            self.variables.join(" ").into(),
        ];
        for kernel in &self.kernels {
            let numbers = [
                kernel.static_shared_bytes,
                kernel.max_threads,
                kernel.may_wait.into(),
            ];
            let texts = [&kernel.entry, &kernel.name, &kernel.symbol, &kernel.probe];
            fields.extend(texts.map(|text| text.clone().into_bytes()));
            fields.extend(numbers.map(|number| number.to_string().into_bytes()));
        }
        fields
    }

    pub(super) fn decode(fields: Vec<Vec<u8>>) -> Option<Self> {
        let mut fields = fields.into_iter();
        let (library, prints) = (fields.next()?, fields.next()? == [1]);
        let mut texts = fields.map(|field| String::from_utf8(field).ok());
        let variables = texts.next()??.split_whitespace().map(Into::into).collect();
        let mut kernels = Vec::new();
        while let Some(entry) = texts.next() {
            kernels.push(Kernel {
                entry: entry?,
                name: texts.next()??,
                symbol: texts.next()??,
                probe: texts.next()??,
                static_shared_bytes: texts.next()??.parse().ok()?,
                max_threads: texts.next()??.parse().ok()?,
                may_wait: texts.next()?? == "1",
            });
        }
        Some(Self {
            library,
            kernels,
            variables,
            prints,
        })
    }
}

/// Whether a thread-local is one of the user's `__shared__` variables.
pub(super) fn is_shared_variable(symbol: &str) -> bool {
    if symbol.starts_with("_ZGV") || symbol.starts_with("__tls_guard") {
        return false;
    }
    !whole_variable(symbol).contains("stream_executor") && !is_builtin_variable(symbol)
}

pub(super) fn is_builtin_variable(symbol: &str) -> bool {
    BUILTIN_VARIABLES.contains(&whole_variable(symbol).as_str())
}

/// The optimiser may split a variable, and numbers the pieces.
fn whole_variable(symbol: &str) -> String {
    mangling::variable_name(symbol.split(['.', '$']).next().unwrap_or_default())
}
