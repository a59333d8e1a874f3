//! The names by which devices are opened.

use crate::types::error::{Error, Result};

/// A device's name, taken apart: `cuda:1`, `/gpu:1` or `/device:GPU:1`.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct DeviceName {
    /// A platform or a device type, in lower case.
    pub(crate) family: String,
    pub(crate) ordinal: Option<usize>,
}

impl DeviceName {
    pub(crate) fn parse(name: &str) -> Result<Self> {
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
    use random_text::{SEEDS, babble, mutate};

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

    #[test]
    fn any_text_is_refused_or_has_the_parts_that_it_spells() {
        let words = "/device: / : gpu GPU host 0 1 007 + - 18446744073709551616 é İ ٣ \0";
        let random = (0..SEEDS).flat_map(|seed| {
            let random = &mut fastrand::Rng::with_seed(seed);
            [
                babble(random, words, &["", "", " "]),
                mutate(random, "/device:GPU:12"),
            ]
        });
        let long = ["/", ":", "/device:", "9", " "].map(|run| run.repeat(1 << 16));
        let mut ordinals = 0;
        for text in random.chain(long) {
            let DeviceName { family, ordinal } = match DeviceName::parse(&text) {
                Ok(name) => name,
                Err(error) => {
                    assert_eq!(error.kind(), crate::ErrorKind::InvalidArgument, "{text:?}");
                    continue;
                }
            };
            assert!(text.to_ascii_lowercase().contains(&family), "{text:?}");
            if let Some(ordinal) = ordinal {
                let (_, digits) = text.trim().rsplit_once(':').unwrap();
                assert!(digits.bytes().all(|byte| byte.is_ascii_digit()), "{text:?}");
                assert_eq!(digits.parse(), Ok(ordinal), "{text:?}");
                ordinals += 1;
            }
        }
        assert!(ordinals > 100, "only {ordinals} texts had an ordinal");
    }
}
