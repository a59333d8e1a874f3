//! Finds NVIDIA's shared libraries the way cudarc does, without its panic when one is missing.

use std::path::{Path, PathBuf};

use libloading::Library;

use super::loader_message;

/// Why a library did not load, in the system loader's words.
#[derive(Debug)]
pub(crate) enum NotOpened {
    /// There is no such file.
    Absent(String),
    Broken(String),
}

/// Opens the library that cudarc will open for `names`, such as `["cuda", "nvcuda"]`.
pub(crate) fn open(names: &[&str]) -> Result<&'static Library, NotOpened> {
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

/// Opens one of NVIDIA's libraries by its path, or by a name for the loader to find. It is never
/// unloaded.
pub(super) fn open_file(file: &Path) -> Result<&'static Library, NotOpened> {
    // SAFETY: these are NVIDIA's libraries, whose initialisers may run on any thread.
    match unsafe { Library::new(file) } {
        Ok(library) => Ok(Box::leak(Box::new(library))),
        Err(error) => {
            let message = loader_message(&error);
            let is_about_it = message.starts_with(&*file.to_string_lossy());
            Err(match is_about_it && message.contains("No such file") {
                true => NotOpened::Absent(message),
                false => NotOpened::Broken(message),
            })
        }
    }
}

/// # Safety
/// `T` is the symbol's type.
pub(crate) unsafe fn find<T: Copy>(library: &'static Library, name: &str) -> Option<T> {
    // SAFETY: the caller's promise; and the library is never unloaded.
    unsafe { library.get::<T>(name) }.ok().map(|symbol| *symbol)
}

/// The file that `symbol` is from, as the loader found it.
pub(crate) fn file_of(library: &'static Library, symbol: &str) -> Option<PathBuf> {
    use std::ffi::{CStr, OsStr, c_void};
    use std::os::unix::ffi::OsStrExt;

    // SAFETY: the symbol is only taken as an address, and `Dl_info` is plain data. On success its name
    // is a string that lives as long as the library.
    unsafe {
        let address = find::<*const c_void>(library, symbol)?;
        let mut info: libc::Dl_info = std::mem::zeroed();
        if libc::dladdr(address, &mut info) == 0 || info.dli_fname.is_null() {
            return None;
        }
        Some(OsStr::from_bytes(CStr::from_ptr(info.dli_fname).to_bytes()).into())
    }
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
