//! Compiled modules are kept on disk, and never served for anything else.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use stream_executor::ModuleSpec;

use super::answer_of;
use crate::harness::{Context, Environment, Outcome, Target, cases};

cases![
    entry_is_reused_and_rebuilt_when_damaged.prepare(own_cache),
    any_change_to_the_inputs_is_noticed.prepare(own_cache),
    header_that_a_macro_names_is_read_each_time.prepare(own_cache),
    unusable_cache_only_costs_time.prepare(blocked_cache),
];

fn own_cache(environment: &mut Environment) -> Outcome {
    environment.set(
        "STREAM_EXECUTOR_CACHE_DIR",
        environment.scratch.join("cache"),
    );
    Ok(())
}

/// Not even root can make a folder inside a file.
fn blocked_cache(environment: &mut Environment) -> Outcome {
    let file = environment.scratch.join("file");
    fs::write(&file, "")?;
    environment.set("STREAM_EXECUTOR_CACHE_DIR", file.join("cache"));
    Ok(())
}

/// What a kernel makes of `expression`, with `options`.
async fn evaluate(
    cx: Context,
    expression: &str,
    options: impl Fn(ModuleSpec) -> ModuleSpec,
) -> Outcome<i32> {
    let source = format!(
        "#if __has_include(<extra.h>)\n#include <extra.h>\n#endif\n\
         __global__ void answer(int* out) {{ *out = {expression}; }}"
    );
    // SAFETY: it writes one int.
    Ok(unsafe { answer_of(cx, options(ModuleSpec::cuda(source))) }.await?)
}

/// The file of the cache's only module, and its inode, which a rewrite changes.
fn only_entry(cx: Context) -> Outcome<(PathBuf, u64)> {
    let mut files = Vec::new();
    for file in fs::read_dir(cx.scratch().join("cache"))? {
        let path = file?.path();
        let facts = fs::metadata(&path)?;
        files.push((facts.modified()?, path, facts.ino()));
    }
    // Mock also keeps the checker, which a build needs before it has the module.
    files.sort();
    match &files[usize::from(cx.target == Target::Mock)..] {
        [(_, path, inode)] => Ok((path.clone(), *inode)),
        _ => Err(format!("the cache holds {files:?}").into()),
    }
}

async fn entry_is_reused_and_rebuilt_when_damaged(cx: Context) -> Outcome {
    let load = || evaluate(cx, "42", |spec| spec);
    let racing = futures::future::try_join(load(), load());
    assert_eq!(racing.await?, (42, 42));
    let (path, inode) = only_entry(cx)?;
    assert_eq!(load().await?, 42);
    assert_eq!(only_entry(cx)?.1, inode, "it was compiled again");

    let mut bytes = fs::read(&path)?;
    let middle = bytes.len() / 2;
    bytes[middle] ^= 0xff;
    fs::write(&path, &bytes)?;
    assert_eq!(load().await?, 42);
    assert_ne!(only_entry(cx)?.1, inode, "it was not rebuilt");
    Ok(())
}

async fn any_change_to_the_inputs_is_noticed(cx: Context) -> Outcome {
    let [first, second] = ["first", "second"].map(|name| cx.scratch().join(name));
    fs::create_dir(&first)?;
    fs::create_dir(&second)?;
    let with = |a: i32| {
        let (first, second) = (&first, &second);
        move |spec: ModuleSpec| spec.include_dir(first).include_dir(second).define("A", a)
    };
    fs::write(second.join("extra.h"), "#include \"inner.h\"")?;
    fs::write(second.join("inner.h"), "#define B 10")?;
    assert_eq!(evaluate(cx, "A + B", with(1)).await?, 11);
    assert_eq!(evaluate(cx, "A + B", with(2)).await?, 12);
    fs::write(second.join("inner.h"), "#define B 20")?;
    assert_eq!(evaluate(cx, "A + B", with(2)).await?, 22);
    // No file that was read has changed, but a new one now hides them.
    fs::write(first.join("extra.h"), "#define B 30")?;
    assert_eq!(evaluate(cx, "A + B", with(2)).await?, 32);
    Ok(())
}

async fn header_that_a_macro_names_is_read_each_time(cx: Context) -> Outcome {
    let path = cx.scratch().join("config.h");
    let source = "#include CONFIG\n__global__ void answer(int* out) { *out = VALUE; }";
    for value in [1, 2] {
        fs::write(&path, format!("#define VALUE {value}\n"))?;
        let spec = ModuleSpec::cuda(source).define("CONFIG", format!("{path:?}"));
        // SAFETY: it writes one int.
        assert_eq!(unsafe { answer_of(cx, spec) }.await?, value);
    }
    Ok(())
}

async fn unusable_cache_only_costs_time(cx: Context) -> Outcome {
    assert_eq!(evaluate(cx, "42", |spec| spec).await?, 42);
    Ok(())
}
