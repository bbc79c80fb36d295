//! `debubble plan`.

use serde_json::Value;

use crate::common::{Folder, debubble};

const DENSE: &str = "--model llama3-8b --layers 8 --gpus 8 --global-batch 16 --memory-limit 24GiB";
const EXPERTS: &str = "--model mixtral-8x7b --layers 4 --gpus 8 --global-batch 8 --tokens 2048";
const TITAN: &str = "--model llama3-8b --gpus 8 --global-batch 16 --framework torchtitan -p 2 --context-parallel 1";

const SCRIPT: &str = "torchrun --nproc_per_node 8 pretrain_gpt.py --num-layers 8 --hidden-size 4096 \
    --num-attention-heads 32 --swiglu --vocab-size 32000 --seq-length 4096 --max-position-embeddings 4096 --bf16 \
    --micro-batch-size 1 --global-batch-size 16 --tensor-model-parallel-size 4 --pipeline-model-parallel-size 2 \
    --recompute-granularity full --recompute-method block --recompute-num-layers 2\n";

fn plans(result: &Value) -> &Vec<Value> {
    result["plans"].as_array().unwrap()
}

fn time(plan: &Value) -> u64 {
    plan["step_time_ns"].as_u64().unwrap()
}

/// `predict` with a plan's `args`, and with its `launch` in a file.
#[track_caller]
fn assert_predict_agrees(folder: &Folder, plan: &Value) {
    let args: Vec<&str> = plan["args"].as_array().unwrap().iter().map(|word| word.as_str().unwrap()).collect();
    let predicted = folder.run(&format!("predict {} --json", args.join(" "))).json();
    for field in ["step_time_ns", "peak_memory_bytes", "mfu"] {
        assert_eq!(predicted[field], plan[field], "{field} of {args:?}");
    }
    assert_eq!(predicted["verdict"], "safe");
    folder.write("flags.txt", plan["launch"].as_str().unwrap());
    let read_back = folder.run(&format!("predict flags.txt --gpus {} --json", plan["job"]["gpus"])).json();
    assert_eq!((time(&read_back), &read_back["job"]), (time(plan), &plan["job"]));
}

#[test]
fn plans_differ_fit_and_are_what_predict_says() {
    for job in [DENSE, EXPERTS, TITAN] {
        let result = debubble(&format!("plan {job} --json")).json();
        let sizes = |plan: &Value| {
            ["tensor", "context", "pipeline", "expert"].map(|kind| plan["job"][format!("{kind}_parallel")].as_u64())
        };
        let mut distinct: Vec<_> = plans(&result).iter().map(sizes).collect();
        distinct.sort();
        distinct.dedup();
        assert!(distinct.len() == 3 && plans(&result).is_sorted_by_key(time), "{job}");
        assert!(plans(&result)[0]["why"].is_string() && plans(&result)[0]["within_error"].is_boolean());
        for plan in plans(&result) {
            assert!(plan["headroom_bytes"].as_i64().unwrap() >= 0);
            assert_predict_agrees(&Folder::new(), plan);
        }
    }
}

#[test]
fn what_is_given_is_kept() {
    let result =
        debubble(&format!("plan {DENSE} --tensor-parallel 2 --recompute full --precision fp8 --top 2 --json")).json();
    assert_eq!(plans(&result).len(), 2);
    for job in plans(&result).iter().map(|plan| &plan["job"]) {
        assert!(job["tensor_parallel"] == 2 && job["recompute"] == "full" && job["precision"] == "fp8", "{job}");
    }
}

#[test]
fn a_launch_file_is_shown_beside_the_plans_with_the_flags_to_change() {
    let folder = Folder::new();
    let result = folder.write("train.sh", SCRIPT).run("plan train.sh --json").json();
    let (best, current) = (&plans(&result)[0], &result["current"]);
    assert_eq!(time(current), time(&folder.run("predict train.sh --json").json()));
    assert!(time(best) < time(current) && best["job"]["global_batch"] == 16);
    assert_predict_agrees(&folder, best);
    let text = folder.run("plan train.sh").stdout;
    assert!(text.contains("yours") && text.contains("remove  --recompute-granularity full"), "{text}");
}

