//! Reading a case's request, such as `delete: a.txt` or `egress: {host: pypi.org}`, with the model's own definition.

use sandgate_model::{Operation, OperationKind};
use serde_json::{Value, json};
use strum::VariantArray;

/// Returns a name for the case, and its operation. `port` is the sandbox's default port.
pub fn parse(key: &str, value: Value, port: u16) -> Result<(String, Operation), String> {
    let Some(kind) = OperationKind::VARIANTS.iter().copied().find(|kind| key_of(*kind) == key) else {
        return Err(format!("unknown key `{key}`; the kinds of request are {}", keys()));
    };
    // A plain value sets the main field.
    let (main_field, mut fields) = match kind {
        OperationKind::Input => ("text", json!({ "process": 1 })),
        OperationKind::Signal => ("signal", json!({ "process": 1 })),
        OperationKind::Egress => ("host", json!({ "port": 443 })),
        OperationKind::Http => ("path", json!({ "method": "GET", "port": port })),
        OperationKind::Extract => ("path", json!({ "members": [] })),
        _ => ("path", json!({})),
    };
    match value {
        Value::Object(given) => {
            for (field, value) in given {
                fields[if field == "source" { "path" } else { &field }] = value;
            }
        }
        Value::String(text) => fields[main_field] = text.into(),
        other => fields[main_field] = other.to_string().into(),
    }
    fields["action"] = json!(kind);
    let operation = serde_json::from_value(fields.clone()).map_err(|error| format!("in `{key}`: {error}"))?;
    // The model ignores unknown fields, and leaves out those that are false.
    let known = json!(operation);
    let mut given = fields.as_object().into_iter().flatten();
    if let Some((field, _)) = given.find(|(field, value)| known.get(field).is_none() && **value != false) {
        return Err(format!("`{key}` has no field `{field}`"));
    }
    let verb = fields["method"].as_str().unwrap_or(key);
    Ok((format!("{verb} {}", fields[main_field].as_str().unwrap_or_default()), operation))
}

/// The keys that give a case its request.
pub fn keys() -> String {
    OperationKind::VARIANTS.iter().map(|kind| key_of(*kind)).collect::<Vec<_>>().join(", ")
}

fn key_of(kind: OperationKind) -> &'static str {
    match kind {
        OperationKind::Execute => "command",
        OperationKind::MakeFolder => "makeFolder",
        other => other.into(),
    }
}
