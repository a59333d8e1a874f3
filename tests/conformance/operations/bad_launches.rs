//! A bad launch is refused before it is queued, alike on every platform, naming the value and the
//! limit. The stream goes on, and no data changes.

use stream_executor::{
    Arg, Buffer, Device, ErrorKind, Kernel, LaunchDims, LaunchShape, ModuleSpec, Null, Result,
    Stream,
};

use crate::harness::{Context, Outcome, cases};
use crate::kernels::plain;
use crate::support::{assert_error, other_device};

cases![
    dims_out_of_range,
    too_much_shared_memory,
    wrong_argument_count,
    wrong_scalar_type,
    wrong_element_type,
    pointer_and_number_mixed_up,
    misaligned_byte_buffer,
    struct_of_the_wrong_size,
    buffer_of_another_device,
    kernel_of_another_device,
];

/// `saxpy`, and buffers that it would change.
struct Bench {
    cx: Context,
    device: Device,
    stream: Stream,
    saxpy: Kernel,
    x: Buffer<f32>,
    y: Buffer<f32>,
}

impl Bench {
    async fn new(cx: Context) -> Result<Self> {
        let device = cx.device().await?;
        Ok(Self {
            cx,
            stream: device.stream(),
            saxpy: plain(&device, "saxpy").await?,
            x: device.alloc_from([1.0]).await?,
            y: device.alloc_from([2.0]).await?,
            device,
        })
    }

    fn good_args(&self) -> Vec<Arg> {
        vec![
            Arg::new(1),
            Arg::new(3f32),
            (&self.x).into(),
            (&self.y).into(),
        ]
    }

    #[track_caller]
    fn refuses(&self, dims: impl Into<LaunchDims>, args: Vec<Arg>, words: &[&str]) {
        // SAFETY: the launch is refused, or the process ends here.
        let launch = unsafe { self.stream.launch(&self.saxpy, dims, args) };
        let words = [&["launch", "`saxpy`", self.cx.target.device_name()], words].concat();
        assert_error(launch, ErrorKind::InvalidArgument, &words);
    }

    /// Puts `arg` in the place of the good argument `index`.
    #[track_caller]
    fn refuses_argument(&self, index: usize, arg: impl Into<Arg>, words: &[&str]) {
        let mut args = self.good_args();
        args[index] = arg.into();
        self.refuses((1, 1), args, &[&["argument"], words].concat());
    }

    async fn still_works(self) -> Outcome {
        // SAFETY: the kernel touches one element of each buffer.
        unsafe { self.stream.launch(&self.saxpy, (1, 1), self.good_args())? };
        assert_eq!(self.stream.download(&self.y)?.await?, [5.0]);
        Ok(())
    }
}

async fn dims_out_of_range(cx: Context) -> Outcome {
    let bench = Bench::new(cx).await?;
    let launches: [(LaunchDims, &[&str]); 12] = [
        ((1, 2048).into(), &["2048", "1024"]),
        ((1, (32, 33)).into(), &["1056", "1024"]),
        ((1, (1, 1, 65)).into(), &["65", "64"]),
        ((1, 0).into(), &["block", "is 0"]),
        ((1, (-2, -2)).into(), &["block", "-2"]),
        ((1, (1u64 << 32, 1u64 << 32)).into(), &["1024"]),
        ((0, 1).into(), &["grid", "is 0"]),
        ((-1, 1).into(), &["grid", "-1"]),
        (((1, 65_536), 1).into(), &["65536", "65535"]),
        ((1u32 << 31, 1).into(), &["2147483648", "2147483647"]),
        (((1u64 << 32) + 1, 1).into(), &["4294967297", "2147483647"]),
        (LaunchDims::for_len(usize::MAX), &["grid", "2147483647"]),
    ];
    for (dims, words) in launches {
        bench.refuses(dims, bench.good_args(), words);
    }
    bench.still_works().await
}

async fn too_much_shared_memory(cx: Context) -> Outcome {
    let bench = Bench::new(cx).await?;
    for bytes in [1 << 20, (1 << 32) + 4, usize::MAX] {
        let dims = LaunchDims::new(1, 1).shared_bytes(bytes);
        bench.refuses(
            dims,
            bench.good_args(),
            &[&bytes.to_string(), "shared", "limit"],
        );
    }
    bench.still_works().await
}

