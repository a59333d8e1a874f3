//! Asks the real NVRTC, to make a recording.

use std::ffi::{CStr, CString, c_char, c_void};
use std::path::Path;
use std::ptr;
use std::sync::OnceLock;

use libloading::Library;

use super::program::Source;
use super::recording::{PROGRAM_NAME, Recording, without_notes};
use super::{SUCCESS, Status};
use crate::violation::{require, violation};

type Program = *mut c_void;
type Text = *const c_char;

/// Calls a function of `nvrtc.h`, given the types of its parameters. It needs an `unsafe` block.
macro_rules! nvrtc {
    ($library:expr, $name:expr, $($value:expr => $type:ty),*) => {
        $library
            .get::<unsafe extern "C" fn($($type),*) -> Status>($name)
            .unwrap_or_else(|error| violation!("CUDA_SIM_RECORD does not name NVRTC: {error}"))
            ($($value),*)
    };
}

fn open(path: &Path) -> &'static Library {
    static LIBRARY: OnceLock<Library> = OnceLock::new();
    LIBRARY.get_or_init(|| {
        // NVRTC opens its builtins by name. Once loaded, they need not be on the library path.
        let beside = path
            .parent()
            .and_then(|folder| folder.read_dir().ok())
            .into_iter()
            .flatten();
        for file in beside.flatten() {
            if file
                .file_name()
                .to_string_lossy()
                .starts_with("libnvrtc-builtins.so.")
            {
                // SAFETY: a part of NVRTC, which may be loaded at any time.
                std::mem::forget(unsafe { Library::new(file.path()) });
            }
        }
        // SAFETY: the user names NVRTC, which may be loaded at any time.
        let library = unsafe { Library::new(path) }
            .unwrap_or_else(|error| violation!("cannot load {}: {error:?}", path.display()));
        // SAFETY: the address is not used.
        let simulated = unsafe { library.get::<*const ()>("cudaSimHooks") }.is_ok();
        require!(
            !simulated,
            "CUDA_SIM_RECORD names the simulator, not the real NVRTC"
        );
        library
    })
}

fn c_strings<S: AsRef<str>>(texts: impl IntoIterator<Item = S>) -> (Vec<CString>, Vec<Text>) {
    let c_string = |text: S| CString::new(text.as_ref()).expect("it comes from a C string");
    let owned: Vec<CString> = texts.into_iter().map(c_string).collect();
    let pointers = owned.iter().map(|text| text.as_ptr()).collect();
    (owned, pointers)
}

/// Compiles for sm_89 whatever was asked for, so that one recording serves every target, and holds
/// only instructions that the PTX engine has.
pub(super) fn compile(
    path: &Path,
    source: &Source,
    defines: &[String],
    others: &[String],
) -> Recording {
    let library = open(path);
    // With its cache on, NVRTC calls into the driver, which would upset the simulator's counts.
    let mut options = vec!["-arch=sm_89".to_owned()];
    if !others.iter().any(|option| option.ends_with("-no-cache")) {
        options.push("--no-cache".to_owned());
    }
    options.extend(defines.iter().map(|define| format!("-D{define}")));
    options.extend_from_slice(others);

    let (_main, main) = c_strings([&source.text.replace("\r\n", "\n"), &source.name]);
    let (_names, names) = c_strings(source.headers.iter().map(|header| &header.0));
    let (_headers, headers) = c_strings(source.headers.iter().map(|header| &header.1));
    let (_expressions, expressions) = c_strings(&source.expressions);
    let (_options, options) = c_strings(options);
    let mut recording = Recording {
        defines: defines.to_vec(),
        ..Recording::default()
    };
    let mut program: Program = ptr::null_mut();

    // SAFETY: the types are those of `nvrtc.h`. The strings outlive the program, each buffer has
    // the size that NVRTC asks for, and lowered names are copied before the program is destroyed.
    unsafe {
        let created = nvrtc!(library, "nvrtcCreateProgram",
            &raw mut program => *mut Program, main[0] => Text, main[1] => Text,
            headers.len() as i32 => i32, headers.as_ptr() => *const Text,
            names.as_ptr() => *const Text);
        require!(
            created == SUCCESS,
            "the real nvrtcCreateProgram gave {created}"
        );
        for expression in &expressions {
            nvrtc!(library, "nvrtcAddNameExpression", program => Program, *expression => Text);
        }
        recording.status = nvrtc!(library, "nvrtcCompileProgram",
            program => Program, options.len() as i32 => i32, options.as_ptr() => *const Text);

        let output = |getter: &str| {
            let mut size = 0;
            nvrtc!(library, format!("{getter}Size").as_str(),
                program => Program, &raw mut size => *mut usize);
            let mut bytes = vec![0u8; size + 1];
            nvrtc!(library, getter, program => Program, bytes.as_mut_ptr() => *mut u8);
            CStr::from_ptr(bytes.as_ptr().cast())
                .to_string_lossy()
                .into_owned()
        };
        let name = &source.name;
        recording.log = output("nvrtcGetProgramLog")
            .replace(&format!("{name}("), &format!("{PROGRAM_NAME}("))
            .replace(&format!("\"{name}\""), &format!("\"{PROGRAM_NAME}\""));
        if recording.status == SUCCESS {
            recording.ptx = without_notes(&output("nvrtcGetPTX"));
            for (expression, pointer) in source.expressions.iter().zip(&expressions) {
                let mut name: Text = ptr::null();
                let found = nvrtc!(library, "nvrtcGetLoweredName",
                    program => Program, *pointer => Text, &raw mut name => *mut Text);
                if found == SUCCESS {
                    let name = CStr::from_ptr(name).to_string_lossy().into_owned();
                    recording.lowered.insert(expression.clone(), name);
                }
            }
        }
        nvrtc!(library, "nvrtcDestroyProgram", &raw mut program => *mut Program);
    }
    recording
}
