//! The account that an error gives of a read of poisoned bytes.

use std::fmt;

use super::error::{Account, Error};
use super::operation::OperationKind;
use super::title::Site;

#[derive(Clone, Debug, Default)]
pub(crate) struct Poison {
    /// The operation that reads the bytes, with the number of its argument, or 0 if that has none.
    pub(crate) reader: Option<(Site, u16)>,
    /// The operation that should have written them.
    pub(crate) writer: Option<Site>,
    /// If the writer failed on poison too, the first operation that poisoned anything on the way.
    pub(crate) origin: Option<Site>,
}

impl Account for Poison {}

impl Poison {
    /// The error of this read, whose writer has failed with `failure`.
    ///
    /// That may be poison too. Under load, poison passes from request to request, so only the first
    /// writer and the last are kept.
    #[cold]
    pub(crate) fn error(self, failure: Error) -> Error {
        let earlier = failure.as_poisoned();
        let earlier = earlier.and_then(|(it, cause)| Some((it.downcast_ref::<Self>()?, cause)));
        let Some((earlier, cause)) = earlier else {
            return Error::poisoned(self, failure);
        };
        let Self { writer, origin, .. } = earlier.clone();
        let (writer, origin) = match self.writer {
            Some(own) => (Some(own), origin.or(writer)),
            None => (writer, origin),
        };
        let poison = Self {
            reader: self.reader,
            writer,
            origin,
        };
        Error::poisoned(poison, cause.clone())
    }
}

impl fmt::Display for Poison {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        use OperationKind::*;
        match &self.reader {
            Some((reader, argument @ 1..)) => write!(f, "{reader}: argument {argument}")?,
            Some((reader, 0)) => {
                let bytes = match reader.0.kind {
                    Some(Launch) => "a variable of its module",
                    Some(Copy | Download | Collective) => "its source",
                    Some(Replay | Native | Upload | Fill | Callback) | None => "one of its buffers",
                };
                write!(f, "{reader}: {bytes}")?;
            }
            None => write!(f, "a buffer")?,
        }
        write!(f, " is poisoned")?;
        if let Some(writer) = &self.writer {
            write!(
                f,
                ", because the {writer} should have written it, and failed"
            )?;
        }
        match &self.origin {
            Some(origin) => write!(f, " on poison that began with the {origin}"),
            None => Ok(()),
        }
    }
}
