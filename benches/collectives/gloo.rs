//! Two processes on loopback. Each has a communicator and a raw Gloo context, and they take turns.

use std::ffi::{CString, c_char, c_int};
use std::path::PathBuf;
use std::process::Command;
use std::{env, fs};

use libloading::Library;
use stream_executor::{Communicator, Device, ReduceOp, Rendezvous};

use crate::Result;
use crate::support::{ROUNDS, Samples, report};

/// Set in the second process, to the folder and the address of the first.
const FOLDER: &str = "COLLECTIVES_FOLDER";
const ADDRESS: &str = "COLLECTIVES_ADDRESS";

pub(crate) async fn measure() -> Result {
    if let (Some(folder), Ok(address)) = (env::var_os(FOLDER), env::var(ADDRESS)) {
        return take_part(1, folder.into(), address).await;
    }
    let folder = tempfile::tempdir()?;
    fs::write(folder.path().join("raw.cc"), include_str!("raw_gloo.cc"))?;
    let options = "-O3 -shared -fPIC -o raw.so raw.cc -lgloo".split(' ');
    if !Command::new("c++")
        .args(options)
        .current_dir(&folder)
        .status()?
        .success()
    {
        return Err("the baseline does not compile; it needs Debian's `libgloo-dev`".into());
    }
    let address = std::net::TcpListener::bind("127.0.0.1:0")?
        .local_addr()?
        .to_string();
    let mut command = Command::new(env::current_exe()?);
    let mut other = command
        .arg("gloo")
        .env(FOLDER, folder.path())
        .env(ADDRESS, &address)
        .spawn()?;
    let measured = take_part(0, folder.path().into(), address).await;
    other.wait()?;
    measured
}

async fn take_part(rank: usize, folder: PathBuf, address: String) -> Result {
    let device = Device::open("host").await?;
    let (ours, stream) = (
        Communicator::join(&device, Rendezvous::new(rank, 2, address)).await?,
        device.stream(),
    );
    // SAFETY: these are the signatures in `raw_gloo.cc`, and the library is never unloaded.
    let raw_sum = unsafe {
        let library = Box::leak(Box::new(Library::new(folder.join("raw.so"))?));
        let folder = CString::new(folder.into_os_string().into_encoded_bytes())?;
        library.get::<unsafe extern "C" fn(c_int, *const c_char)>("raw_connect")?(
            rank as c_int,
            folder.as_ptr(),
        );
        *library.get::<unsafe extern "C" fn(*mut f32, usize)>("raw_sum")?
    };
    for (bytes, chain, runs) in [
        (1 << 10, 1, 100),
        (1 << 10, 100, 2),
        (4 << 20, 1, 6),
        (4 << 20, 8, 1),
        (64 << 20, 1, 1),
    ] {
        let (mut data, buffer) = (
            vec![1.0f32; bytes / 4],
            stream.alloc::<f32>(bytes / 4).await?,
        );
        data.fill(0.0);
        let mut rows = ["raw Gloo", "all_reduce"].map(Samples::new);
        for _ in 0..ROUNDS {
            let raw = async || {
                // SAFETY: the pointer is to so many floats.
                (0..chain).for_each(|_| unsafe { raw_sum(data.as_mut_ptr(), data.len()) });
                Result::<()>::Ok(())
            };
            rows[0].round(runs, raw).await?;
            let sum = || ours.all_reduce(&stream, &buffer, &buffer, ReduceOp::Sum);
            let awaited = async || {
                (1..chain).try_for_each(|_| sum().map(drop))?;
                sum()?.await
            };
            rows[1].round(runs, awaited).await?;
        }
        if rank == 0 {
            let title = format!("{chain} in a row, of {} KiB, and then a wait", bytes >> 10);
            println!(
                "{:.2} times the time of raw Gloo",
                1.0 / report(&title, &rows)[1]
            );
        }
    }
    Ok(ours.barrier(&stream)?.await?)
}
