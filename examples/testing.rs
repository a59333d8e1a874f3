//! A user's tests of their GPU code, on a laptop: `cargo test --example testing`.
//!
//! `docs/mock.md` shows the same tests. Run as a program, this prints the log of one request.

use std::time::Duration;

use stream_executor::{Device, LaunchDims, Mock, ModuleSpec, Result};

const SCALE: &str = r#"
__global__ void scale(int n, float factor, float* x) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) x[i] *= factor;
}"#;

/// The code under test. It knows nothing of Mock.
async fn double(device: &Device, source: &str, values: Vec<f32>) -> Result<Vec<f32>> {
    let module = device.load(ModuleSpec::cuda(source)).await?;
    let (scale, n) = (module.kernel("scale").await?, values.len());
    let stream = device.stream();
    let x = stream.alloc_from(values).await?;
    // SAFETY: the kernel touches the first `n` elements, or else Mock stops it.
    unsafe { stream.launch(&scale, LaunchDims::for_len(n), (n as i32, 2.0f32, &x))? };
    stream.download(&x)?.await
}

#[tokio::main(flavor = "current_thread", start_paused = true)]
async fn main() -> Result<()> {
    let mock = Mock::builder().host_bandwidth(25_000_000_000).build()?;
    mock.kernel_time("scale", Duration::from_micros(40));
    double(&mock.device(0).await?, SCALE, vec![1.0; 100_000]).await?;
    for op in mock.log() {
        let (start, end) = (op.start(), op.end());
        println!("{start:>6?} to {end:>6?}  {} {}", op.kind(), op.label());
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use stream_executor::{ErrorKind, MockStep};
    use tokio::time::timeout;

    use super::*;

    #[test]
    fn the_manual_shows_the_tests_below() {
        let page = include_str!("../docs/mock.md");
        let shown = page.split("```").nth(1).expect("the page has code");
        let words = |code: &str| code.split_whitespace().collect::<String>();
        let shown = words(shown.strip_prefix("rust,ignore").expect("it is Rust"));
        assert!(shown.len() > 1000 && words(include_str!("testing.rs")).contains(&shown));
    }

    #[tokio::test(start_paused = true)]
    async fn a_slow_kernel_times_out_and_leaks_nothing() -> Result<()> {
        let mock = Mock::builder().build()?;
        let device = mock.device(0).await?;
        let limit = Duration::from_secs(60);

        mock.kernel_time("scale", Duration::from_secs(59));
        let answer = timeout(limit, double(&device, SCALE, vec![1.0])).await;
        assert_eq!(answer.expect("it is in time")?, [2.0]);

        mock.kernel_time("scale", Duration::from_secs(3600));
        let answer = timeout(limit, double(&device, SCALE, vec![1.0])).await;
        assert!(answer.is_err());
        mock.assert_no_leaks().await;
        Ok(())
    }

    #[tokio::test]
    async fn a_lost_gpu_fails_its_request_and_the_other_serves() -> Result<()> {
        let mock = Mock::builder().devices(2).build()?;
        let (first, second) = (mock.device(0).await?, mock.device(1).await?);
        let hold = mock.hold_kernel("scale");
        let (answer, lost) = tokio::join!(double(&first, SCALE, vec![1.0]), async {
            hold.reached().await;
            mock.lose(0)
        });
        assert_eq!(answer.unwrap_err().kind(), ErrorKind::DeviceLost);

        hold.release();
        assert_eq!(double(&second, SCALE, vec![1.0]).await?, [2.0]);
        lost
    }

    #[tokio::test]
    async fn running_out_of_memory_fails_one_request_only() -> Result<()> {
        let mock = Mock::builder().memory_bytes(1 << 20).build()?;
        let device = mock.device(0).await?;
        let too_large = double(&device, SCALE, vec![1.0; 1 << 20]).await;
        assert_eq!(too_large.unwrap_err().kind(), ErrorKind::OutOfMemory);

        mock.fail_nth(MockStep::Allocation, 1)?;
        let unlucky = double(&device, SCALE, vec![1.0]).await;
        assert_eq!(unlucky.unwrap_err().kind(), ErrorKind::OutOfMemory);

        assert_eq!(double(&device, SCALE, vec![1.0]).await?, [2.0]);
        Ok(())
    }

    #[tokio::test]
    async fn an_out_of_bounds_kernel_is_caught_on_its_line() -> Result<()> {
        let device = Mock::builder().build()?.device(0).await?;
        let off_by_one = SCALE.replace("i < n", "i <= n");
        let answer = double(&device, &off_by_one, vec![1.0; 100]).await;

        let error = answer.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::DeviceLost);
        for words in ["`scale`", "argument 3", "400", "kernel.cu:4"] {
            assert!(error.to_string().contains(words), "{error}");
        }
        Ok(())
    }
}
