//! How two splits of one model overlap, so that costs known for one carry over to the other.

/// For each new stage, the old stages that it overlaps, each with the length of the overlap.
#[derive(Clone, Debug, Default)]
pub(super) struct Shares(Vec<Vec<(usize, f64)>>);

impl Shares {
    /// Lays the stages of both splits end to end along the model. `unit` gives the length of an
    /// old stage that counts as 1.
    pub(super) fn new(old: &[u32], new: &[u32], unit: impl Fn(usize) -> u32) -> Self {
        let mut old = old.iter().copied().enumerate().filter(|(_, length)| *length > 0);
        let mut current = old.next();
        let mut shares = vec![Vec::new(); new.len()];
        for (share, mut wanted) in shares.iter_mut().zip(new.iter().copied()) {
            while let Some((stage, left)) = current.filter(|_| wanted > 0) {
                let overlap = wanted.min(left);
                share.push((stage, f64::from(overlap) / f64::from(unit(stage))));
                wanted -= overlap;
                current = if overlap < left { Some((stage, left - overlap)) } else { old.next() };
            }
        }
        Self(shares)
    }

    /// Between two counts of equally long stages, in old stages.
    pub(super) fn of_equal_stages(old: u32, new: u32) -> Self {
        Self::new(&vec![new; old as usize], &vec![old; new as usize], |_| new)
    }

    pub(super) fn of(&self, stage: usize) -> &[(usize, f64)] {
        self.0.get(stage).map_or(&[], Vec::as_slice)
    }
}

/// The sum of each old stage's value times its share.
pub(super) fn weigh(shares: &[(usize, f64)], value: impl Fn(usize) -> u64) -> f64 {
    shares.iter().map(|(stage, share)| value(*stage) as f64 * share).sum()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn three_stages_become_two() {
        let shares = Shares::of_equal_stages(3, 2);
        assert_eq!([shares.of(0), shares.of(1)], [[(0, 1.0), (1, 0.5)], [(1, 0.5), (2, 1.0)]]);
    }

    #[test]
    fn empty_stages_take_and_give_nothing() {
        let shares = Shares::new(&[2, 0, 2], &[0, 3, 1], |_| 1);
        assert_eq!([shares.of(0), shares.of(1), shares.of(2)], [&[][..], &[(0, 2.0), (2, 1.0)], &[(2, 1.0)]]);
    }
}
