//! The search against brute force, which knows nothing of the tree or its bounds.

use std::collections::BTreeMap;

use debubble_model::architecture::Architecture;
use debubble_model::hardware::Hardware;
use debubble_model::job::{Framework, JobOptions, Recompute, Sharding, Switch};
use debubble_schedules::internal::Predictor;
use debubble_sim::{Bytes, Nanos};

use crate::tree::Level;
use crate::{Planner, Remedies};

const GIB: u64 = 1 << 30;

/// Four GPUs in a node, so that a small cluster has both kinds of link.
fn predictor(preset: &str, layers: u32) -> Predictor {
    let hardware = Hardware::preset("h100").unwrap();
    let mut cluster = hardware.cluster();
    cluster.gpus_per_node = Some(4);
    Predictor::new(Architecture::preset(preset).unwrap().with_layers(layers).unwrap(), hardware, cluster)
}

fn planner(predictor: &Predictor, framework: Framework, [gpus, batch]: [u32; 2], memory_gib: u64) -> Planner<'_> {
    let mut given = JobOptions::default();
    (given.framework, given.gpus, given.global_batch, given.tokens) =
        (Some(framework), Some(gpus), Some(batch), Some(4096));
    Planner { predictor, given, pipeline: None, memory_limit: Bytes(memory_gib * GIB), can_launch: &|_| true }
}

fn expand<T: Clone>(all: Vec<JobOptions>, values: &[T], set: impl Fn(&mut JobOptions, T) -> bool) -> Vec<JobOptions> {
    let pairs = all.iter().flat_map(|options| values.iter().map(|value| (options.clone(), value.clone())));
    pairs.filter_map(|(mut options, value)| set(&mut options, value).then_some(options)).collect()
}

/// The best time of each set of parallel sizes, fastest first.
fn brute_force(planner: &Planner<'_>) -> Vec<Nanos> {
    let (given, model) = (&planner.given, planner.predictor.model());
    let (is_megatron, gpus) = (given.framework == Some(Framework::Megatron), given.gpus.unwrap());
    let sizes: Vec<u32> = (1..=gpus).filter(|size| gpus % size == 0).collect();
    let expert_sizes = if model.has_experts() { &sizes[..] } else { &[1] };
    let switches = [Switch::Off, Switch::On];
    let schedules = ["1f1b", "interleaved", "interleaved-zb", "zb-v", "dualpipe-v", "gpipe", "looped-bfs"];
    macro_rules! each {
        ($all:ident, $field:ident in $values:expr $(, if $test:expr)?) => {
            let $all = expand($all, $values, |options, value| {
                options.$field = Some(value.into());
                true $(&& ($test)(&*options))?
            });
        };
    }
    let product = |sizes: [Option<u32>; 3]| sizes.into_iter().flatten().product::<u32>();
    let all = vec![given.clone()];
    each!(all, tensor_parallel in &sizes);
    each!(all, context_parallel in &sizes);
    each!(all, pipeline_parallel in &sizes, if |o: &JobOptions| {
        gpus % product([o.tensor_parallel, o.context_parallel, o.pipeline_parallel]) == 0
    });
    each!(all, expert_parallel in expert_sizes);
    each!(all, expert_tensor_parallel in expert_sizes, if |o: &JobOptions| {
        gpus % product([o.expert_parallel, o.expert_tensor_parallel, o.pipeline_parallel]) == 0
    });
    each!(all, microbatch_size in &Vec::from_iter((1..=given.global_batch.unwrap()).filter(|size| given.global_batch.unwrap() % size == 0)));
    each!(all, schedule in &schedules[..if is_megatron { 2 } else { 7 }], if |o: &JobOptions| {
        o.pipeline_parallel > Some(1) || o.schedule.as_deref() == Some("1f1b")
    });
    each!(all, chunks in &[1u32, 2, 3, 4], if |o: &JobOptions| {
        (o.chunks == Some(1)) == matches!(o.schedule.as_deref(), Some("1f1b" | "gpipe")) && planner.prepare(o).is_ok()
    });
    each!(all, compile in &switches[usize::from(is_megatron)..]);
    each!(all, tp_overlap in &switches, if |o: &JobOptions| {
        o.tp_overlap == Some(Switch::Off) || (o.tensor_parallel > Some(1) && o.compile == Some(Switch::On))
    });
    each!(all, ep_overlap in &switches[..1 + usize::from(is_megatron && model.has_experts())]);
    each!(all, recompute in &[Recompute::None, Recompute::Selective, Recompute::Full]);
    each!(all, sharding in &[Sharding::None, Sharding::Optimizer, Sharding::Full]);

    let mut best = BTreeMap::new();
    for options in &all {
        let Ok(usual) = planner.prepare(options) else { continue };
        for job in usual.splits(planner.memory_limit).iter().filter(|job| job.peak_memory() <= planner.memory_limit) {
            let Ok(time) = job.step_time() else { continue };
            let sizes =
                [options.tensor_parallel, options.context_parallel, options.pipeline_parallel, options.expert_parallel];
            best.entry(sizes).and_modify(|known: &mut Nanos| *known = time.min(*known)).or_insert(time);
        }
    }
    let mut times: Vec<Nanos> = best.into_values().collect();
    times.sort();
    times
}

