//! What good and bad pictures get, on Host.

use std::io::Cursor;
use std::sync::{Arc, mpsc};
use std::thread;

use futures::future::try_join_all;
use image::{DynamicImage, GrayImage, ImageFormat};
use tokio::sync::oneshot;

use crate::Outcome;
use crate::app::codec::Codecs;
use crate::client::png;
use crate::pictures::{noise, reference, weighted_reference};
use crate::server::{Sample, Server, until};

fn jpeg(picture: GrayImage) -> Outcome<Vec<u8>> {
    let mut file = Cursor::new(Vec::new());
    let colour = DynamicImage::from(picture).into_rgb8();
    colour.write_to(&mut file, ImageFormat::Jpeg)?;
    Ok(file.into_inner())
}

#[tokio::test]
async fn answer_equals_the_reference_at_any_size() -> Outcome {
    let server = Server::on_host("").await?;
    let mut client = server.connect().await?;
    // The last three span several tiles, some of them narrower than the kernels' reach.
    for (width, height) in [(1, 1), (2, 3), (33, 9), (1, 2600), (5122, 2), (1025, 514)] {
        let sample = Sample::of(&noise(2, width, height));
        sample.check(&client.post(&sample.file).await?);
    }
    let file = jpeg(noise(3, 50, 20))?;
    let edges = reference(&image::load_from_memory(&file)?.into_luma8());
    client.post(&file).await?.assert_shows(50, &edges);
    // Phones put a video behind the picture.
    let trailed = [&file[..], b"\xff\xda more"].concat();
    client.post(&trailed).await?.assert_shows(50, &edges);
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn concurrent_requests_share_the_weights_and_get_their_own_answers() -> Outcome {
    let server = &Server::on_host("--limit 64 --weights 0,2,3,4,7").await?;
    let client = |seed: u64| async move {
        let mut client = server.connect().await?;
        for round in 0..4 {
            let picture = noise(4 * seed + round, 48, 32);
            let edges = weighted_reference(&picture, [0, 2, 3, 4, 7]);
            assert_ne!(edges, reference(&picture));
            client.post(&png(&picture)).await?.assert_shows(48, &edges);
        }
        Outcome::Ok(())
    };
    try_join_all((0..64).map(client)).await?;

    server.until_busy(0).await?;
    let only_weights = async || {
        let devices = &server.health().await?.1["devices"];
        Ok([0, 1].map(|index| devices[index]["bytes_in_use"] == 20) == [true; 2])
    };
    Ok(until(only_weights).await?)
}

#[tokio::test]
async fn bad_picture_gets_400_with_the_reason() -> Outcome {
    let server = Server::on_host("--limit 1").await?;
    let mut client = server.connect().await?;
    let (sample, jpeg) = (Sample::small(), jpeg(noise(4, 64, 64))?);
    let mut flipped = sample.file.clone();
    flipped[100] ^= 1;
    // A comment that holds an end marker, as a thumbnail does.
    let commented = [&jpeg[..2], b"\xff\xfe\0\x04\xff\xd9", &jpeg[2..]].concat();
    let mistakes: [(&[u8], &str); 10] = [
        (b"", "not a PNG or JPEG"),
        (b"some text", "not a PNG or JPEG"),
        (b"--boundary\r\nContent-Disposition: form-data", "a form"),
        (b"GIF89a\x01\0\x01\0\0\0\0;", "not a PNG or JPEG"),
        (&sample.file[..12], "cannot read the body"),
        (
            &sample.file[..sample.file.len() / 2],
            "cannot read the body",
        ),
        (&flipped, "cannot read the body"),
        (&jpeg[..30], "cannot read the body"),
        (&jpeg[..jpeg.len() * 3 / 4], "cut short"),
        (&commented[..jpeg.len() * 3 / 4], "cut short"),
    ];
    for (file, reason) in mistakes {
        client.post(file).await?.assert_is(400, reason);
    }
    sample.check(&client.post(&sample.file).await?);
    Ok(())
}

#[tokio::test]
async fn picture_that_decodes_too_large_gets_413() -> Outcome {
    let server = Server::on_host("--max-pixels 1200").await?;
    server.assert_serves().await?;
    let one_more = png(&GrayImage::new(1201, 1));
    let reason = "1201 x 1 is over the limit of 1200 pixels";
    server.post(&one_more).await?.assert_is(413, reason);

    // A few hundred bytes that claim to be 12 GiB. The frame's header has the size.
    let server = Server::on_host("").await?;
    let mut vast = jpeg(GrayImage::new(8, 8))?;
    let frame = vast.windows(2).position(|pair| pair == [0xff, 0xc0]);
    vast[frame.ok_or("no frame")? + 5..][..4].fill(0xff);
    server.post(&vast).await?.assert_is(413, "65535 x 65535");
    let thin = png(&GrayImage::new(65_536, 1));
    server.post(&thin).await?.assert_is(413, "65535 a side");
    // A PNG's signature, and a header of 2^31 - 1 by 1 grey pixels.
    let start =
        b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR\x7f\xff\xff\xff\0\0\0\x01\x08\0\0\0\0\x85\x5d\x6c\x01";
    let wide = [start, &thin[start.len()..]].concat();
    server.post(&wide).await?.assert_is(413, "a row");
    Ok(())
}

#[tokio::test]
async fn body_over_the_limit_gets_413_however_it_is_sent() -> Outcome {
    let sample = Sample::small();
    let len = sample.file.len();
    let server = Server::on_host(&format!("--max-bytes {len}")).await?;
    let reason = format!("over the limit of {len} bytes");
    let mut client = server.connect().await?;
    // The second is more than the sockets hold, so the client is still sending when it is refused.
    for size in [len + 1, 16 << 20] {
        client.post(&vec![0; size]).await?.assert_is(413, &reason);
    }
    for (extra, status) in [(16 << 20, 413), (1, 413), (0, 200)] {
        client.send_head("Transfer-Encoding: chunked").await?;
        for chunk in [&sample.file[..9], &sample.file[9..], &vec![0; extra]] {
            if !chunk.is_empty() {
                let size = format!("{:x}\r\n", chunk.len());
                client
                    .send([size.as_bytes(), chunk, b"\r\n"].concat())
                    .await?;
            }
        }
        client.send("0\r\n\r\n").await?;
        assert_eq!(client.answer().await?.status, status);
    }
    sample.check(&client.post(&sample.file).await?);

    let never_sent = "Content-Length: 999999999999\r\nExpect: 100-continue";
    client.send_head(never_sent).await?;
    client.answer().await?.assert_is(413, &reason);
    Ok(())
}

#[tokio::test]
async fn wrong_route_or_framing_is_explained() -> Outcome {
    let server = Server::on_host("").await?;
    let mut client = server.connect().await?;
    client.get("/").await?.assert_is(404, "POST /edges");
    client.get("/edges").await?.assert_is(405, "POST /edges");
    client.send_head("Transfer-Encoding: chunked").await?;
    client.send("no size\r\n").await?;
    client.answer().await?.assert_is(400, "bad body");
    Ok(server.until_busy(0).await?)
}

#[tokio::test]
async fn codec_jobs_run_off_the_runtime_and_keep_their_turn_when_abandoned() -> Outcome {
    let (codecs, held) = (Codecs::new(1), Arc::new(()));
    let ((start, started), (release, released)) = (oneshot::channel(), mpsc::channel::<()>());
    let first = codecs.run(held.clone(), move || {
        start.send(thread::current().id()).ok();
        released.recv().ok();
    });
    tokio::select! {
        _ = first => panic!("the job ended before it was released"),
        thread = started => assert_ne!(thread?, thread::current().id()),
    }
    assert_eq!(Arc::strong_count(&held), 2);

    let mut second = Box::pin(codecs.run((), || 7));
    let a_while = std::time::Duration::from_millis(50);
    assert!(tokio::time::timeout(a_while, &mut second).await.is_err());
    drop(release);
    assert_eq!(second.await?, 7);
    Ok(())
}
