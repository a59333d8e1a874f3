//! Devices that hang, fail or run out of memory, on Mock.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use futures::FutureExt;
use futures::future::try_join_all;
use stream_executor::{ErrorKind, Hold, Mock, MockStep, Operation, OperationKind};

use crate::Outcome;
use crate::client::{Client, in_time};
use crate::pictures::noise;
use crate::server::{Sample, Server, until};

async fn start(devices: usize, options: &str) -> Outcome<(Mock, Server)> {
    let mock = Mock::builder().devices(devices).build()?;
    let server = Server::start(mock.platform(), options).await?;
    Ok((mock, server))
}

/// Posts `sample`, and returns once its first kernel hangs. So does every blur until the release.
async fn hang(mock: &Mock, server: &Server, sample: &Sample) -> Outcome<(Hold, Client)> {
    let (hold, mut client) = (mock.hold_kernel("weighted_blur"), server.connect().await?);
    client.send_picture(&sample.file).await?;
    in_time(hold.reached().map(Ok)).await?;
    Ok((hold, client))
}

/// The kernels that have run since the last call.
fn launches(mock: &Mock) -> Vec<Operation> {
    let mut log = mock.take_log();
    log.retain(|operation| operation.kind() == OperationKind::Launch);
    log
}

/// The device of each of those.
fn devices_used(mock: &Mock) -> Vec<usize> {
    launches(mock).iter().map(Operation::device).collect()
}

async fn assert_ends_cleanly(mock: Mock, mut server: Server) -> Outcome {
    server.stop().await?;
    server.outcome().await?;
    mock.assert_no_leaks().await;
    Ok(())
}

fn five_tiles() -> Sample {
    Sample::of(&noise(6, 4100, 2))
}

#[tokio::test]
async fn each_request_has_one_stream_of_its_own_and_the_devices_take_turns() -> Outcome {
    let ((mock, server), sample) = (start(2, "").await?, five_tiles());
    let mut seen = Vec::new();
    for device in [0, 1, 0] {
        sample.check(&server.post(&sample.file).await?);
        let log = launches(&mock);
        let mut places = Vec::from_iter(log.iter().map(|each| (each.device(), each.stream())));
        places.dedup();
        assert_eq!((log.len(), places.len(), places[0].0), (10, 1, device));
        assert!(!seen.contains(&places[0]));
        seen.push(places[0]);
    }
    assert_ends_cleanly(mock, server).await
}

#[tokio::test]
async fn hung_kernel_gets_504_and_keeps_its_slot_until_it_ends() -> Outcome {
    let (mock, server) = start(1, "--limit 1 --timeout 2").await?;
    let (hold, mut client) = hang(&mock, &server, &five_tiles()).await?;
    client.answer().await?.assert_is(504, "within 2s");
    client.post(b"").await?.assert_is(503, "limit of 1");
    until(async || Ok(server.health().await?.0 == 503)).await?;
    let stuck = server.health().await?.1["devices"][0]["stuck"].to_string();
    assert!(stuck.contains("launch of `weighted_blur`"), "{stuck}");
    hold.release();
    server.until_busy(0).await?;
    assert_eq!(server.health().await?.0, 200);
    assert_eq!(launches(&mock).len(), 1, "work behind the hung kernel ran");
    server.assert_serves().await?;
    assert_ends_cleanly(mock, server).await
}

#[tokio::test]
async fn client_that_leaves_cancels_its_work_and_no_other() -> Outcome {
    let ((mock, server), sample) = (start(1, "").await?, five_tiles());
    let (hold, client) = hang(&mock, &server, &sample).await?;
    let (other_hold, mut other) = hang(&mock, &server, &sample).await?;
    client.leave().await?;
    drop((hold, other_hold));
    sample.check(&other.answer().await?);
    server.until_busy(0).await?;
    assert_eq!(launches(&mock).len(), 1 + 10);
    assert_ends_cleanly(mock, server).await
}

#[tokio::test]
async fn device_with_abandoned_work_still_counts_as_busy() -> Outcome {
    let ((mock, server), sample) = (start(2, "").await?, Sample::small());
    mock.kernel_time("weighted_blur", Duration::from_secs(3600));
    let mut client = server.connect().await?;
    client.send_picture(&sample.file).await?;
    until(async || Ok(mock.steps(MockStep::Launch) == 1)).await?;
    client.leave().await?;

    mock.kernel_time("weighted_blur", Duration::ZERO);
    for _ in 0..4 {
        server.assert_serves().await?;
    }
    assert_eq!(devices_used(&mock), [1; 8]);
    Ok(())
}

#[tokio::test]
async fn lost_device_turns_the_health_red_and_the_other_serves_on() -> Outcome {
    let (mock, mut server) = start(2, "").await?;
    let (hold, mut client) = hang(&mock, &server, &Sample::small()).await?;
    assert_eq!(server.health().await?.0, 200);
    mock.lose(0)?;
    let cause = "the test made it fault";
    client.answer().await?.assert_is(500, cause);
    hold.release();

    let (status, health) = server.health().await?;
    assert_eq!((status, &health["status"]), (503, &"red".into()));
    let fault = |index: usize| health["devices"][index]["fault"].as_str();
    assert!(fault(0).is_some_and(|fault| fault.contains(cause)) && fault(1).is_none());
    mock.take_log();
    for _ in 0..4 {
        server.assert_serves().await?;
    }
    assert_eq!(devices_used(&mock), [1; 8]);

    mock.lose(1)?;
    let answer = client.post(&Sample::small().file).await?;
    answer.assert_is(503, "every device is lost");
    server.stop().await?;
    server.outcome().await
}

