//! Opens NVIDIA's shared libraries, and finds their symbols.

use std::path::{Path, PathBuf};

pub use libloading::Library;

use super::loader_message;

/// Why a library did not load, in the system loader's words.
#[derive(Debug)]
pub enum NotOpened {
    /// There is no such file.
    Absent(String),
    /// The file is there, but does not load.
    Broken(String),
}

/// Opens one of NVIDIA's libraries by its path, or by a name for the loader to find. It is never
/// unloaded.
pub fn open_file(file: &Path) -> Result<&'static Library, NotOpened> {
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

/// The symbol `name`, if the library has it.
///
/// # Safety
/// `T` is the symbol's type.
pub unsafe fn find<T: Copy>(library: &'static Library, name: &str) -> Option<T> {
    // SAFETY: the caller's promise; and the library is never unloaded.
    unsafe { library.get::<T>(name) }.ok().map(|symbol| *symbol)
}

/// The file that `symbol` is from, as the loader found it.
pub fn file_of(library: &'static Library, symbol: &str) -> Option<PathBuf> {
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
