//! What counts as a change from the release.
//!
//! Exit statuses, CSV and JSON values must stay, and JSON objects may gain fields. Prose may be reworded and extended,
//! but must keep every figure and every option that it named.

use std::mem::discriminant;

use serde_json::Value;

use super::outputs::Outputs;

/// The JSON fields that hold sentences.
const PROSE: [&str; 6] = ["message", "notes", "detail", "unknowns", "description", "reason"];

#[derive(Clone, Copy, PartialEq)]
pub enum Promise {
    Same,
    /// For what a search finds: the same fields and files, and a step time that is no longer.
    NoSlower,
}

pub fn differences(released: &Outputs, now: &Outputs, promise: Promise) -> Vec<String> {
    let mut found = Vec::new();
    if released.status != now.status {
        found.push(format!("exit status: {} became {}", released.status, now.status));
    }
    for (name, old) in &released.texts {
        let new = now.texts.get(name).map_or("", String::as_str);
        let is_csv = name.ends_with(".csv") || old.starts_with("0F0,") || old.starts_with("0UNSHARD,");
        match (serde_json::from_str::<Value>(old), serde_json::from_str::<Value>(new)) {
            _ if new.is_empty() && !old.is_empty() => found.push(format!("{name} is gone")),
            (Ok(old), Ok(new)) if promise == Promise::NoSlower => compare_winners(name, &old, &new, &mut found),
            (Ok(old), Ok(new)) => compare_json(name, &old, &new, &mut found),
            (Ok(_), Err(_)) => found.push(format!("{name} is no longer JSON")),
            _ if promise == Promise::NoSlower => {}
            _ if is_csv && old != new => found.push(format!("{name}: {old:?} became {new:?}")),
            _ => compare_prose(name, old, new, &mut found),
        }
    }
    found
}

fn compare_json(place: &str, old: &Value, new: &Value, found: &mut Vec<String>) {
    match (old, new) {
        (Value::Object(old), Value::Object(new)) => {
            for (field, old) in old {
                match new.get(field) {
                    Some(new) => compare_json(&format!("{place}/{field}"), old, new, found),
                    None => found.push(format!("{place}/{field} is gone")),
                }
            }
        }
        (Value::Array(old), Value::Array(new)) => {
            if old.len() != new.len() {
                found.push(format!("{place}: {} entries became {}", old.len(), new.len()));
            }
            for (index, (old, new)) in old.iter().zip(new).enumerate() {
                compare_json(&format!("{place}/{index}"), old, new, found);
            }
        }
        (Value::String(old), Value::String(new)) if old.contains(' ') && is_prose(place) => {
            compare_prose(place, old, new, found);
        }
        _ if old != new => found.push(format!("{place}: {old} became {new}")),
        _ => {}
    }
}

fn compare_winners(place: &str, old: &Value, new: &Value, found: &mut Vec<String>) {
    let objective = if old["objective"] == "span" { "longest_span_ns" } else { "step_time_ns" };
    for (field, old) in old.as_object().expect("a result is an object") {
        if discriminant(old) != discriminant(&new[field]) {
            found.push(format!("{place}/{field} is gone, or has another type"));
        } else if field == objective && new[field].as_u64() > old.as_u64() {
            found.push(format!("{place}/{field}: {old} rose to {}", new[field]));
        }
    }
}

fn compare_prose(place: &str, old: &str, new: &str, found: &mut Vec<String>) {
    let mut left = facts(new);
    let mut is_kept = |fact: &str| left.iter().position(|own| *own == fact).map(|at| left.swap_remove(at)).is_some();
    let lost: Vec<&str> = facts(old).into_iter().filter(|fact| !is_kept(fact)).collect();
    if !lost.is_empty() {
        found.push(format!("{place} no longer says {}", lost.join(" ")));
    }
}

/// The words that hold a digit, and the long options.
fn facts(text: &str) -> Vec<&str> {
    let words = text.split(|letter: char| !letter.is_alphanumeric() && !"-._".contains(letter));
    let words = words.map(|word| word.trim_end_matches(['.', '-']));
    words.filter(|word| word.starts_with("--") || word.contains(|letter: char| letter.is_ascii_digit())).collect()
}

fn is_prose(place: &str) -> bool {
    place.split('/').any(|field| PROSE.contains(&field))
}
