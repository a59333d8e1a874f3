//! The exclusive-process compute mode, in which one process at a time has a context on a device.
//!
//! It is on while [`FOLDER`] names a folder. The processes that name the same one share their
//! devices, and a context is a lock on its device's file there.

use std::fs::{File, TryLockError};
use std::path::PathBuf;
use std::sync::{LazyLock, Mutex};

use cuda_sim::MAX_DEVICES;
use cuda_sim::code::DEVICE_UNAVAILABLE;

use crate::call::Outcome;
use crate::violation::violation;

const FOLDER: &str = "CUDA_SIM_EXCLUSIVE";

const DEFAULT_MODE: usize = 0;
const EXCLUSIVE_PROCESS_MODE: usize = 3;

static LOCK_FOLDER: LazyLock<Option<PathBuf>> = LazyLock::new(|| {
    let folder = std::env::var_os(FOLDER).filter(|folder| !folder.is_empty());
    folder.map(PathBuf::from)
});

static LOCKS: Mutex<[Option<File>; MAX_DEVICES]> = Mutex::new([const { None }; MAX_DEVICES]);

/// The value of the attribute `COMPUTE_MODE`.
pub(super) fn compute_mode() -> usize {
    match *LOCK_FOLDER {
        Some(_) => EXCLUSIVE_PROCESS_MODE,
        None => DEFAULT_MODE,
    }
}

/// Takes `device` for this process, until [`give_up`] or the end of the process.
pub(super) fn claim(device: usize) -> Outcome {
    let Some(folder) = &*LOCK_FOLDER else {
        return Ok(());
    };
    let path = folder.join(format!("device-{device}.lock"));
    let locked = File::create(&path)
        .map_err(TryLockError::Error)
        .and_then(|file| file.try_lock().map(|()| file));
    match locked {
        Ok(file) => set_lock(device, Some(file)),
        Err(TryLockError::WouldBlock) => return Err(DEVICE_UNAVAILABLE),
        Err(TryLockError::Error(error)) => {
            violation!("{FOLDER}: cannot lock {}: {error}", path.display())
        }
    }
    Ok(())
}

pub(super) fn give_up(device: usize) {
    set_lock(device, None);
}

fn set_lock(device: usize, lock: Option<File>) {
    LOCKS.lock().expect("a panic in the simulator aborts")[device] = lock;
}
