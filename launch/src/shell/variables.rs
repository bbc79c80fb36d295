//! The script's variables, and how the results of two branches are merged.

use std::collections::{BTreeMap, BTreeSet};

/// Each variable is an array, as in bash. A plain value is its first element.
#[derive(Clone, Debug, Default)]
pub(super) struct Variables(BTreeMap<String, Vec<String>>);

impl Variables {
    pub fn get(&self, name: &str) -> Option<&String> {
        self.0.get(name)?.first()
    }

    pub fn array(&self, name: &str) -> Option<&Vec<String>> {
        self.0.get(name)
    }

    pub fn array_mut(&mut self, name: &str) -> &mut Vec<String> {
        self.0.entry(name.into()).or_default()
    }

    pub fn set(&mut self, name: &str, value: String) {
        self.0.insert(name.into(), vec![value]);
    }

    pub fn unset(&mut self, name: &str) {
        self.0.remove(name);
    }

    /// About what a copy costs.
    pub fn bytes(&self) -> usize {
        self.0.values().flatten().map(|value| value.len() + 8).sum()
    }

    /// What is known after either of two branches has run. Words that only one of them has get `mark`.
    pub fn merged(&self, other: &Self, mark: &str) -> Self {
        let names: BTreeSet<&String> = self.0.keys().chain(other.0.keys()).collect();
        let merge = |name: &String| {
            let [a, b] = [self, other].map(|side| side.0.get(name).map_or(&[][..], Vec::as_slice));
            let values = match (a, b) {
                _ if a == b => a.to_vec(),
                ([] | [_], [] | [_]) => vec![merge_words(&[words(a), words(b)], mark).join(" ")],
                _ => merge_words(&[a, b].map(|side| side.iter().map(String::as_str).collect()), mark),
            };
            (name.clone(), values)
        };
        Self(names.into_iter().map(merge).collect())
    }
}

fn words(value: &[String]) -> Vec<&str> {
    value.iter().flat_map(|text| text.split_whitespace()).collect()
}

/// Keeps the words with which both begin and end. Between them, it marks all but the flags that both have.
fn merge_words([a, b]: &[Vec<&str>; 2], mark: &str) -> Vec<String> {
    let head = a.iter().zip(b).take_while(|(a, b)| a == b).count();
    let tail = a[head..].iter().rev().zip(b[head..].iter().rev()).take_while(|(a, b)| a == b).count();
    let marked =
        |word: &&str| word.split_whitespace().map(|part| format!("{mark}{part}")).collect::<Vec<_>>().join(" ");
    let [of_a, of_b] =
        [a, b].map(|side| Vec::from_iter(side[head..side.len() - tail].chunk_by(|_, next| !next.starts_with("--"))));
    let [in_a, in_b] = [&of_a, &of_b].map(BTreeSet::from_iter);
    let is_shared = |flag: &&[&str]| flag[0].starts_with("--") && in_a.contains(flag) && in_b.contains(flag);
    let between = of_a.iter().chain(of_b.iter().filter(|flag| !is_shared(flag))).flat_map(|flag| {
        let is_shared = is_shared(flag);
        flag.iter().map(move |word| if is_shared { word.to_string() } else { marked(word) })
    });
    let same = |words: &[&str]| words.iter().map(ToString::to_string).collect::<Vec<_>>();
    same(&a[..head]).into_iter().chain(between).chain(same(&a[a.len() - tail..])).collect()
}
