//! Devices that are lost or stuck.

use std::time::Duration;

use tokio::time::sleep;

use crate::client::{Client, mock, settle};
use crate::model::text;

async fn health(client: &Client) -> (u16, String) {
    client.call("GET", "/health", ()).await
}

#[tokio::test(start_paused = true)]
async fn batch_of_a_lost_device_goes_to_another_until_that_is_replaced() {
    let mock = mock(2);
    let client = Client::start(&mock.platform(), &["--batch-tokens", "48"]).await;
    let request = client.embed((0..6).map(|salt| text(40, salt)));
    settle().await;
    mock.lose(1).unwrap();
    assert_eq!(request.await.unwrap(), 200);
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
    assert_eq!(stuck.await.unwrap(), 200);
    assert!(health(&client).await.1.contains("is lost"));
}
