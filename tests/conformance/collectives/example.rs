//! The k-means example, run as a user runs it.

use image::{Rgb, RgbImage};

use super::processes::Process;
use super::team::{find_nccl, without_nccl};
use crate::harness::programs::{build_kmeans, command, run, succeed};
use crate::harness::{Case, Context, Environment, Need, Outcome, Target};

pub(crate) fn cases() -> Vec<Case> {
    macro_rules! case {
        ($body:ident) => {
            Case::new(module_path!(), stringify!($body), $body).prepare(build_kmeans)
        };
    }
    let with_nccl =
        |environment: &mut Environment| build_kmeans(environment).and(find_nccl(environment));
    vec![
        case!(kmeans_finds_the_same_colours_after_losing_a_rank)
            .only(
                &[Target::Host, Target::Sim, Target::Cuda],
                "it is CUDA C, on the default platform",
            )
            .needs_on(Target::Cuda, Need::TwoGpus)
            .prepare(with_nccl),
        case!(kmeans_explains_what_is_wrong).only(&[Target::Host], "no device matters"),
        without_nccl(case!(kmeans_finishes_across_processes_after_one_is_killed))
            .only(&[Target::Host], "the process matters here, not the device")
            .needs(Need::Gloo),
    ]
}

/// The lines of a result, which give the colours.
fn palette(printed: &str) -> Vec<&str> {
    Vec::from_iter(printed.lines().filter(|line| line.starts_with('#')))
}

fn kmeans_finds_the_same_colours_after_losing_a_rank(cx: Context) -> Outcome {
    // Three bands of 50, 30 and 20 rows, each of two shades around one colour.
    let pixel = |x: u32, y| {
        let centre = [[200, 20, 20], [20, 200, 20], [20, 20, 200]]
            [usize::from(y >= 50) + usize::from(y >= 80)];
        Rgb(centre.map(|channel: u8| {
            if x.is_multiple_of(2) {
                channel - 9
            } else {
                channel + 9
            }
        }))
    };
    RgbImage::from_fn(30, 100, pixel).save(cx.scratch().join("bands.png"))?;
    let host: &[_] = if cx.target == Target::Host {
        &["--host", "3"]
    } else {
        &[]
    };
    for loss in [&[][..], &["--lose", "0"], &["--lose", "1"]] {
        let printed = succeed(
            cx,
            "kmeans",
            &[host, loss, &["--colours", "3", "bands.png"]].concat(),
        )?;
        assert_eq!(
            palette(&printed),
            ["#c81414  50.0%", "#14c814  30.0%", "#1414c8  20.0%"],
            "{printed}"
        );
        assert_eq!(printed.contains("go on"), !loss.is_empty(), "{printed}");
        assert!(
            printed.contains("NCCL") || cx.target != Target::Sim,
            "{printed}"
        );
    }
    Ok(())
}

fn kmeans_explains_what_is_wrong(cx: Context) -> Outcome {
    std::fs::write(cx.scratch().join("text.png"), "not a picture")?;
    let mistakes: [(&[&str], _); 4] = [
        (&["missing.png"], "missing.png"),
        (&["text.png"], "text.png"),
        (&["--colours", "0"], "--colours"),
        (&["--host", "1", "--lose", "0"], "every rank"),
    ];
    for (arguments, words) in mistakes {
        let output = run(cx, "kmeans", arguments)?;
        let stderr = String::from_utf8_lossy(&output.stderr);
        assert!(
            !output.status.success() && stderr.contains(words),
            "{stderr}"
        );
    }
    Ok(())
}

fn kmeans_finishes_across_processes_after_one_is_killed(cx: Context) -> Outcome {
    let expected = succeed(cx, "kmeans", &["--host", "1"])?;
    let mut ranks = Process::start_all(3, || command(cx, "kmeans", &[]))?;
    ranks[0].await_line("step 2:")?;
    drop(ranks.remove(0));
    ranks[0].await_line("2 ranks go on")?;
    for colour in palette(&expected) {
        assert_eq!(ranks[0].await_line("#")?, colour[1..]);
    }
    ranks.into_iter().try_for_each(Process::succeed)
}
