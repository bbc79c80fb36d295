//! An uneven all-to-all on shared links, against a slow and obvious model of max-min fairness.

use std::sync::Arc;

use debubble_sim::internal::{Cluster, Timing};
use debubble_sim::{Assumptions, Graph, Nanos, Op, OpKind, ProgramBuilder, ProgramError, WorkerId};
use fastrand::Rng;

/// When each worker posts its group, and the time of each message alone, by sender and receiver.
struct AllToAll {
    posts: Vec<u64>,
    times: Vec<Vec<u64>>,
}

impl AllToAll {
    fn random(workers: usize, latest_post: u64) -> Self {
        let mut rng = Rng::with_seed(1);
        let posts = (0..workers).map(|_| rng.u64(..=latest_post)).collect();
        Self { posts, times: (0..workers).map(|_| (0..workers).map(|_| rng.u64(1000..2_000_000)).collect()).collect() }
    }

    fn pairs(&self) -> Vec<(usize, usize)> {
        let workers = 0..self.posts.len();
        workers.clone().flat_map(|from| workers.clone().map(move |to| (from, to))).filter(|(a, b)| a != b).collect()
    }

    fn ends_by_engine(&self) -> Result<Vec<f64>, ProgramError> {
        let mut builder = ProgramBuilder::new(self.posts.len())?;
        for (own, post) in self.posts.iter().enumerate() {
            let mut worker = builder.next_worker();
            worker.push(Op::compute(Nanos(*post)))?;
            let group = worker.template(Op::new(OpKind::Group))?;
            worker.group(group, |worker| {
                (0..self.posts.len()).filter(|peer| *peer != own).try_for_each(|peer| {
                    worker.push(Op::send(WorkerId(peer as u32), 1).time(Nanos(self.times[own][peer])))?;
                    worker.push(Op::recv(WorkerId(peer as u32), 1)).map(drop)
                })
            })?;
        }
        let program = builder.finish()?;
        let graph = Graph::new(&program, Assumptions::default());
        let mut timing = Timing::default();
        timing.contention.shared_links = Some(Arc::new(Cluster::default()));
        let timeline = timing.simulate(&graph);
        let sends = program.ops().filter(|op| matches!(op.kind(), OpKind::Send(_)));
        Ok(sends.map(|send| timeline.span(send.id()).unwrap().end.0 as f64).collect())
    }

    /// Works every rate out again whenever a message starts or ends.
    fn ends_by_model(&self) -> Vec<f64> {
        let pairs = self.pairs();
        let starts: Vec<f64> = pairs.iter().map(|&(from, to)| self.posts[from].max(self.posts[to]) as f64).collect();
        let mut left: Vec<f64> = pairs.iter().map(|&(from, to)| self.times[from][to] as f64).collect();
        let (mut now, mut ends) = (0.0, vec![f64::NAN; pairs.len()]);
        while ends.iter().any(|end| end.is_nan()) {
            let moving: Vec<usize> = (0..pairs.len()).filter(|&it| starts[it] <= now && ends[it].is_nan()).collect();
            let rates = fair_rates(self.posts.len(), &moving.iter().map(|&it| pairs[it]).collect::<Vec<_>>());
            let finishes = moving.iter().zip(&rates).map(|(&it, rate)| now + left[it] / rate);
            let next = finishes.chain(starts.iter().copied().filter(|start| *start > now)).fold(f64::MAX, f64::min);
            for (&it, rate) in moving.iter().zip(&rates) {
                left[it] -= (next - now) * rate;
                if left[it] < 1e-3 {
                    ends[it] = next;
                }
            }
            now = next;
        }
        ends
    }

    /// The largest difference in any message's end, and that in the last end, as shares of the model's.
    fn errors(&self) -> (f64, f64) {
        let (engine, model) = (self.ends_by_engine().unwrap(), self.ends_by_model());
        let error = |engine: f64, model: f64| (engine / model - 1.0).abs();
        let last = |ends: &[f64]| ends.iter().copied().fold(0.0, f64::max);
        let worst = engine.iter().zip(&model).map(|(engine, model)| error(*engine, *model)).fold(0.0, f64::max);
        (worst, error(last(&engine), last(&model)))
    }
}

/// Again and again, the port that can give its messages the least gives them that.
fn fair_rates(workers: usize, pairs: &[(usize, usize)]) -> Vec<f64> {
    let mut users = vec![Vec::new(); 2 * workers];
    for (index, &(from, to)) in pairs.iter().enumerate() {
        users[from].push(index);
        users[workers + to].push(index);
    }
    let mut ports: Vec<(f64, f64)> = users.iter().map(|users| (1.0, users.len() as f64)).collect();
    let mut rates = vec![0.0; pairs.len()];
    loop {
        let shares = ports.iter().enumerate().filter(|(_, port)| port.1 > 0.0).map(|(it, port)| (port.0 / port.1, it));
        let Some((rate, fullest)) = shares.min_by(|one, other| one.0.total_cmp(&other.0)) else { return rates };
        for &index in &users[fullest] {
            if rates[index] == 0.0 {
                rates[index] = rate;
                for port in [pairs[index].0, workers + pairs[index].1] {
                    ports[port] = (ports[port].0 - rate, ports[port].1 - 1.0);
                }
            }
        }
    }
}

#[test]
fn a_small_one_differs_only_by_rounding() {
    for latest_post in [0, 10_000_000] {
        let (worst, _) = AllToAll::random(12, latest_post).errors();
        assert!(worst < 1e-5, "{worst}");
    }
}

#[test]
fn one_that_collects_its_changes_stays_close() {
    for latest_post in [0, 10_000_000] {
        let (worst, last) = AllToAll::random(40, latest_post).errors();
        assert!(worst < 1e-2 && last < 5e-4, "{worst} {last}");
    }
}
