//! The multipart form of `PUT /v1/policies/{name}`.

use std::time::Duration;

use bytes::Bytes;
use http::header;
use http_body_util::BodyExt;
use sandgate_model::{Digest, Mode};
use sandgate_policy::MAX_SETTINGS;

use crate::{
    config::{Settings, parse_yaml},
    http::{
        body::{Bounded, Limit},
        response::Request,
    },
    policies::{PoliciesError, builtin},
    refusal::Refusal,
};

/// Room for the settings as YAML with comments, and for the form's framing.
const SLACK: usize = 4 * MAX_SETTINGS;

pub(super) enum ModuleField {
    /// A built-in's name, or an earlier upload's digest.
    Named(String),
    Uploaded(Bytes),
}

/// What is left out stays as it is.
#[derive(Default)]
pub(super) struct PushForm {
    pub(super) module: Option<ModuleField>,
    pub(super) settings: Option<Settings>,
    pub(super) mode: Option<Mode>,
    pub(super) order: Option<i32>,
    /// Check everything and keep the module, but leave the policy alone.
    pub(super) stage: bool,
}

impl PushForm {
    pub(super) async fn read(request: Request, module_bytes: usize, stall: Duration) -> Result<Self, PoliciesError> {
        let content_type = request.headers().get(header::CONTENT_TYPE).and_then(|value| value.to_str().ok());
        let boundary = content_type.and_then(|value| multer::parse_boundary(value).ok());
        let boundary =
            boundary.ok_or_else(|| bad("Send multipart/form-data with the fields module, settings and mode"))?;
        let limit = Limit {
            bytes: module_bytes as u64,
            advice: "make the module smaller, as by a release build without debug information",
        };
        let body = Bounded::new(request.into_body(), limit, SLACK as u64, stall).map_err(PoliciesError::Body)?;
        let mut parts = multer::Multipart::new(body.into_data_stream(), boundary);
        let mut form = Self::default();
        let mut seen = Vec::new();
        while let Some(part) = parts.next_field().await.map_err(unreadable)? {
            let name = part.name().unwrap_or_default().to_owned();
            let is_file = part.file_name().is_some();
            if seen.contains(&name) {
                return Err(bad(format!("The field {name} is given twice")));
            }
            let bytes = part.bytes().await.map_err(unreadable)?;
            if bytes.len() > module_bytes && name == "module" {
                return Err(PoliciesError::Body(limit.passed()));
            }
            form.set(&name, bytes, is_file)?;
            seen.push(name);
        }
        Ok(form)
    }

    fn set(&mut self, name: &str, bytes: Bytes, is_file: bool) -> Result<(), PoliciesError> {
        // This is empty if the field holds a module's bytes.
        let word = str::from_utf8(&bytes).ok().filter(|word| word.len() < 100).unwrap_or_default().trim();
        match name {
            "module" => {
                let is_known = Digest::parse(word).is_some() || builtin::named(word).is_ok();
                let is_name = is_known || (!is_file && !word.is_empty() && !word.starts_with('\0'));
                self.module =
                    Some(if is_name { ModuleField::Named(word.into()) } else { ModuleField::Uploaded(bytes) });
            }
            "settings" if bytes.len() > SLACK => {
                return Err(PoliciesError::SettingsTooLarge);
            }
            "settings" => {
                let settings = parse_yaml::<Option<Settings>>(&bytes);
                let settings = settings.map_err(|e| bad(format!("The settings must be a JSON or YAML object: {e}")))?;
                self.settings = Some(settings.unwrap_or_default());
            }
            "mode" => {
                self.mode = Some(word.parse::<Mode>().map_err(|_| bad("The mode must be enforce, monitor or off"))?)
            }
            "order" => self.order = Some(word.parse().map_err(|_| bad("The order must be a whole number"))?),
            "stage" => self.stage = word.parse().map_err(|_| bad("The field stage must be true or false"))?,
            _ => {
                return Err(bad(format!(
                    "The field {name:.60} is unknown; use module, settings, mode, order or stage"
                )));
            }
        }
        Ok(())
    }
}

fn bad(reason: impl Into<String>) -> PoliciesError {
    PoliciesError::BadInput(reason.into())
}

fn unreadable(error: multer::Error) -> PoliciesError {
    let own = match &error {
        multer::Error::StreamReadFailed(cause) => cause.downcast_ref::<Refusal>().cloned().map(PoliciesError::Body),
        _ => None,
    };
    own.unwrap_or_else(|| bad(format!("Malformed form: {error}")))
}
