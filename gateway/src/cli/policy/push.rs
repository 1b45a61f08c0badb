//! `sandgate policy push`.

use std::{
    io::{self, Write},
    path::{Path, PathBuf},
    process::ExitCode,
};

use clap::builder::{PossibleValuesParser, TypedValueParser};
use http::Method;
use sandgate_model::{Digest, Mode, Namespace, PolicyName};
use serde::Deserialize;
use strum::VariantNames;

use crate::{
    cli::{progress::spinner, remote::Remote},
    cluster::policies::manifest,
    config,
    http::response,
    policies::{builtin, store::PolicySpec},
};

/// What is left out stays as it is. A new policy's module is the built-in of the same name.
#[derive(clap::Args)]
pub struct Args {
    /// The policy's name
    name: PolicyName,
    /// A component's file, a built-in's name, or the digest of an earlier upload
    #[arg(long, value_name = "FILE")]
    module: Option<PathBuf>,
    /// The settings, in YAML or JSON
    #[arg(long, value_name = "FILE")]
    settings: Option<PathBuf>,
    /// What becomes of its verdicts; `enforce` for a new policy
    #[arg(long)]
    #[arg(value_parser = PossibleValuesParser::new(Mode::VARIANTS).try_map(|mode| mode.parse::<Mode>()))]
    mode: Option<Mode>,
    /// Policies run from the lowest order to the highest, then by name
    #[arg(long, allow_negative_numbers = true)]
    order: Option<i32>,
    /// Check and upload, but print a SandboxPolicy to apply instead of changing the policy
    #[arg(long)]
    stage: bool,
    #[command(flatten)]
    remote: Remote,
}

#[derive(Deserialize)]
struct Staged {
    namespace: Namespace,
    spec: PolicySpec,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let mut form = MultipartBody::new();
    if let Some(module) = &args.module {
        form.add("name=\"module\"; filename=\"policy.wasm\"", &module_field(module)?);
    }
    let settings = args.settings.as_deref().map(config::read_settings).transpose()?;
    let fields = [
        ("settings", settings.map(|settings| serde_json::to_string(&settings)).transpose()?),
        ("mode", args.mode.map(|mode| mode.to_string())),
        ("order", args.order.map(|order| order.to_string())),
        ("stage", args.stage.then(|| true.to_string())),
    ];
    for (name, value) in fields {
        value.inspect(|value| form.add(&format!("name=\"{name}\""), value.as_bytes()));
    }
    let (content_type, bytes) = form.finish();
    let body = Some((content_type.as_str(), response::full(bytes)));
    let spinner = spinner("Waiting for the gateway to compile and check the policy");
    let answer: serde_json::Value = super::call(&args.remote, Method::PUT, &format!("/{}", args.name), body)?;
    drop(spinner);
    if !args.stage {
        return super::report(&serde_json::from_value(answer)?);
    }
    let Staged { namespace, spec } = serde_json::from_value(answer)?;
    write!(io::stdout(), "{}", serde_saphyr::to_string(&manifest(namespace.as_str(), &args.name, spec))?)?;
    Ok(ExitCode::SUCCESS)
}

fn module_field(module: &Path) -> anyhow::Result<Vec<u8>> {
    match module.to_str().filter(|name| Digest::parse(name).is_some() || builtin::named(name).is_ok()) {
        Some(name) => Ok(name.into()),
        None => Ok(builtin::read_file(module)?),
    }
}

struct MultipartBody {
    boundary: String,
    bytes: Vec<u8>,
}

impl MultipartBody {
    fn new() -> Self {
        Self { boundary: format!("{:032x}", fastrand::u128(..)), bytes: Vec::new() }
    }

    fn add(&mut self, disposition: &str, content: &[u8]) {
        let head = format!("--{}\r\nContent-Disposition: form-data; {disposition}\r\n\r\n", self.boundary);
        self.bytes.extend([head.as_bytes(), content, b"\r\n"].concat());
    }

    /// The content type and the body.
    fn finish(mut self) -> (String, Vec<u8>) {
        self.bytes.extend(format!("--{}--\r\n", self.boundary).bytes());
        (format!("multipart/form-data; boundary={}", self.boundary), self.bytes)
    }
}
