//! Loading modules, and looking inside them.

use std::collections::BTreeMap;
use std::ffi::CString;

use cuda_sim::Config;
use cuda_sim::code::{self, Code};
use cuda_sim::image::{
    CUBIN_PTX_OFFSET, CUBIN_START, ELF_MAGIC, FATBIN_HEADER_SIZE, FATBIN_MAGIC, FATBIN_MARK,
};

use super::device::SHARED_BYTES;
use crate::call::{call, call_since};
use crate::clock::Clock;
use crate::ffi::{In, Out};
use crate::image::{self, Entry, Ptx};
use crate::state::{Function, Handle, Module, State};
use crate::timing;
use crate::violation::require;

/// What each thread of a kernel uses, unless the load sets a lower limit.
const REGISTERS: u32 = 32;
/// The option that sets that limit. A cubin has been compiled already, and ignores it.
const MAX_REGISTERS: u32 = 0;

/// Options that name a buffer. The option after each gives its size, and gets the length used.
const INFO_LOG: u32 = 3;
const ERROR_LOG: u32 = 5;

/// How the cubins of CUDA 12 and of CUDA 13 begin.
const REAL_CUBIN_STARTS: [&[u8]; 2] = [
    b"\x7fELF\x02\x01\x01\x33\x07",
    b"\x7fELF\x02\x01\x01\x41\x08",
];

/// Why an image does not load: the code, and the text of the error log.
type Refusal = (Code, String);

/// A cubin runs on later devices of its major version.
fn check_cubin(target: u32, config: &Config) -> Result<(), Refusal> {
    let device = config.architecture;
    if target / 10 == device / 10 && target <= device {
        return Ok(());
    }
    let log = format!("the cubin is for sm_{target}, not sm_{device}");
    Err((code::NO_BINARY_FOR_GPU, log))
}

/// Judges a cubin from NVIDIA's compiler by its header. It then loads as a module with no kernels.
fn read_real_cubin(image: In<u8>, config: &Config) -> Result<Ptx, Refusal> {
    // CUDA 13 has a new version of the format, which moves the architecture up by a byte.
    let is_of_13 = image.get(8) >= 8;
    if is_of_13 && config.driver.number() < 13000 {
        let log = "the cubin is of CUDA 13, which is newer than the driver";
        return Err((code::INVALID_IMAGE, log.to_owned()));
    }
    check_cubin(image.get(48 + usize::from(is_of_13)).into(), config).map(|()| Ptx::default())
}

fn read_image(image: In<u8>, config: &Config) -> Result<Ptx, Refusal> {
    if image.starts_with(&CUBIN_START) {
        let ptx = image::parse(&image.skip(CUBIN_PTX_OFFSET).text())
            .map_err(|problem| (code::INVALID_IMAGE, problem))?;
        return check_cubin(ptx.target, config).map(|()| ptx);
    }
    if REAL_CUBIN_STARTS
        .iter()
        .any(|start| image.starts_with(start))
    {
        return read_real_cubin(image, config);
    }
    let is_fatbin = image.starts_with(&FATBIN_MAGIC);
    if is_fatbin && image.skip(FATBIN_HEADER_SIZE).starts_with(&FATBIN_MARK) {
        return compile(
            &image.skip(FATBIN_HEADER_SIZE + FATBIN_MARK.len()).text(),
            config,
        );
    }
    if is_fatbin || image.starts_with(&ELF_MAGIC) {
        let log =
            "the simulated driver loads only the binaries of its own NVRTC and of cuda_sim::image";
        return Err((code::INVALID_IMAGE, log.to_owned()));
    }
    let text = image.text();
    let is_binary =
        |c: char| c == char::REPLACEMENT_CHARACTER || c.is_control() && !c.is_whitespace();
    if text.is_empty() || text.contains(is_binary) {
        return Err((
            code::INVALID_IMAGE,
            "the image is not a cubin, a fatbin or PTX".to_owned(),
        ));
    }
    compile(&text, config)
}

/// Accepts or refuses PTX as the driver's compiler would.
fn compile(text: &str, config: &Config) -> Result<Ptx, Refusal> {
    if std::env::var_os("CUDA_DISABLE_PTX_JIT").is_some_and(|value| value == "1") {
        return Err((code::JIT_COMPILATION_DISABLED, String::new()));
    }
    let (driver, architecture) = (config.driver, config.architecture);
    let fatal = |code, problem| {
        (
            code,
            format!("ptxas application ptx input; fatal   : {problem}"),
        )
    };
    let (major, minor) = driver.newest_ptx();
    if let Some(found) = image::version(text).filter(|found| *found > (major, minor)) {
        let problem = format!(
            "Unsupported .version {}.{}; current version is '{major}.{minor}'",
            found.0, found.1
        );
        return Err(fatal(code::UNSUPPORTED_PTX_VERSION, problem));
    }
    let ptx = image::parse(text).map_err(|problem| fatal(code::INVALID_PTX, problem))?;
    let max_params = if driver.number() >= 12010 {
        32_764
    } else {
        4096
    };
    let too_large = |entry: &&Entry| {
        entry.shared_bytes > SHARED_BYTES || entry.signature.parameter_bytes > max_params
    };
    let problem = match ptx.entries.iter().find(too_large) {
        _ if ptx.target > architecture => format!(
            "the target sm_{} is newer than sm_{architecture}",
            ptx.target
        ),
        Some(entry) => format!(
            "'{}' has too much shared data or too many parameters",
            entry.signature.name
        ),
        None => return Ok(ptx),
    };
    Err(fatal(code::INVALID_PTX, problem))
}

