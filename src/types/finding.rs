//! One line of a diagnosis.

use std::fmt;

/// The result of looking for one piece of software that a platform needs.
///
/// [`Platform::diagnose`](crate::Platform::diagnose) gives these. One prints as a line, and a second
/// line for its problem if it has one.
#[derive(Clone, Debug)]
pub struct Finding {
    pub(crate) component: String,
    pub(crate) found: Option<String>,
    pub(crate) problem: Option<String>,
}

impl Finding {
    /// The finding of a search that gives a description of what it found, or an error.
    pub(crate) fn of(component: &str, search: Result<String, impl fmt::Display>) -> Self {
        Self {
            component: component.to_owned(),
            problem: search.as_ref().err().map(ToString::to_string),
            found: search.ok(),
        }
    }

    /// What was looked for, such as `NVIDIA driver`.
    pub fn component(&self) -> &str {
        &self.component
    }

    /// The version and the path of the one that is used, if any is.
    pub fn found(&self) -> Option<&str> {
        self.found.as_deref()
    }

    /// What is missing or mismatched, and what to install.
    pub fn problem(&self) -> Option<&str> {
        self.problem.as_deref()
    }
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let found = self.found().unwrap_or("none that can be used");
        write!(f, "{}: {found}", self.component)?;
        self.problem()
            .map_or(Ok(()), |problem| write!(f, "\n  {problem}"))
    }
}
