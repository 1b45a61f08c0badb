use base64::Engine;
use base64::prelude::BASE64_STANDARD;

use super::*;
use crate::secrets::{find, mask};

/// A made-up credential. It is put together here so that scanners leave this file alone.
fn credential(prefix: &str, length: usize) -> String {
    prefix.chars().chain("Q3ZW7RT5YU2PLM4N".chars().cycle().take(length)).collect()
}

fn kinds(text: &str) -> Vec<&'static str> {
    find(text.as_bytes()).into_iter().map(|finding| finding.kind).collect()
}

#[test]
fn each_format_is_found_and_masked() {
    let formats = [
        ("aws-access-key", "AKIA", 16),
        ("aws-secret-key", "aws_secret_access_key = ", 40),
        ("github-token", "ghp_", 36),
        ("github-token", "github_pat_", 82),
        ("gitlab-token", "glpat-", 20),
        ("slack-token", "xoxb-1234567890-", 24),
        ("slack-webhook", "hooks.slack.com/services/T01234567/B01234567/", 24),
        ("stripe-key", "sk_live_", 24),
        ("google-api-key", "AIza", 35),
        ("anthropic-key", "sk-ant-api03-", 95),
        ("openai-key", "sk-proj-", 100),
        ("hugging-face-token", "hf_", 34),
        ("npm-token", "npm_", 36),
        ("pypi-token", "pypi-AgE", 80),
        ("private-key", concat!("-----BEGIN RSA ", "PRIVATE KEY-----\\n"), 200),
    ];
    for (kind, prefix, length) in formats {
        let command = format!("echo 'é{}'", credential(prefix, length));
        assert_eq!(effects(&command).secrets, [kind]);
        assert_eq!(mask(&command), format!("echo 'é[masked {kind}]'"));
    }
}

#[test]
fn the_gateways_own_keys_are_found() {
    assert_eq!(kinds(&format!("sgk_{}", "0123456789abcdef".repeat(4))), ["sandgate-key"]);
}

#[test]
fn examples_and_lookalikes_pass() {
    let texts = [
        "AKIAIOSFODNN7EXAMPLE",
        "AWS_SECRET_ACCESS_KEY=wJalrXUtnFEMI/K7MDENG/bPxRfiCYEXAMPLEKEY",
        &format!("ghp_{}", "x".repeat(36)),
        &credential("ghp_", 20),
        &credential("sk_test_", 24),
        "grep -e '-----BEGIN PRIVATE KEY-----' a",
        "git show 4f2a9c1d0e8b7a6f5c4d3e2f1a0b9c8d7e6f5a4b",
    ];
    for text in texts {
        assert_eq!(mask(text), text);
    }
}

#[test]
fn base64_is_searched_at_any_offset_and_across_lines() {
    for padding in 0..80 {
        let encoded = BASE64_STANDARD.encode(format!("{} {}\n", ".".repeat(padding), credential("AKIA", 16)));
        let lines: Vec<_> = encoded.as_bytes().chunks(76).map(String::from_utf8_lossy).collect();
        for text in [&encoded, &lines.join("\n"), &lines.join("\r\n")] {
            assert_eq!(mask(&format!("a '{text}' b")).replace('=', ""), "a '[masked aws-access-key]' b");
        }
    }
}

#[test]
fn base64_is_searched_two_layers_deep() {
    let encoded = |layers| (0..layers).fold(credential("AKIA", 16), |text, _| BASE64_STANDARD.encode(text));
    assert_eq!(kinds(&encoded(1)), ["aws-access-key"]);
    assert_eq!(kinds(&encoded(2)), ["aws-access-key"]);
    assert!(kinds(&encoded(3)).is_empty());
}

#[test]
fn a_second_kind_inside_the_same_base64_is_masked_too() {
    let encoded = BASE64_STANDARD.encode(format!("{} {}", credential("AKIA", 16), credential("ghp_", 37)));
    assert_eq!(mask(&encoded).replace('=', ""), "[masked aws-access-key]");
}
