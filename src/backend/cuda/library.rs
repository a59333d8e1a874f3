//! Finds NVIDIA's shared libraries the way cudarc does, without its panic when one is missing.

use cuda_c::library::{Library, NotOpened, open_file};

/// Opens the library that cudarc will open for `names`, such as `["cuda", "nvcuda"]`.
pub(super) fn open(names: &[&str]) -> Result<&'static Library, NotOpened> {
    let mut failures = Vec::new();
    for file in names.iter().flat_map(|name| file_names(name)) {
        match open_file(file.as_ref()) {
            Ok(library) => return Ok(library),
            Err(failure) => failures.push(failure),
        }
    }
    // A library that is there but cannot load says more than a name that does not exist.
    let telling = failures
        .into_iter()
        .min_by_key(|failure| matches!(failure, NotOpened::Absent(_)));
    Err(telling.expect("a library was named"))
}

/// The files that may be the library `name`, in the order in which to try them.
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

#[cfg(test)]
mod tests {
    #[test]
    fn files_are_tried_in_the_order_that_cudarc_tries_them() {
        let cudarcs = cudarc::get_lib_name_candidates("cuda");
        assert_eq!(super::file_names("cuda"), cudarcs);
    }

    #[test]
    fn missing_library_is_an_error_that_names_it() {
        let Err(super::NotOpened::Absent(message)) = super::open(&["not_installed_anywhere"])
        else {
            panic!("it is not reported as absent");
        };
        assert!(message.contains("libnot_installed_anywhere"), "{message}");
    }
}