async fn wrong_argument_count(cx: Context) -> Outcome {
    let bench = Bench::new(cx).await?;
    for count in [0, 3, 5, 5000] {
        let mut args = bench.good_args();
        args.resize_with(count, || Arg::new(0u64));
        bench.refuses((1, 1), args, &["argument", "4", &count.to_string()]);
    }
    // A launch with nothing to run is checked all the same.
    bench.refuses(LaunchDims::for_len(0), Vec::new(), &["argument"]);
    bench.still_works().await
}

async fn wrong_scalar_type(cx: Context) -> Outcome {
    let bench = Bench::new(cx).await?;
    bench.refuses_argument(1, Arg::new(3.0), &["f64", "float"]);
    bench.refuses_argument(1, Arg::new(3), &["i32", "float"]);
    bench.refuses_argument(0, Arg::new(1f32), &["f32", "int"]);
    bench.refuses_argument(0, Arg::new(1usize), &["usize", "int"]);
    bench.refuses_argument(0, Arg::new(1i16), &["i16", "int"]);
    bench.still_works().await
}

async fn wrong_element_type(cx: Context) -> Outcome {
    let bench = Bench::new(cx).await?;
    let doubles = bench.device.alloc_from(vec![1.0; 1]).await?;
    bench.refuses_argument(2, &doubles, &["f64", "const float*"]);
    bench.refuses_argument(2, doubles.as_read(), &["f64", "const float*"]);
    bench.refuses_argument(3, &bench.y.cast::<i32>()?, &["i32", "float*"]);
    bench.still_works().await
}

async fn pointer_and_number_mixed_up(cx: Context) -> Outcome {
    let bench = Bench::new(cx).await?;
    bench.refuses_argument(0, &bench.x, &["int"]);
    bench.refuses_argument(1, Null, &["float"]);
    bench.refuses_argument(2, Arg::new(0u64), &["u64", "const float*"]);
    bench.refuses_argument(3, Arg::new(0f64), &["f64", "float*"]);
    bench.still_works().await
}

async fn misaligned_byte_buffer(cx: Context) -> Outcome {
    let bench = Bench::new(cx).await?;
    let bytes = bench.device.alloc::<u8>(8).await?;
    bench.refuses_argument(2, &bytes.slice(1..5)?, &["align"]);
    bench.still_works().await
}

async fn struct_of_the_wrong_size(cx: Context) -> Outcome {
    let bench = Bench::new(cx).await?;
    let scale = plain(&bench.device, "scale").await?;
    // SAFETY: a struct of zeros has a length of 0, so the kernel would touch nothing.
    let (short, huge) = unsafe {
        (
            bench.stream.launch(&scale, (1, 1), ([0u64; 2],)),
            bench.stream.launch(&scale, (1, 1), ([[0u64; 4096]; 2],)),
        )
    };
    assert_error(short, ErrorKind::InvalidArgument, &["`scale`", "16", "24"]);
    assert_error(huge, ErrorKind::InvalidArgument, &["`scale`", "65536"]);
    bench.still_works().await
}

async fn buffer_of_another_device(cx: Context) -> Outcome {
    let bench = Bench::new(cx).await?;
    let foreign = other_device().await?.alloc::<f32>(1).await?;
    bench.refuses_argument(2, &foreign, &["host:0"]);
    bench.refuses_argument(0, Arg::new(1).writes(&foreign), &["host:0"]);
    bench.still_works().await
}

async fn kernel_of_another_device(cx: Context) -> Outcome {
    let bench = Bench::new(cx).await?;
    let spec = ModuleSpec::rust("foreign", |_: LaunchShape| ());
    let foreign = other_device()
        .await?
        .load(spec)
        .await?
        .kernel("foreign")
        .await?;
    // SAFETY: the kernel touches nothing.
    let launch = unsafe { bench.stream.launch(&foreign, (1, 1), ()) };
    let words = ["`foreign`", "host:0", cx.target.device_name()];
    assert_error(launch, ErrorKind::InvalidArgument, &words);
    bench.still_works().await
}
