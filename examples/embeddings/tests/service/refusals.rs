//! Bad requests, bad settings and bad model files.

use embeddings::model::Model;
use serde_json::{Value, json};

use crate::client::{Client, TINY, mock};
use crate::model::{POSITIONS, Tiny, text};

#[tokio::test(start_paused = true)]
async fn bad_request_gets_its_cause_in_openais_form() {
    let client = Client::start(&mock(1).platform(), &[]).await;
    let with = |input: Value| json!({ "input": input }).to_string();
    let too_long = json!(["w1", text(POSITIONS + 1, 0)]);
    let input = json!("input");
    for (body, status, param, words) in [
        (
            with(too_long),
            400,
            &input,
            "input 1 has 49 tokens, over the limit of 48",
        ),
        (
            with(json!("w1 ".repeat(3000))),
            400,
            &input,
            "9000 bytes, far over the limit of 48 tokens",
        ),
        (with(json!([])), 400, &input, "has 0 texts"),
        (with(json!(vec!["w1"; 2049])), 400, &input, "from 1 to 2048"),
        (with(json!(["w1", ""])), 400, &input, "input 1 is empty"),
        (with(json!({ "text": "w1" })), 400, &input, "not a string"),
        (with(json!([[101, 102]])), 400, &input, "send text"),
        (with(Value::Null), 400, &input, "missing"),
        (
            r#"{"input":"w1","encoding_format":"hex"}"#.into(),
            400,
            &json!("encoding_format"),
            "base64",
        ),
        (
            r#"{"input":"w1","dimensions":8}"#.into(),
            400,
            &json!("dimensions"),
            "must be 40",
        ),
        (
            r#"{"input":"w1""#.into(),
            400,
            &Value::Null,
            "line 1 column 13",
        ),
        ("[".repeat(100_000), 400, &Value::Null, "not a JSON object"),
        (
            with(json!("w1 ".repeat(1 << 20))),
            413,
            &Value::Null,
            "limit of 2097152 bytes",
        ),
    ] {
        let (given, text) = client.call("POST", "/v1/embeddings", body).await;
        let error = serde_json::from_str::<Value>(&text).unwrap()["error"].take();
        assert_eq!((given, &error["param"]), (status, param), "{text}");
        assert_eq!(error["type"], "invalid_request_error");
        assert!(error["message"].as_str().unwrap().contains(words), "{text}");
    }
    for (method, path, status) in [("GET", "/v1/embeddings", 405), ("POST", "/embeddings", 404)] {
        let (given, text) = client.call(method, path, ()).await;
        assert!(
            given == status && text.contains("use POST /v1/embeddings"),
            "{text}"
        );
    }
    assert_eq!(client.batches().await, [0.0; 2]);
}

#[tokio::test(start_paused = true)]
async fn settings_that_cannot_work_are_refused_at_the_start() {
    let folder = tempfile::tempdir().unwrap();
    TINY.save(folder.path());
    for (flags, words) in [
        (&["--tensor-parallel"][..], "3 devices cannot share 4 heads"),
        (&["--batch-tokens", "47"], "one input may have 48"),
        (&["--batch-tokens", "1000000000"], "over this model's limit"),
        (&["--queue", "0"], "--queue"),
        (&["--timeout=-1"], "--timeout"),
    ] {
        let model = Model::open(folder.path(), "tiny").unwrap();
        let error = Client::serve(&mock(3).platform(), model, flags)
            .await
            .err()
            .unwrap();
        assert!(error.to_string().contains(words), "{error}");
    }
}

#[test]
fn model_that_cannot_be_served_is_refused_with_its_file_and_its_fault() {
    let folder = tempfile::tempdir().unwrap();
    let assert_refused = |words: [&str; 2]| {
        let error = format!("{:#}", Model::open(folder.path(), "tiny").err().unwrap());
        assert!(words.iter().all(|word| error.contains(word)), "{error}");
    };
    assert_refused(["config.json", "No such file"]);
    for (field, value, words) in [
        ("hidden_act", json!("relu"), ["config.json", "`relu`"]),
        ("num_attention_heads", json!(0), ["config.json", "is 0"]),
        (
            "num_attention_heads",
            json!(3),
            ["config.json", "do not divide"],
        ),
        (
            "num_hidden_layers",
            json!(3),
            ["model.safetensors", "encoder.layer.2."],
        ),
        (
            "vocab_size",
            json!(54),
            [
                "model.safetensors",
                "[53, 40], but the config needs [54, 40]",
            ],
        ),
    ] {
        let mut tiny = Tiny::new();
        tiny.config[field] = value;
        tiny.save(folder.path());
        assert_refused(words);
    }
    TINY.save(folder.path());
    let write = |name, bytes: &[u8]| std::fs::write(folder.path().join(name), bytes).unwrap();
    write("tokenizer.json", b"<html>");
    assert_refused(["reading", "tokenizer.json"]);
    let weights = std::fs::read(folder.path().join("model.safetensors")).unwrap();
    write("model.safetensors", &weights[..weights.len() - 1]);
    assert_refused(["model.safetensors", "incomplete"]);
    write(
        "model.safetensors",
        b"version https://git-lfs.github.com/spec/v1\n",
    );
    assert_refused(["model.safetensors", "git lfs pull"]);
}
