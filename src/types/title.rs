//! What messages call an operation and its stream.
//!
//! A message may be about work that a stuck thread holds, or that has long retired. So these are
//! plain values, which keep neither a module nor a stream alive.

use std::collections::HashMap;
use std::fmt;
use std::sync::{Arc, LazyLock, PoisonError, RwLock};

use super::kind::PlatformKind;
use super::operation::OperationKind;

/// A longer name is cut short, which bounds the table of names at some 20 MB.
const MAX_NAME_BYTES: usize = 240;

#[derive(Default)]
struct Table {
    texts: Vec<Arc<str>>,
    names: HashMap<Arc<str>, Name>,
}

static TABLE: LazyLock<RwLock<Table>> = LazyLock::new(RwLock::default);

/// The name of a kernel or a collective, or those of a graph's kernels, as a number. The default is
/// no name.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Name(u16);

impl Name {
    /// Once the process has seen 65,535 different names, a new text gets no name.
    pub(crate) fn of(text: &str) -> Self {
        let text = &text[..text.floor_char_boundary(MAX_NAME_BYTES)];
        let mut table = TABLE.write().unwrap_or_else(PoisonError::into_inner);
        if let Some(&name) = table.names.get(text) {
            return name;
        }
        let (Ok(number), false) = (u16::try_from(table.texts.len() + 1), text.is_empty()) else {
            return Self::default();
        };
        let text = Arc::<str>::from(text);
        table.texts.push(text.clone());
        table.names.insert(text, Self(number));
        Self(number)
    }

    pub(crate) fn text(self) -> Option<Arc<str>> {
        let index = usize::from(self.0).checked_sub(1)?;
        let table = TABLE.read().unwrap_or_else(PoisonError::into_inner);
        table.texts.get(index).cloned()
    }
}

/// What an operation does. It prints as "fill", or as "launch of `blur`".
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Title {
    /// `None` if it only orders or times other work.
    pub(crate) kind: Option<OperationKind>,
    pub(crate) name: Name,
}

impl Title {
    /// Whether it runs a user's code on the device, and so may never end.
    pub(crate) fn runs_kernels(self) -> bool {
        use OperationKind::*;
        match self.kind {
            Some(Launch | Replay | Native) => true,
            Some(Upload | Download | Copy | Fill | Callback | Collective) | None => false,
        }
    }
}

impl fmt::Display for Title {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.kind, self.name.text()) {
            (None, _) => f.write_str("wait or timer"),
            (Some(OperationKind::Native), _) => f.write_str("native work"),
            (Some(OperationKind::Collective), Some(name)) => f.write_str(&name),
            (Some(kind), None) => write!(f, "{kind}"),
            (Some(kind), Some(name)) => write!(f, "{kind} of `{name}`"),
        }
    }
}

/// Which stream is meant. It prints as `stream 3 "decode" of cuda:0`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct StreamName {
    pub(crate) device: (PlatformKind, usize),
    /// 0 is for the library's own work.
    pub(crate) id: u64,
    pub(crate) label: Option<Arc<str>>,
}

impl fmt::Display for StreamName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.id, &self.label) {
            (0, _) => write!(f, "the allocations")?,
            (id, None) => write!(f, "stream {id}")?,
            (id, Some(label)) => write!(f, "stream {id} {label:?}")?,
        }
        write!(f, " of {}", self.device.0.device_name(self.device.1))
    }
}

/// An operation, with its stream.
#[derive(Clone, Debug)]
pub(crate) struct Site(pub(crate) Title, pub(crate) StreamName);

impl fmt::Display for Site {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} on {}", self.0, self.1)
    }
}