#[test]
fn where_nothing_fits_it_says_what_would() {
    let job = "plan --model llama3-70b --global-batch 64 --context-parallel 1 --tensor-parallel 8";
    let run = debubble(&format!("{job} --gpus 8 --json"));
    let gpus = run.json()["remedies"]["gpus"].as_u64().unwrap();
    assert!(run.status == 1 && run.stderr.contains(&format!("with --gpus {gpus}")), "{run:?}");
    assert_eq!([gpus - 8, gpus].map(|gpus| debubble(&format!("{job} --gpus {gpus} --top 1")).status), [1, 0]);

    let run = debubble("plan --model llama3-8b --gpus 4 --global-batch 4 --tensor-parallel 1 -p 1 --sharding none");
    assert!(run.status == 1 && run.stderr.contains("without --sharding"), "{run:?}");
}

#[test]
fn options_that_no_layout_can_meet_are_bad_input() {
    debubble(&format!("plan {DENSE} --tensor-parallel 3")).refuses_with("no layout");
    debubble(&format!("plan {DENSE} --expert-parallel 2")).refuses_with("has no experts");
    debubble("plan --model llama3-8b --gpus 4000000").refuses_with("limit");
}

#[test]
fn a_list_of_gpus_gives_the_scaling() {
    let result = debubble("plan --model llama3-8b --gpus 1,4,8 --global-batch 16 --context-parallel 1 --json").json();
    let days: Vec<Option<f64>> =
        result["scaling"].as_array().unwrap().iter().map(|point| point["days"].as_f64()).collect();
    assert!(days[0].is_none() && days[1] > days[2] && days[2].is_some(), "{days:?}");
}

#[test]
fn a_searched_schedule_is_exported_and_every_layout_is_drawn() {
    let folder = Folder::new();
    let job = "--model llama3-8b --layers 8 --gpus 4 --global-batch 8 -p 4 -v 1 --microbatch-size 1";
    let result = folder.run(&format!("plan {job} -o best.csv --json")).json();
    assert!(time(&result["searched_order"]) < time(&plans(&result)[0]));
    assert_eq!(folder.run("check best.csv").status, 0);

    let all = folder.run(&format!("plan {DENSE} --top 1000 --json")).json();
    assert_eq!(folder.run(&format!("plan {DENSE} -o chart.svg -o page.html")).status, 0);
    let chart = folder.read("chart.svg");
    assert!(chart.matches("<circle").count() > plans(&all).len(), "it lacks the layouts that take less memory");
    assert!(folder.read("page.html").contains("--tensor-model-parallel-size"));
}

#[test]
fn a_script_pays_for_an_unfused_loss_and_for_dropout() {
    let folder = Folder::new();
    let predict = |flags: &str| {
        folder.write("job.sh", SCRIPT.replace('\n', flags));
        folder.run("predict job.sh --json").json()
    };
    let fused = " --cross-entropy-loss-fusion";
    let steps = ["", fused, &format!("{fused} --cross-entropy-fusion-impl te")].map(predict);
    assert_eq!(
        steps.each_ref().map(|step| step["job"]["cross_entropy"].as_str().unwrap()),
        ["unfused", "native", "te"]
    );
    assert!(time(&steps[0]) > time(&steps[1]) && time(&steps[1]) > time(&steps[2]));
    assert!(time(&predict(" --attention-dropout 0")) < time(&steps[0]));

    // A plan fuses the loss, and keeps the dropout.
    folder.write("job.sh", SCRIPT);
    let best = &folder.run("plan job.sh --top 1 --json").json()["plans"][0];
    let flags = best["launch"].as_str().unwrap();
    assert!(flags.contains(fused) && flags.contains("--attention-dropout 0.1"), "{flags}");
}

#[test]
fn a_recipe_builds_its_model_after_its_layout_or_says_why_it_cannot_run() {
    let lines = |options: &str| {
        let result = debubble(&format!("plan {options} --framework torchtitan --top 1 --json")).json();
        serde_json::from_value::<Vec<String>>(result["plans"][0]["assignments"].clone()).unwrap()
    };
    let dense = lines("--model llama3-8b --gpus 8 --global-batch 8 --tensor-parallel 2 --tp-overlap on -p 1");
    let place = |start: &str| dense.iter().rposition(|line| line.starts_with(start)).expect(start);
    let order =
        ["from ", "config.parallelism.", "config.model = build_model_config(\"8B\"", "config = apply_transforms"];
    assert!(order.map(place).is_sorted(), "{dense:?}");
    let experts =
        lines("--model qwen3-30b-a3b --layers 4 --gpus 8 --global-batch 8 --tensor-parallel 4 --expert-parallel 2");
    assert!(matches!(&experts[..], [only] if only.starts_with("# 0.4 cannot run this layout")), "{experts:?}");
}