#[track_caller]
fn assert_equals_brute_force(planner: &Planner<'_>) {
    let expected = brute_force(planner);
    assert!(expected.len() >= 4, "only {} sets of sizes fit", expected.len());
    for top in [3, usize::MAX] {
        let times: Vec<Nanos> =
            planner.search_tree(top, Nanos(u64::MAX), &()).unwrap().plans.iter().map(|plan| plan.step_time).collect();
        assert_eq!(times, expected[..top.min(expected.len())]);
    }
}

#[test]
fn a_dense_megatron_job_equals_brute_force() {
    let predictor = predictor("llama3-8b", 6);
    assert_equals_brute_force(&planner(&predictor, Framework::Megatron, [8, 8], 75));
    assert_equals_brute_force(&planner(&predictor, Framework::Megatron, [6, 12], 20));
    assert_equals_brute_force(&planner(&predictor, Framework::Megatron, [4, 8], 16));
}

#[test]
fn a_mixture_of_experts_equals_brute_force() {
    assert_equals_brute_force(&planner(&predictor("qwen3-30b-a3b", 4), Framework::Megatron, [4, 4], 20));
}

#[test]
fn a_torchtitan_job_equals_brute_force() {
    assert_equals_brute_force(&planner(&predictor("llama3-8b", 6), Framework::Torchtitan, [4, 4], 24));
}

/// Every way to give `layers` to `stages`, as `--layout` takes it. Only the first and the last may get none.
fn all_splits(layers: u32, stages: u32) -> Vec<String> {
    if stages == 1 {
        return vec![layers.to_string()];
    }
    let from = |first| all_splits(layers - first, stages - 1).into_iter().map(move |rest| format!("{first},{rest}"));
    (0..=layers).flat_map(from).filter(|split| !split.contains(",0,")).collect()
}

#[test]
fn the_split_is_the_best_of_all_splits() {
    // The head weighs as much as several layers, and DeepSeek's first three are dense.
    for (preset, layers) in [("llama3-8b", 13), ("deepseek-v3", 9), ("gemma3-27b", 12)] {
        for (ranks, chunks, microbatches) in [(2, 1, 8), (4, 1, 4), (4, 1, 16), (2, 2, 4)] {
            let predictor = predictor(preset, layers);
            let mut planner = planner(&predictor, Framework::Megatron, [ranks, microbatches], 1000);
            let given = &mut planner.given;
            (given.pipeline_parallel, given.chunks, given.microbatch_size) = (Some(ranks), Some(chunks), Some(1));
            (given.recompute, given.sharding) = (Some(Recompute::None), Some(Sharding::Optimizer));
            let time_and_peak = |layout| {
                let mut options = planner.given.clone();
                options.layout = Some(layout);
                let job = planner.prepare(&options).unwrap();
                (job.step_time().unwrap(), job.peak_memory())
            };
            let mut all: Vec<_> = all_splits(layers, ranks * chunks).into_iter().map(time_and_peak).collect();
            all.sort();
            let least = all.iter().map(|(_, peak)| *peak).min().unwrap();
            // With chunks, the splits that take the very least memory are so uneven that they are not looked for.
            for limit in [all[0].1 * 2].into_iter().chain((chunks == 1).then_some(least)) {
                planner.memory_limit = limit;
                let (best, _) = all.iter().find(|(_, peak)| *peak <= limit).unwrap();
                let found = planner.search(1, &()).unwrap().plans.remove(0);
                assert!(found.peak_memory <= limit);
                assert_eq!(found.step_time, *best, "{preset}: {found:?}");
            }
        }
    }
}

