use std::{process, time::Duration};

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http_body::Frame;
use http_body_util::{Full, StreamBody};
use sandgate_effects::MAX_COMMAND;
use serde_json::{Value, json};

use super::{
    Endpoint,
    body::{Bounded, Limit},
    command, path,
};
use crate::{
    config::Runtime::{
        Argv, Shell, {self},
    },
    refusal::Refusal,
};

/// The script that policies see, and the line that the router gets.
fn rebuilt(command: &str, meaning: Runtime, runtime: Runtime) -> Result<(String, String), Refusal> {
    let (script, sent) = command::decode(json!({ "command": command }).to_string().as_bytes(), meaning, runtime)?;
    let sent: Value = serde_json::from_slice(&sent.json).unwrap();
    Ok((script, sent["command"].as_str().unwrap().into()))
}

#[test]
fn a_script_is_wrapped_once() {
    for command in ["echo 'a b'", r#"sh -c 'echo '"'"'a b'"'"''"#] {
        let (script, line) = rebuilt(command, Shell, Shell).unwrap();
        assert_eq!((script.as_str(), line.as_str()), ("echo 'a b'", r"sh -c 'echo '\''a b'\'''"));
    }
}

#[test]
fn a_script_is_never_an_option_of_the_shell() {
    assert_eq!(rebuilt("-x; ls", Shell, Shell).unwrap().1, "sh -c ' -x; ls'");
}

#[test]
fn words_for_an_argv_runtime_stay_words_in_a_shell() {
    for (arguments, printed) in [
        ("a > b; c $HOME `id` *", "a|>|b;|c|$HOME|`id`|*|"),
        (r#"a #b "" 'c d'e"#, "a|#b||c de|"),
        (r#""\$ \" \\ \n" \' x=1"#, r#"\$ " \ \n|'|x=1|"#),
    ] {
        let (script, line) = rebuilt(&format!("printf %s| {arguments}"), Argv, Argv).unwrap();
        assert_eq!(script, line);
        let output = process::Command::new("sh").args(["-c", &line]).output().unwrap();
        assert_eq!(String::from_utf8(output.stdout).unwrap(), printed);
    }
    assert_eq!(rebuilt("A=1 b", Argv, Argv).unwrap().1, "'A=1' b");
    assert!(matches!(rebuilt("echo 'open", Argv, Argv), Err(Refusal::BadRequest(_))));
}

#[test]
fn a_command_is_refused_when_its_argument_would_pass_the_kernels_limit() {
    for (runtime, longest) in [(Argv, MAX_COMMAND), (Shell, MAX_COMMAND - "sh -c ''".len())] {
        assert!(rebuilt(&"x".repeat(longest), Shell, runtime).is_ok());
        let refusal = rebuilt(&"x".repeat(longest + 1), Shell, runtime).unwrap_err();
        assert!(matches!(&refusal, Refusal::TooLarge(why) if why.contains("upload")), "{refusal}");
    }
}

#[test]
fn json_that_two_parsers_could_read_differently_is_refused() {
    for (body, cause) in [
        (r#"{"command": "a", "command": "b"}"#, "duplicate field"),
        (r#"{"command": "a"} {"command": "b"}"#, "trailing"),
        (r#"["a", 1]"#, "expected an object"),
        (r#"{"command": "a\u0000b"}"#, "NUL"),
        (r#"{"command": ["a"]}"#, "expected a string"),
        (r#"{"cmd": "a"}"#, "missing field `command`"),
    ] {
        let refusal = command::decode(body.as_bytes(), Shell, Shell).unwrap_err();
        assert!(matches!(&refusal, Refusal::BadRequest(why) if why.contains(cause)), "{body}: {refusal}");
    }
}

#[test]
fn only_the_exact_spelling_is_an_endpoint() {
    assert_eq!(Endpoint::of("/list"), Some((Endpoint::List, "")));
    assert_eq!(Endpoint::of("/list/"), Some((Endpoint::List, "")));
    assert_eq!(Endpoint::of("/download//a/b"), Some((Endpoint::Download, "/a/b")));
    for path in ["/execute/", "//execute", "/%65xecute", "/Execute", "/upload/a", "/lists", "*"] {
        assert_eq!(Endpoint::of(path), None, "{path}");
    }
}

#[test]
fn a_file_path_that_the_chain_would_read_otherwise_is_refused() {
    for path in ["a%2Fb%20c", "100%25.txt", "a%2F..%2Fb", "%2Fetc%2Fhosts", "%C3%A9%3F%23", "..a", &"a".repeat(4096)] {
        assert_eq!(path::encode_file(&path::of_file(path).unwrap()).to_string(), path);
    }
    for path in [
        "..",
        "..%2Fdownload%2Fa",
        "a/../..",
        "/../a",
        "..%3Fa",
        "a//../b",
        ".//a",
        "%2541",
        "%FF",
        "a%00",
        "a%0A",
        &"a".repeat(4097),
    ] {
        assert!(matches!(path::of_file(path), Err(Refusal::BadRequest(_))), "{path}");
    }
}

#[test]
fn a_route_has_one_spelling() {
    assert_eq!(path::of_route("/%61pi%2Fa%20b").unwrap(), "/api/a%20b");
    for path in ["/api/../execute", "/api/%2E%2E/execute", "/api//a", "/api%3Fa", "/api/%252e", r"/api/..\execute", "*"]
    {
        assert!(path::of_route(path).is_err(), "{path}");
    }
}

#[test]
fn an_upload_name_that_a_runtime_would_cut_is_refused() {
    assert_eq!(path::of_upload(Some(r"a\\b\c %41")).unwrap(), r"a\b\c %41");
    for name in [None, Some(""), Some(r"C:\.cognition/a"), Some(r"\\\\host\.cognition/a"), Some("a\rb")] {
        assert!(path::of_upload(name).is_err(), "{name:?}");
    }
}

#[tokio::test]
async fn a_body_is_refused_one_byte_past_its_limit_whether_or_not_it_says_its_length() {
    let (limit, stall) = (Limit { bytes: 4, advice: "" }, Duration::from_secs(60));
    let chunked = |text: &'static str| {
        let frames = text.as_bytes().chunks(1).map(|byte| Ok::<_, std::io::Error>(Frame::data(Bytes::from(byte))));
        Bounded::new(StreamBody::new(stream::iter(frames)), limit, 0, stall).unwrap()
    };
    assert_eq!(chunked("1234").bytes().await.unwrap(), "1234");
    assert!(matches!(chunked("12345").bytes().await, Err(Refusal::TooLarge(_))));
    assert!(Bounded::new(Full::<Bytes>::from("1234"), limit, 0, stall).is_ok());
    assert!(Bounded::new(Full::<Bytes>::from("12345"), limit, 0, stall).is_err());
}

#[tokio::test]
async fn reading_a_body_keeps_none_of_its_buffers() {
    let buffer = Bytes::from(vec![b'x'; 1000]);
    let frames = stream::iter(0..3).map(|_| {
        assert!(buffer.is_unique());
        Ok::<_, std::io::Error>(Frame::data(buffer.slice(..1)))
    });
    let body = Bounded::new(StreamBody::new(frames), Limit { bytes: 4, advice: "" }, 0, Duration::from_secs(60));
    assert_eq!(body.unwrap().bytes().await.unwrap(), "xxx");
}
