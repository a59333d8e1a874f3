//! Where source comes from: files as people save them, headers, and options.

use std::fs;

use stream_executor::{ErrorKind, ModuleSpec};

use super::answer_of;
use crate::harness::{Context, Outcome, cases};
use crate::support::assert_error;

cases![
    files_give_the_same_module_however_they_are_saved,
    headers_are_found_beside_in_memory_and_in_folders,
    header_may_have_the_name_of_a_standard_one,
    header_is_one_file_by_name_and_by_macro,
    errors_name_the_users_header_and_line,
    defines_reach_the_source_and_nothing_else,
    source_may_declare_what_nvrtc_lacks,
    cpp20_and_int128_work_when_asked_for,
    source_for_another_architecture_gives_way_to_the_next,
    bad_options_are_refused_before_any_compiler_sees_them,
];

async fn files_give_the_same_module_however_they_are_saved(cx: Context) -> Outcome {
    const MAIN: &str = "#include \"größe.h\" // Größe\n\
        #define SUM(a, b) \\\n (a + b)\n\
        __global__ void answer(int* out) { *out = SUM(SIZE, __LINE__); } // ½\n";
    const HEADER: &str = "#define SIZE 38 /* ±1 */\n";
    let savings: [fn(&str) -> Vec<u8>; 7] = [
        |text| text.into(),
        |text| format!("\u{feff}{text}").into(),
        |text| text.replace('\n', "\r\n").into(),
        |text| text.trim_end().into(),
        |text| text.chars().map(|c| c as u8).collect(),
        |text| {
            format!("\u{feff}{text}")
                .encode_utf16()
                .flat_map(u16::to_le_bytes)
                .collect()
        },
        |text| text.encode_utf16().flat_map(u16::to_be_bytes).collect(),
    ];
    let folder = cx.scratch().join("-my \"kernels\" $(v2); é");
    fs::create_dir(&folder)?;
    for (nth, save) in savings.into_iter().enumerate() {
        fs::write(folder.join("-o the answer.cu"), save(MAIN))?;
        fs::write(folder.join("größe.h"), save(HEADER))?;
        let spec = ModuleSpec::cuda_file(folder.join("-o the answer.cu"));
        // SAFETY: it writes one int.
        assert_eq!(unsafe { answer_of(cx, spec) }.await?, 42, "saving {nth}");
    }
    Ok(())
}

async fn headers_are_found_beside_in_memory_and_in_folders(cx: Context) -> Outcome {
    let root = cx.scratch();
    for (path, text) in [
        (
            "src/main.cu",
            "#include \"near.h\"\n#include <lib/far.h>\n#include \"../src/near.h\"\n\
             #include \"made/outer.h\"\n#include <cuda_runtime.h>\n\
             #define NAME <by_macro.h>\n#include NAME\n\
             __global__ void answer(int* out) { *out = near + far + made + by_macro; }",
        ),
        ("src/near.h", "#pragma once\nconstexpr int near = 1;"),
        ("first/lib/far.h", "#include \"detail.h\""),
        ("first/lib/detail.h", "constexpr int far = 20;"),
        (
            "first/near.h",
            "#error the one beside the source comes first",
        ),
        ("first/made/outer.h", "#error the one in memory comes first"),
        (
            "first/cuda_runtime.h",
            "#error the toolkit's headers are replaced",
        ),
        ("second/lib/far.h", "#error the first folder comes first"),
        ("second/by_macro.h", "constexpr int by_macro = 4000;"),
    ] {
        let path = root.join(path);
        fs::create_dir_all(path.parent().ok_or("no parent")?)?;
        fs::write(path, text)?;
    }
    let spec = ModuleSpec::cuda_file(root.join("src/main.cu"))
        .include_dir(root.join("first"))
        .include_dir(root.join("second"))
        .header("made/outer.h", "#include \"inner.h\"")
        .header("made/inner.h", "constexpr int made = 300;");
    // SAFETY: it writes one int.
    assert_eq!(unsafe { answer_of(cx, spec) }.await?, 4321);
    Ok(())
}

async fn header_may_have_the_name_of_a_standard_one(cx: Context) -> Outcome {
    let source = "#include \"math.h\"
        __global__ void answer(int* out) { *out = sqrtf(*out + SQUARE); }";
    let spec = ModuleSpec::cuda(source).header("math.h", "#define SQUARE 49");
    // SAFETY: it writes one int.
    assert_eq!(unsafe { answer_of(cx, spec) }.await?, 7);
    Ok(())
}

async fn header_is_one_file_by_name_and_by_macro(cx: Context) -> Outcome {
    fs::write(
        cx.scratch().join("disk.h"),
        "#pragma once\nconstexpr int disk = 40;",
    )?;
    let source = "#include DISK\n#include \"disk.h\"\n#include <memory_only.h>\n#include MEMORY
        __global__ void answer(int* out) { *out = disk + memory; }";
    let spec = ModuleSpec::cuda(source)
        .include_dir(cx.scratch())
        .header("memory_only.h", "#pragma once\nconstexpr int memory = 2;")
        .define("DISK", "\"disk.h\"")
        .define("MEMORY", "<memory_only.h>");
    // SAFETY: it writes one int.
    assert_eq!(unsafe { answer_of(cx, spec) }.await?, 42);
    Ok(())
}