#[test]
fn asking_for_more_plans_does_not_change_the_first() {
    let predictor = predictor("llama3-8b", 13);
    let plans = |top| planner(&predictor, Framework::Megatron, [8, 8], 24).search(top, &()).unwrap().plans;
    assert_eq!(plans(1), plans(6)[..1]);
}

#[test]
fn each_layout_with_less_memory_is_slower() {
    let predictor = predictor("llama3-8b", 8);
    let planner = planner(&predictor, Framework::Megatron, [8, 16], 75);
    let mut plans = planner.search(1, &()).unwrap().plans;
    plans.extend(planner.with_less_memory(plans[0].step_time, plans[0].peak_memory, &()).unwrap());
    assert!(plans.len() > 3, "{plans:?}");
    assert!(
        plans.is_sorted_by(|one, next| one.step_time <= next.step_time && next.peak_memory <= one.peak_memory * 9 / 10)
    );
}

/// Brute force would miss a bound that is too high for a layout which does not win.
#[test]
fn no_bound_is_above_a_time_below_it() {
    for (preset, framework) in [
        ("deepseek-v3", Framework::Megatron),
        ("qwen3-30b-a3b", Framework::Torchtitan),
        ("gemma3-27b", Framework::Megatron),
    ] {
        let predictor = predictor(preset, 6);
        let planner = planner(&predictor, framework, [32, 64], u64::MAX / GIB);
        let (mut timed, mut random) = (0, fastrand::Rng::with_seed(1));
        let shapes = planner.children(&planner.root());
        for _ in 0..200 {
            let mut below = planner.children(random.choice(&shapes).unwrap());
            while let Some(node) = random.choice(below) {
                below = planner.children(&node);
                for child in below.iter().filter(|child| matches!(child.level, Level::Timed(_))) {
                    assert!(node.bound <= child.bound, "{} over {}: {:?}", node.bound, child.bound, node.options);
                    timed += 1;
                }
            }
        }
        assert!(timed > 50, "{preset}: only {timed} layouts were timed");
    }
}

#[test]
fn the_result_is_the_same_on_any_number_of_cores() {
    let search = |threads| {
        let predictor = predictor("llama3-8b", 8);
        let pool = rayon::ThreadPoolBuilder::new().num_threads(threads).build().unwrap();
        pool.install(|| planner(&predictor, Framework::Megatron, [16, 32], 30).search(5, &()))
    };
    assert_eq!(search(1), search(5));
}

#[test]
fn where_nothing_fits_each_remedy_does() {
    let predictor = predictor("llama3-8b", 32);
    let mut tight = planner(&predictor, Framework::Megatron, [4, 48], 40);
    (tight.given.recompute, tight.given.tokens) = (Some(Recompute::None), Some(32768));
    assert!(tight.search(1, &()).unwrap().plans.is_empty());
    let Remedies { gpus: Some(gpus), .. } = tight.remedies(4, &()).unwrap() else { panic!("no count is enough") };
    for count in (8..=gpus).step_by(4) {
        tight.given.gpus = Some(count);
        assert_eq!(tight.has_any(&()), Ok(count == gpus), "{count}");
    }

    (tight.given.gpus, tight.memory_limit) = (Some(4), Bytes(60 * GIB));
    assert_eq!((tight.has_any(&()), tight.remedies(4, &()).unwrap().options), (Ok(false), vec!["recompute"]));
}
