//! Clients that are too many, too slow or gone, on Host.

use std::io::ErrorKind;
use std::time::Duration;

use tokio::net::TcpSocket;

use crate::Outcome;
use crate::client::{Client, png};
use crate::pictures::noise;
use crate::server::{Sample, Server};

#[tokio::test]
async fn request_over_the_limit_gets_503_before_its_body_is_read() -> Outcome {
    let (server, sample) = (Server::on_host("--limit 2").await?, Sample::small());
    let mut admitted = [server.connect().await?, server.connect().await?];
    for client in &mut admitted {
        client.take_slot(sample.file.len()).await?;
    }
    for headers in ["", "\r\nExpect: 100-continue"] {
        let mut client = server.connect().await?;
        let headers = format!("Content-Length: 1000000{headers}");
        client.send_head(&headers).await?;
        let answer = client.answer().await?;
        answer.assert_is(503, "limit of 2 requests");
        assert_eq!(answer.header("retry-after"), Some("1"));
    }
    let mut eager = server.connect().await?;
    eager
        .post(&vec![0; 16 << 20])
        .await?
        .assert_is(503, "limit");
    let (status, health) = server.health().await?;
    assert_eq!((status, &health["busy"]), (200, &2.into()));

    for client in &mut admitted {
        client.send(&sample.file).await?;
        sample.check(&client.answer().await?);
    }
    sample.check(&eager.post(&sample.file).await?);
    Ok(())
}

#[tokio::test]
async fn client_that_leaves_during_its_upload_frees_its_slot() -> Outcome {
    let server = Server::on_host("--limit 1").await?;
    let mut client = server.connect().await?;
    client.take_slot(100).await?;
    client.send([0; 50]).await?;
    drop(client);
    server.until_busy(0).await?;
    server.assert_serves().await
}

#[tokio::test]
async fn stalled_upload_gets_408_and_frees_its_slot() -> Outcome {
    let server = Server::on_host("--limit 1 --client-timeout 1").await?;
    let mut client = server.connect().await?;
    client.take_slot(100).await?;
    client.answer().await?.assert_is(408, "within 1s");
    assert_eq!(client.rest().await?, b"");
    server.assert_serves().await
}

#[tokio::test]
async fn trickle_does_not_put_off_the_deadline() -> Outcome {
    let server = Server::on_host("--max-bytes 100000 --client-timeout 1").await?;
    // An upload, one that has been refused, and a head.
    for start in ["99999\r\n\r\n", "999999\r\n\r\n", "0\r\nX-Long: "] {
        let mut client = server.connect().await?;
        let head = format!("POST /edges HTTP/1.1\r\nContent-Length: {start}");
        client.send(head).await?;
        let mut sent = 0;
        while client.send("x").await.is_ok() {
            tokio::time::sleep(Duration::from_millis(20)).await;
            sent += 1;
            assert!(sent < 1000, "the connection stays open after {start:?}");
        }
    }
    Ok(server.until_busy(0).await?)
}

#[tokio::test]
async fn silent_or_idle_connection_is_closed() -> Outcome {
    let server = Server::on_host("--client-timeout 1").await?;
    let (silent, mut idle) = (server.connect().await?, server.connect().await?);
    idle.get("/health").await?.assert_is(200, "green");
    assert_eq!(silent.rest().await?, b"");
    assert_eq!(idle.rest().await?, b"");
    Ok(())
}

/// A client whose socket holds little.
async fn narrow(server: &Server) -> Outcome<Client> {
    let socket = TcpSocket::new_v4()?;
    socket.set_recv_buffer_size(16 << 10)?;
    Ok(Client::over(socket.connect(server.address).await?)?)
}

/// Posts a picture whose answer is more than the sockets hold, and reads only the answer's head.
async fn stop_reading(server: &Server) -> Outcome<(Client, usize)> {
    let mut client = narrow(server).await?;
    client.send_picture(&png(&noise(5, 700, 500))).await?;
    let answer = client.answer_head().await?;
    assert_eq!(answer.status, 200);
    let length = answer.header("content-length").ok_or("no length")?;
    Ok((client, length.parse()?))
}

#[tokio::test]
async fn answer_holds_its_slot_until_it_is_taken() -> Outcome {
    let server = Server::on_host("--limit 1").await?;
    let (client, _) = stop_reading(&server).await?;
    server.post(b"").await?.assert_is(503, "limit");
    drop(client);
    server.until_busy(0).await?;
    server.assert_serves().await
}

#[tokio::test]
async fn client_that_stops_reading_is_cut_off() -> Outcome {
    let server = Server::on_host("--limit 1 --client-timeout 2").await?;
    let (client, length) = stop_reading(&server).await?;
    server.until_busy(0).await?;
    assert!(client.rest().await?.len() < length);
    server.assert_serves().await
}

#[tokio::test]
async fn client_that_pipelines_and_never_reads_is_cut_off() -> Outcome {
    let mut server = Server::on_host("--client-timeout 1").await?;
    let flood = async |request: &str| -> Outcome {
        let mut client = narrow(&server).await?;
        let requests = format!("{request} HTTP/1.1\r\nHost: test\r\n\r\n").repeat(1000);
        loop {
            if let Err(error) = client.send(&requests).await {
                assert_ne!(
                    error.kind(),
                    ErrorKind::TimedOut,
                    "it stays open for {request}"
                );
                return Ok(());
            }
        }
    };
    tokio::try_join!(
        flood("GET /health"),
        flood("HEAD /health"),
        flood("GET /nothing")
    )?;
    server.stop().await?;
    server.outcome().await
}

#[tokio::test]
async fn answer_that_is_taken_leaves_no_deadline_behind() -> Outcome {
    let (server, sample) = (
        Server::on_host("--client-timeout 1").await?,
        Sample::small(),
    );
    let mut client = server.connect().await?;
    for _ in 0..30 {
        sample.check(&client.post(&sample.file).await?);
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
    Ok(())
}

#[tokio::test]
async fn shutdown_closes_idle_connections_and_finishes_an_upload() -> Outcome {
    let (mut server, sample) = (Server::on_host("").await?, Sample::small());
    let [silent, mut idle] = [server.connect().await?, server.connect().await?];
    idle.get("/health").await?.assert_is(200, "green");
    let mut uploading = server.connect().await?;
    uploading.take_slot(sample.file.len()).await?;

    server.stop().await?;
    assert_eq!([silent.rest().await?, idle.rest().await?], [b""; 2]);
    assert!(!server.has_ended());
    uploading.send(&sample.file).await?;
    sample.check(&uploading.answer().await?);
    server.outcome().await
}
