//! Finds NVIDIA's shared libraries the way cudarc does, without its panic when one is missing.

use libloading::Library;

/// Opens the library that cudarc will open for `names`, such as `["cuda", "nvcuda"]`.
///
/// It is never unloaded. The error is the system loader's most telling message.
pub(crate) fn open(names: &[&str]) -> Result<&'static Library, String> {
    let mut failures = Vec::new();
    for file in names
        .iter()
        .flat_map(|name| cudarc::get_lib_name_candidates(name))
    {
        // SAFETY: these are NVIDIA's libraries, whose initialisers may run on any thread.
        match unsafe { Library::new(&file) } {
            Ok(library) => return Ok(Box::leak(Box::new(library))),
            Err(error) => failures.push((file, loader_message(&error))),
        }
    }
    // A library that is there but cannot load says more than a name that does not exist.
    let absent = |(file, message): &(String, String)| {
        message.starts_with(file.as_str()) && message.contains("No such file")
    };
    let telling = failures.iter().position(|failure| !absent(failure));
    Err(failures
        .into_iter()
        .nth(telling.unwrap_or(0))
        .map_or_else(|| "no library was named".into(), |(_, message)| message))
}

/// What `dlerror` said: libloading keeps it in the error's source.
pub(super) fn loader_message(error: &libloading::Error) -> String {
    std::error::Error::source(error).map_or_else(|| error.to_string(), ToString::to_string)
}

#[cfg(test)]
mod tests {
    #[test]
    fn missing_library_is_an_error_that_names_it() {
        let message = super::open(&["not_installed_anywhere"]).unwrap_err();
        assert!(message.contains("libnot_installed_anywhere"), "{message}");
    }
}
