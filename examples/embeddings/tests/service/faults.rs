//! Devices that are lost or stuck.

use std::time::Duration;

use futures::future::try_join_all;
use tokio::time::{Instant, sleep};

use crate::client::{BATCH_TIME, Client, mock, settle};
use crate::model::text;

async fn health(client: &Client) -> (u16, String) {
    client.call("GET", "/health", ()).await
}

#[tokio::test(start_paused = true)]
async fn lost_device_fails_only_its_own_batch_and_is_replaced() {
    let mock = mock(2);
    let client = Client::start(&mock.platform(), &["--batch-tokens", "48"]).await;
    let requests = Vec::from_iter((0..6).map(|salt| client.embed([text(40, salt)])));
    settle().await;
    mock.lose(1).unwrap();
    let mut statuses = try_join_all(requests).await.unwrap();
    statuses.sort_unstable();
    assert_eq!(statuses, [200, 200, 200, 200, 200, 503]);
    assert_eq!(
        health(&client).await,
        (200, "mock:0 is up\nmock:1 is lost\n".into())
    );
    assert_eq!(client.metric("device_up{device=\"mock:1\"}").await, 0.0);

    sleep(Duration::from_secs(2)).await;
    mock.take_log();
    assert_eq!(
        client
            .embed((0..2).map(|salt| text(40, salt)))
            .await
            .unwrap(),
        200
    );
    assert!(
        mock.log()
            .iter()
            .any(|it| it.device() == 1 && it.label() == "embed")
    );
}

#[tokio::test(start_paused = true)]
async fn loss_at_any_step_gives_an_error_or_a_right_answer_and_the_service_comes_back() {
    for (devices, flags) in [(1, &[][..]), (2, &["--tensor-parallel"])] {
        let mock = mock(devices);
        let client = Client::start(&mock.platform(), flags).await;
        for nth in [1, 2, 5, 11, 12, 26] {
            mock.lose_at(devices - 1, nth).unwrap();
            assert_eq!(client.embed([text(5, nth)]).await.unwrap(), 503);
            assert_eq!(health(&client).await.0, 503);
            assert_eq!(client.embed([text(5, nth)]).await.unwrap(), 503);
            sleep(Duration::from_secs(2)).await;
            assert_eq!(health(&client).await.0, 200);
            assert_eq!(client.embed([text(5, nth)]).await.unwrap(), 200);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn watchdog_frees_the_batch_of_a_stuck_kernel() {
    let mock = mock(2);
    let client = Client::start(&mock.platform(), &["--watchdog", "3"]).await;
    mock.kernel_time("embed", Duration::from_secs(1000));
    let stuck = client.embed([text(5, 0)]);
    settle().await;
    mock.kernel_time("embed", Duration::from_millis(100));
    for salt in 1..4 {
        assert_eq!(client.embed([text(5, salt)]).await.unwrap(), 200);
    }
    assert!(!stuck.is_finished());
    assert_eq!(stuck.await.unwrap(), 503);
    assert!(health(&client).await.1.contains("is lost"));
}

#[tokio::test(start_paused = true)]
async fn devices_that_work_stay_busy_beside_one_that_is_lost_and_one_that_is_stuck() {
    let mock = mock(3);
    let client = Client::start(&mock.platform(), &["--batch-tokens", "48"]).await;
    mock.lose(2).unwrap();
    mock.kernel_time("embed", Duration::from_secs(1000));
    let _stuck = client.embed([text(40, 0)]);
    settle().await;
    mock.kernel_time("embed", BATCH_TIME);
    let start = Instant::now();
    let request = client.embed((1..7).map(|salt| text(40, salt)));
    assert_eq!(
        (request.await.unwrap(), start.elapsed()),
        (200, 6 * BATCH_TIME)
    );
}

#[tokio::test(start_paused = true)]
async fn service_starts_with_the_devices_that_open() {
    let mock = mock(2);
    mock.device(0).await.unwrap();
    mock.lose(0).unwrap();
    let client = Client::start(&mock.platform(), &[]).await;
    assert_eq!(health(&client).await, (200, "mock:1 is up\n".into()));
    mock.lose(1).unwrap();
    sleep(Duration::from_secs(2)).await;
    assert_eq!(health(&client).await, (200, "mock:1 is up\n".into()));
    assert_eq!(client.embed([text(5, 0)]).await.unwrap(), 200);
}
