use build_support::Value;

fn main() -> build_support::Outcome {
    build_support::write_schema()?;
    build_support::write_json("rules", complete_rules)
}

/// Gives each rule of a set the keys under `everyRule` that it lacks.
fn complete_rules(set: &mut Value) {
    let Some(set) = set.as_object_mut() else { return };
    let shared = set.remove("everyRule").unwrap_or_default();
    let rules = set.get_mut("rules").and_then(Value::as_array_mut).into_iter().flatten();
    for rule in rules.filter_map(Value::as_object_mut) {
        // The tests check a set's examples. At load, an operator's exception would rightly contradict them.
        rule.remove("examples");
        for (key, value) in shared.as_object().into_iter().flatten() {
            rule.entry(key).or_insert_with(|| value.clone());
        }
    }
}