fn write_log(kind: u32, text: &str, options: &[u32], values: &Out<usize>) {
    let place = |wanted| options.iter().position(|option| *option == wanted);
    match (place(kind), place(kind + 1)) {
        (Some(buffer), Some(size)) => {
            // The size is an `unsigned int` in the place of a pointer.
            let capacity = values.get(size) as u32 as usize;
            values.set_at(size, values.buffer_at(buffer).set_text(text, capacity));
        }
        (buffer, size) => require!(buffer == size, "a log needs both its buffer and its size"),
    }
}

impl State {
    fn load(&mut self, device: usize, ptx: Ptx, registers: u32) -> Result<Handle, Code> {
        let variables = Vec::from_iter(ptx.module.iter().flat_map(ptx::Module::variables));
        if (variables.iter()).any(|(_, variable)| variable.size as u64 > self.config.memory) {
            return Err(code::OUT_OF_MEMORY);
        }
        self.flush_printed();
        let module = self.new_handle();
        let mut globals = BTreeMap::new();
        for (name, ptx::Variable { address, size, .. }) in variables {
            // SAFETY: `ptx` keeps the variable alive, and none of its kernels has run.
            let initial = unsafe { std::slice::from_raw_parts(address as *const u8, size) };
            let (address, born) = (address as u64, self.tally.items);
            self.memory.add_variable(device, address, initial, born);
            globals.insert(name.to_owned(), (address, size));
        }
        let mut functions = Vec::new();
        for entry in ptx.entries {
            let function = Function {
                device,
                module,
                c_name: CString::new(entry.signature.name.as_str())
                    .expect("it comes from a C string"),
                loaded: false,
                max_dynamic_shared: SHARED_BYTES.saturating_sub(entry.shared_bytes),
                carveout: -1,
                registers,
                entry,
            };
            let handle = self.new_handle();
            timing::note_function(handle, &function.entry.signature.name);
            self.functions.insert(handle, function);
            functions.push(handle);
        }
        self.modules.insert(
            module,
            Module {
                device,
                functions,
                globals,
                _code: ptx.module,
                uses: Clock::default(),
            },
        );
        Ok(module)
    }

    /// A module of this thread's context, or the device's sticky error.
    fn current_module(&mut self, handle: Handle) -> Result<&Module, Code> {
        let device = self.module(handle).device;
        self.owned_by_current("module", device)?;
        Ok(self.module(handle))
    }
}

#[unsafe(no_mangle)]
extern "C" fn cuModuleLoadData(out: Out<Handle>, image: In<u8>) -> Code {
    call(c"cuModuleLoadData", |sim| {
        let device = sim.healthy_current()?;
        sim.unsafe_during_capture()?;
        let read = read_image(image, &sim.config).map_err(|refusal| refusal.0)?;
        out.set(sim.load(device, read, REGISTERS)?);
        sim.maybe_drain(device);
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuModuleLoadDataEx(
    out: Out<Handle>,
    image: In<u8>,
    count: u32,
    options: In<u32>,
    values: Out<usize>,
) -> Code {
    call(c"cuModuleLoadDataEx", |sim| {
        let device = sim.healthy_current()?;
        sim.unsafe_during_capture()?;
        let options = options.to_vec(count as usize);
        let read = read_image(image, &sim.config);
        write_log(INFO_LOG, "", &options, &values);
        write_log(
            ERROR_LOG,
            read.as_ref().err().map_or("", |refusal| &refusal.1),
            &options,
            &values,
        );
        let limit = options.iter().position(|&option| option == MAX_REGISTERS);
        let limit = limit.filter(|_| !image.starts_with(&ELF_MAGIC));
        let registers = limit.map_or(REGISTERS, |at| REGISTERS.min(values.get(at) as u32));
        out.set(sim.load(device, read.map_err(|refusal| refusal.0)?, registers)?);
        sim.maybe_drain(device);
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuModuleUnload(handle: Handle) -> Code {
    call(c"cuModuleUnload", |sim| {
        sim.current_module(handle)?;
        sim.unsafe_during_capture()?;
        let module = sim.modules.remove(&handle).expect("it was just found");
        sim.require_unused("the module", &module.uses);
        sim.functions
            .retain(|_, function| function.module != handle);
        module
            .globals
            .values()
            .for_each(|(address, _)| sim.free(*address));
        sim.maybe_drain(module.device);
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuModuleGetFunction(out: Out<Handle>, module: Handle, name: In<u8>) -> Code {
    call(c"cuModuleGetFunction", |sim| {
        let (functions, name) = (sim.current_module(module)?.functions.clone(), name.text());
        let found = functions
            .into_iter()
            .find(|handle| sim.functions[handle].entry.signature.name == name);
        let handle = found.ok_or(code::NOT_FOUND)?;
        out.set(handle);
        sim.load_function(handle)
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuModuleGetGlobal_v2(
    address: Out<u64>,
    size: Out<usize>,
    module: Handle,
    name: In<u8>,
) -> Code {
    call(c"cuModuleGetGlobal", |sim| {
        require!(
            !address.is_null() || !size.is_null(),
            "both result pointers are null"
        );
        let global = sim
            .current_module(module)?
            .globals
            .get(&name.text())
            .ok_or(code::NOT_FOUND)?;
        address.set_if_wanted(global.0);
        size.set_if_wanted(global.1);
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuModuleGetFunctionCount(count: Out<u32>, module: Handle) -> Code {
    call_since(12040, c"cuModuleGetFunctionCount", |sim| {
        count.set(sim.current_module(module)?.functions.len() as u32);
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuModuleEnumerateFunctions(out: Out<Handle>, most: u32, module: Handle) -> Code {
    call_since(12040, c"cuModuleEnumerateFunctions", |sim| {
        let functions = &sim.current_module(module)?.functions;
        out.set_all(&functions[..functions.len().min(most as usize)]);
        Ok(())
    })
}