async fn errors_name_the_users_header_and_line(cx: Context) -> Outcome {
    fs::write(cx.scratch().join("broken.h"), "\n\n\nint x = mistake;")?;
    let spec = ModuleSpec::cuda("#include <broken.h>").include_dir(cx.scratch());
    let result = cx.device().await?.load(spec).await;
    let message = assert_error(result, ErrorKind::Compile, &["mistake"]).to_string();
    assert!(
        message.contains("broken.h:4") || message.contains("broken.h(4)"),
        "{message}"
    );

    let spec = ModuleSpec::cuda("__device__ void helper() {}");
    for instance in ["absent<3>", "helper"] {
        let result = cx
            .device()
            .await?
            .load(spec.clone().instantiate(instance))
            .await;
        assert_error(result, ErrorKind::Compile, &[instance]);
    }
    Ok(())
}

async fn defines_reach_the_source_and_nothing_else(cx: Context) -> Outcome {
    let source = "
        #include <cooperative_groups.h>
        #include <cuda_fp16.h>
        #ifdef __USE_FAST_MATH__
        __global__ void answer(T* out) { *out = TWICE(width) + N + sizeof(TEXT); }
        #endif";
    let spec = ModuleSpec::cuda(source)
        .define("T", "int")
        .define("N", 1)
        .define("N", 100)
        .define("width", 1000)
        .define("TWICE(x)", "(2 * (x))")
        .define("TEXT", r#""a b; `c` -o d""#)
        .fast_math();
    // SAFETY: it writes one int.
    assert_eq!(unsafe { answer_of(cx, spec) }.await?, 2114);
    Ok(())
}

async fn source_may_declare_what_nvrtc_lacks(cx: Context) -> Outcome {
    let source = "
        typedef long long int64_t;
        typedef unsigned long long uint64_t;
        #define INFINITY __int_as_float(0x7f800000)
        __device__ float atomicMax(float* at, float x) { return atomicExch(at, x); }
        __global__ void answer(int* out) {
            __shared__ uint64_t total;
            total = 40;
            atomicAdd(&total, int64_t(1));
            *out = total + (INFINITY > 0);
        }";
    // SAFETY: it writes one int.
    let answer = unsafe { answer_of(cx, ModuleSpec::cuda(source)) }.await?;
    assert_eq!(answer, 42);
    Ok(())
}

async fn cpp20_and_int128_work_when_asked_for(cx: Context) -> Outcome {
    let source = "
        template <class T> concept Wide = sizeof(T) > 8;
        template <class T> requires Wide<T> __device__ int high(T x) { return x >> 64; }
        consteval int six() { return 6; }
        __global__ void answer(int* out) { *out = high((__int128(*out + 7) << 64) * six()); }";
    let spec = ModuleSpec::cuda(source).int128();
    // SAFETY: it writes one int.
    assert_eq!(unsafe { answer_of(cx, spec.clone().cpp20()) }.await?, 42);
    assert_error(
        cx.device().await?.load(spec).await,
        ErrorKind::Compile,
        &["concept"],
    );
    Ok(())
}

async fn source_for_another_architecture_gives_way_to_the_next(cx: Context) -> Outcome {
    let future = ModuleSpec::cuda("#error not for this device").architecture("sm_990a");
    let portable = ModuleSpec::cuda("__global__ void answer(int* out) { *out = 42; }");
    let spec = future.with(
        portable
            .line_info()
            .max_registers(32)
            .nvrtc_option("--fmad=false"),
    );
    // SAFETY: it writes one int.
    assert_eq!(unsafe { answer_of(cx, spec) }.await?, 42);
    Ok(())
}

async fn bad_options_are_refused_before_any_compiler_sees_them(cx: Context) -> Outcome {
    let (empty, absent) = (|| ModuleSpec::cuda(""), cx.scratch().join("absent"));
    for (spec, culprit) in [
        (empty().define("-o x", 1), "-o x"),
        (empty().define("A=B", 1), "A=B"),
        (empty().define("", 1), "macro name"),
        (empty().define("A", "1\n#include <x>"), "one line"),
        (empty().instantiate("-fplugin=x"), "-fplugin=x"),
        (empty().instantiate("k<1>; int x"), "k<1>; int x"),
        (empty().architecture("90a"), "90a"),
        (empty().architecture("sm_+90"), "sm_+90"),
        (empty().architecture("sm_90a -G"), "sm_90a -G"),
        (empty().max_registers(0), "1 to 255"),
        (empty().max_registers(256), "256"),
        // The CPU compiles only the second source.
        (empty().architecture("80").with(empty()), "80"),
        (empty().nvrtc_option("fmad"), "fmad"),
        (empty().nvrtc_option("-G\0"), "-G"),
        (
            empty().nvrtc_option("-arch=sm_80"),
            "ModuleSpec::architecture",
        ),
        (empty().header("../up.h", ""), "../up.h"),
        (empty().header("/root.h", ""), "/root.h"),
        (empty().include_dir(&absent), "absent"),
        (ModuleSpec::cuda_file(&absent), "absent"),
        (ModuleSpec::cuda_file(cx.scratch()), "not a regular file"),
        (ModuleSpec::cuda("int a;\nint\0b;"), "line 2"),
    ] {
        let result = cx.device().await?.load(spec).await;
        assert_error(result, ErrorKind::InvalidArgument, &[culprit]);
    }
    Ok(())
}
