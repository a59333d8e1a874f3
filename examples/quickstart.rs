//! The first program: one kernel on a GPU, or on the CPU where there is none.

use stream_executor::{Device, LaunchDims, ModuleSpec};

const SAXPY: &str = r#"
__global__ void saxpy(int n, float a, const float* x, float* y) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) y[i] += a * x[i];
}"#;

#[tokio::main]
async fn main() -> stream_executor::Result<()> {
    let n = 1 << 20;
    let device = Device::open("auto").await?;
    let saxpy = device
        .load(ModuleSpec::cuda(SAXPY))
        .await?
        .kernel("saxpy")
        .await?;
    let stream = device.stream();
    let x = stream.alloc_from(vec![1.0f32; n]).await?;
    let y = stream.alloc_from(vec![2.0f32; n]).await?;

    let timer = stream.start_timer()?;
    // SAFETY: the kernel touches the first `n` elements of each buffer.
    unsafe { stream.launch(&saxpy, LaunchDims::for_len(n), (n as i32, 3.0f32, &x, &y))? };
    let elapsed = timer.stop()?;
    stream.then_do_host_callback(|| println!("kernel done"))?;

    let y: Vec<f32> = stream.download(&y)?.await?;
    println!("y[0] = {} after {:?}", y[0], elapsed.await?);
    Ok(())
}
