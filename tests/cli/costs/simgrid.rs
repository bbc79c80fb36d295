//! Shared links against SimGrid, on seeded random traffic.

use std::fmt::Write as _;
use std::path::Path;
use std::process::Command;

use debubble_sim::Nanos;
use debubble_sim::internal::{Bandwidth, Cluster, LinkSpeed};

use super::contention::{Relay, arrivals};
use crate::common::Folder;

const CASES: u64 = 200;
const WORKERS: u32 = 8;
const GPUS_PER_NODE: u32 = 4;

/// Knuth's linear congruential generator.
struct Random(u64);

impl Random {
    fn below(&mut self, bound: u32) -> u32 {
        self.0 = self.0.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        (self.0 >> 33) as u32 % bound
    }

    fn relay(&mut self) -> Relay {
        let mut path = vec![self.below(WORKERS)];
        for _ in 0..=self.below(4) {
            path.push((path[path.len() - 1] + 1 + self.below(WORKERS - 1)) % WORKERS);
        }
        Relay { delay: self.below(2_000_000).into(), bytes: u64::from(1 + self.below(50)) << 20, path }
    }
}

/// The input that `simgrid.cpp` describes.
fn scenario(cluster: &Cluster, relays: &[Relay]) -> String {
    let (shards, nics) = (cluster.tensor_parallel, cluster.nics_per_node.unwrap());
    let mut text = format!("{} {shards} {GPUS_PER_NODE} {nics}", WORKERS * shards);
    for link in [cluster.inside_node, cluster.between_nodes] {
        write!(text, " {} {}", link.latency.unwrap().0, link.bandwidth.unwrap().0).unwrap();
    }
    for Relay { delay, bytes, path } in relays {
        write!(text, "\n{delay} {bytes} {}", path.len()).unwrap();
        path.iter().for_each(|worker| write!(text, " {worker}").unwrap());
    }
    text
}

#[test]
#[ignore = "needs a C++ compiler and SimGrid (libsimgrid-dev)"]
fn shared_links_agree_with_simgrid() {
    let folder = Folder::new();
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/cli/costs/simgrid.cpp");
    let peer = folder.path("simgrid");
    let compiled = Command::new("c++").arg("-std=c++17").arg(source).arg("-o").arg(&peer).arg("-lsimgrid").status();
    assert!(compiled.expect("a C++ compiler").success());
    let (mut worst, mut slowed, mut count) = (0, 0, 0);
    for seed in 0..CASES {
        let mut random = Random(seed);
        let mut cluster = Cluster::default();
        cluster.tensor_parallel = 1 << random.below(3);
        (cluster.gpus_per_node, cluster.nics_per_node) = (Some(GPUS_PER_NODE), Some(1 << random.below(3)));
        cluster.inside_node = LinkSpeed::new(Some(Nanos(4_000)), Some(Bandwidth(100_000_000_000)));
        cluster.between_nodes = LinkSpeed::new(Some(Nanos(20_000)), Some(Bandwidth(25_000_000_000)));
        let relays: Vec<Relay> = (0..2 + random.below(20)).map(|_| random.relay()).collect();
        folder.write("scenario", scenario(&cluster, &relays));
        let output = Command::new(&peer).arg(folder.path("scenario")).output().unwrap();
        let theirs: Vec<u64> =
            str::from_utf8(&output.stdout).unwrap().lines().map(|end| end.parse().unwrap()).collect();
        assert_eq!(theirs.len(), relays.len(), "{}", String::from_utf8_lossy(&output.stderr));
        for ((ours, theirs), relay) in arrivals(&cluster, WORKERS, &relays).into_iter().zip(theirs).zip(&relays) {
            worst = ours.abs_diff(theirs).max(worst);
            assert!(ours.abs_diff(theirs) <= theirs / 100_000, "seed {seed}: {ours} against {theirs}");
            slowed += usize::from(ours > arrivals(&cluster, WORKERS, std::slice::from_ref(relay))[0]);
            count += 1;
        }
    }
    println!("{count} relays, {slowed} of them slowed by others; the largest difference is {worst} ns");
    assert!(slowed > count / 2);
}