#[tokio::test]
async fn stuck_device_is_given_up_and_replaced_while_requests_keep_coming() -> Outcome {
    let mock = Mock::builder().devices(2).submit_ahead(256).build()?;
    let server = Server::start(mock.platform(), "--watchdog 0.3 --reopen-after 0.05").await?;
    let (sample, first) = (Sample::small(), mock.device(0).await?);
    // The first blur never ends.
    let has_hung = AtomicBool::new(false);
    mock.kernel_time_with("weighted_blur", move |_| {
        match has_hung.swap(true, SeqCst) {
            true => Duration::from_millis(1),
            false => Duration::MAX,
        }
    });
    let mut hung = server.connect().await?;
    hung.send_picture(&sample.file).await?;
    until(async || Ok(mock.steps(MockStep::Launch) == 1)).await?;

    let is_back = async || std::io::Result::Ok(first.is_lost() && server.health().await?.0 == 200);
    let client = async || {
        while !is_back().await? {
            let answer = server.post(&sample.file).await?;
            match answer.status {
                500 => answer.assert_is(500, "watchdog"),
                _ => sample.check(&answer),
            }
        }
        std::io::Result::Ok(())
    };
    in_time(try_join_all((0..4).map(|_| client()))).await?;
    hung.answer()
        .await?
        .assert_is(500, "the launch of `weighted_blur`");

    server.until_busy(0).await?;
    mock.take_log();
    for _ in 0..2 {
        server.assert_serves().await?;
    }
    assert!(
        devices_used(&mock).contains(&0),
        "the replacement gets no work"
    );
    assert_ends_cleanly(mock, server).await
}

#[tokio::test]
async fn loss_at_any_operation_gives_500_and_frees_the_slot() -> Outcome {
    // Three fills, an upload, two kernels and a download. Each round uses up a device.
    let ((mock, server), sample) = (start(8, "--limit 1").await?, Sample::small());
    for device in 0..7 {
        mock.lose_at(device, device as u64 + 1)?;
        server.post(&sample.file).await?.assert_is(500, "fault");
        server.until_busy(0).await?;
    }
    server.assert_serves().await
}

#[tokio::test]
async fn picture_that_does_not_fit_the_device_gets_503_and_the_next_is_served() -> Outcome {
    let mock = Mock::builder().memory_bytes(100_000).build()?;
    let server = Server::start(mock.platform(), "").await?;
    let large = Sample::of(&noise(7, 200, 200));
    let answer = server.post(&large.file).await?;
    answer.assert_is(503, "over the limit of 100000");
    assert_eq!(answer.header("retry-after"), Some("1"));
    assert_eq!(server.health().await?.0, 200);
    server.assert_serves().await?;
    assert_ends_cleanly(mock, server).await
}

#[tokio::test]
async fn any_failed_step_fails_only_its_request() -> Outcome {
    let ((mock, server), sample) = (start(1, "--limit 1").await?, five_tiles());
    for (step, count, status) in [
        (MockStep::Allocation, 3, 503),
        (MockStep::Copy, 10, 500),
        (MockStep::Launch, 10, 500),
    ] {
        for nth in 1..=count {
            mock.fail_nth(step, nth)?;
            server.post(&sample.file).await?.assert_is(status, "mock:0");
            server.until_busy(0).await?;
            sample.check(&server.post(&sample.file).await?);
        }
    }
    assert_eq!(server.health().await?.0, 200);
    assert_ends_cleanly(mock, server).await
}

#[tokio::test]
async fn requests_on_the_device_count_against_the_limit() -> Outcome {
    let ((mock, server), sample) = (start(1, "--limit 12").await?, Sample::small());
    let (hold, first) = hang(&mock, &server, &sample).await?;
    // There are more of them than the device has native queues.
    let mut clients = vec![first];
    for _ in 1..12 {
        let mut client = server.connect().await?;
        client.send_picture(&sample.file).await?;
        clients.push(client);
    }
    server.until_busy(12).await?;
    server
        .post(&sample.file)
        .await?
        .assert_is(503, "limit of 12");
    hold.release();
    for mut client in clients {
        sample.check(&client.answer().await?);
    }
    assert_ends_cleanly(mock, server).await
}

#[tokio::test]
async fn shutdown_waits_for_work_on_the_device() -> Outcome {
    let ((mock, mut server), sample) = (start(1, "").await?, five_tiles());
    let (hold, mut client) = hang(&mock, &server, &sample).await?;
    server.stop().await?;
    assert!(!server.has_ended());
    hold.release();
    sample.check(&client.answer().await?);
    server.outcome().await?;
    let refused = mock.device(0).await.map_err(|error| error.kind());
    assert_eq!(refused, Err(ErrorKind::Shutdown));
    mock.assert_no_leaks().await;
    Ok(())
}

#[tokio::test]
async fn shutdown_gives_up_on_a_hung_kernel() -> Outcome {
    let (mock, mut server) = start(1, "--grace 0.1").await?;
    let (hold, client) = hang(&mock, &server, &five_tiles()).await?;
    server.stop().await?;
    let error = server.outcome().await.unwrap_err().to_string();
    assert_eq!(error, "gave up after 100ms; requests in progress: 1");
    assert_eq!(client.rest().await?, b"");
    mock.assert_no_leaks().await;
    hold.release();
    assert!(launches(&mock).is_empty());
    Ok(())
}
