//! The names by which devices are opened.

use crate::types::error::{Error, Result};

/// A device's name, taken apart: `cuda:1`, `/gpu:1` or `/device:GPU:1`.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct DeviceName {
    /// A platform or a device type, in lower case.
    pub(super) family: String,
    pub(super) ordinal: Option<usize>,
}

impl DeviceName {
    pub(super) fn parse(name: &str) -> Result<Self> {
        let name = name.trim().to_ascii_lowercase();
        let name = name
            .strip_prefix("/device:")
            .or(name.strip_prefix('/'))
            .unwrap_or(&name);
        let Some((family, ordinal)) = name.split_once(':') else {
            return Ok(Self {
                family: name.to_owned(),
                ordinal: None,
            });
        };
        let number = ordinal.parse().ok().filter(|_| !ordinal.starts_with('+'));
        let ordinal = number.ok_or_else(|| {
            Error::invalid(format!("{ordinal:?} is not a device's ordinal, such as 0"))
        })?;
        Ok(Self {
            family: family.to_owned(),
            ordinal: Some(ordinal),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_spelling_gives_the_same_parts() {
        for name in ["gpu:1", "GPU:1", "/gpu:1", "/device:GPU:1", " gpu:1\n"] {
            let expected = DeviceName {
                family: "gpu".into(),
                ordinal: Some(1),
            };
            assert_eq!(DeviceName::parse(name).unwrap(), expected);
        }
    }

    #[test]
    fn an_ordinal_is_plain_digits_that_fit() {
        for name in [
            "gpu:",
            "gpu:-1",
            "gpu:+1",
            "gpu:1:2",
            "gpu:x",
            "gpu:99999999999999999999",
        ] {
            assert!(DeviceName::parse(name).is_err(), "{name}");
        }
    }
}
