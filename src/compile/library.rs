//! Finds NVIDIA's shared libraries the way cudarc does, without its panic when one is missing.

use libloading::Library;

/// Opens the library that cudarc will open for `names`, such as `["cuda", "nvcuda"]`.
///
/// It is never unloaded. The error is the system loader's most telling message.
#[cfg(feature = "cuda")]
pub(crate) fn open(names: &[&str]) -> Result<&'static Library, String> {
    let mut failures = Vec::new();
    for file in names.iter().flat_map(|name| file_names(name)) {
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

/// The files that may be the library `name`, in the order in which to try them.
#[cfg(feature = "cuda")]
fn file_names(name: &str) -> Vec<String> {
    /// For an application that has cudarc link its libraries. The versioned names come first, since
    /// the loader knows the linked ones by them.
    #[allow(dead_code, reason = "cudarc's function hides it, where there is one")]
    fn get_lib_name_candidates(name: &str) -> Vec<String> {
        let major = cudarc::driver::sys::CUDA_VERSION / 1000;
        [&format!(".{major}"), ".1", ""]
            .map(|version| format!("lib{name}.so{version}"))
            .into()
    }
    // cudarc has this function only when it loads libraries itself, which no `cfg` here can tell.
    {
        #[allow(unused_imports, reason = "it may have nothing to import")]
        use cudarc::*;
        get_lib_name_candidates(name)
    }
}

/// What `dlerror` said: libloading keeps it in the error's source.
pub(super) fn loader_message(error: &libloading::Error) -> String {
    std::error::Error::source(error).map_or_else(|| error.to_string(), ToString::to_string)
}

#[cfg(all(test, feature = "cuda"))]
mod tests {
    #[test]
    fn files_are_tried_in_the_order_that_cudarc_tries_them() {
        let cudarcs = cudarc::get_lib_name_candidates("cuda");
        assert_eq!(super::file_names("cuda"), cudarcs);
    }

    #[test]
    fn missing_library_is_an_error_that_names_it() {
        let message = super::open(&["not_installed_anywhere"]).unwrap_err();
        assert!(message.contains("libnot_installed_anywhere"), "{message}");
    }
}
