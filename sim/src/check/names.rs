//! Many workers in a few words.

use crate::WorkerId;

/// Names workers, which must be in rising order, in a few words: `workers 0-3, 6 and 9`.
pub fn name_workers(noun: &str, workers: &[WorkerId]) -> String {
    const SHOWN: usize = 8;
    let mut runs = workers.chunk_by(|one, next| one.0 + 1 == next.0);
    let mut parts = Vec::new();
    for run in runs.by_ref().take(SHOWN) {
        match run {
            [first, _, .., last] => parts.push(format!("{first}-{last}")),
            _ => parts.extend(run.iter().map(WorkerId::to_string)),
        }
    }
    let more: usize = runs.map(<[WorkerId]>::len).sum();
    parts.extend((more > 0).then(|| format!("{more} more")));
    match &parts[..] {
        [] => format!("no {noun}"),
        [only] if workers.len() == 1 => format!("{noun} {only}"),
        [only] => format!("{noun}s {only}"),
        [others @ .., last] => format!("{noun}s {} and {last}", others.join(", ")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn workers_are_named_in_a_few_words() {
        let name = |workers: &[u32]| name_workers("rank", &workers.iter().copied().map(WorkerId).collect::<Vec<_>>());
        assert_eq!(name(&[3]), "rank 3");
        assert_eq!(name(&[0, 1]), "ranks 0 and 1");
        assert_eq!(name(&[0, 1, 2]), "ranks 0-2");
        assert_eq!(name(&[0, 1, 2, 3, 6, 9]), "ranks 0-3, 6 and 9");
        let even: Vec<u32> = (0..100).map(|half| 2 * half).collect();
        assert_eq!(name(&even), "ranks 0, 2, 4, 6, 8, 10, 12, 14 and 92 more");
    }
}
