//! The commands. Their options are declared with their specs, in `debubble-api`.

use debubble_api::{
    CaptureSpec, CheckSpec, CompareSpec, DiagnoseSpec, ExportSpec, ImportSpec, PlanSpec, PlotSpec, PredictSpec,
    ProfileSpec, ReplaySpec, SearchSpec, SimulateSpec, ValidateSpec,
};

use crate::subcommand::Subcommand;

pub fn all() -> Vec<Subcommand> {
    vec![
        predict(),
        plan(),
        simulate(),
        check(),
        capture(),
        export(),
        compare(),
        search(),
        profile(),
        import(),
        diagnose(),
        plot(),
        replay(),
        validate(),
    ]
}

fn predict() -> Subcommand {
    Subcommand {
        name: "predict",
        about: "Predict a whole training job: its step time, throughput and memory",
        argument: Some("launch"),
        examples: &[
            "predict pretrain.sbatch",
            "predict --model llama3-70b --gpus 256 --tensor-parallel 8 -p 4 -v 5 --global-batch 512",
            "predict --model mixtral-8x7b --gpus 64 --expert-parallel 8 -p 4 -o job.html",
            "predict --model config.json --framework torchtitan --gpus 64 --calibrate runs.csv",
        ],
        common: &[
            "model",
            "gpus",
            "gpu",
            "global_batch",
            "tokens",
            "tensor_parallel",
            "pipeline_parallel",
            "expert_parallel",
            "output",
        ],
        adjust: |command| command.mut_arg("launch", |arg| arg.required(false)),
        ..Subcommand::of::<PredictSpec>()
    }
}

fn plan() -> Subcommand {
    const OUTPUT: &str =
        "Draw time against memory as .svg, write a page as .html, or write the searched schedule as .csv";
    Subcommand {
        name: "plan",
        about: "Find the best parallel layouts for a model and a cluster, with their launch flags",
        argument: Some("launch"),
        examples: &[
            "plan --model llama3-8b --gpus 16 --global-batch 64",
            "plan pretrain.sbatch -o plan.html",
            "plan --model llama3-8b --gpus 8,16,32 --global-batch 64 --framework torchtitan -p 1",
        ],
        common: &["model", "gpus", "gpu", "global_batch", "tokens", "framework", "precision", "top", "output"],
        adjust: |command| {
            let command = command.mut_arg("launch", |arg| arg.required(false));
            let note = "Each option of the layout that is not given is searched, whatever its default below: the parallel \
                        sizes, the microbatch size, the schedule and its split of layers, sharding, recomputation and overlaps.";
            command
                .long_about(format!("Find the best parallel layouts for a model and a cluster.\n\n{note}"))
                .mut_arg("output", |arg| arg.help(OUTPUT).long_help(OUTPUT))
        },
        ..Subcommand::of::<PlanSpec>()
    }
}

fn simulate() -> Subcommand {
    Subcommand {
        name: "simulate",
        about: "Check a schedule, time it, and draw its timeline",
        examples: &[
            "simulate 1f1b -p 4 -m 8 --forward 2ms --backward 4ms -o timeline.svg",
            "simulate interleaved -p 4 -m 16 --model llama3-8b --transfers megatron-overlap",
            "simulate fsdp -p 8 --model llama3-8b --json",
            "simulate schedule.csv --transfer-time 200us --show critical-path -o timeline.html",
        ],
        argument: Some("schedule"),
        common: &["workers", "microbatches", "chunks", "model", "forward", "backward", "transfer_time", "output"],
        adjust: |command| command.mut_arg("why", |arg| arg.requires("json")),
        ..Subcommand::of::<SimulateSpec>()
    }
}

fn check() -> Subcommand {
    Subcommand {
        name: "check",
        about: "Prove a schedule safe or show why it is not, or read a folder of Flight Recorder dumps",
        examples: &[
            "check schedule.csv",
            "check 1f1b -p 8 --transfers batched --cold --one-queue",
            "check hangs.csv --fix -o fixed.csv",
            "check dumps/",
        ],
        argument: Some("schedule"),
        common: &["workers", "microbatches", "chunks", "transfers", "one_queue", "memory_limit", "fix", "output"],
        ..Subcommand::of::<CheckSpec>()
    }
}

fn capture() -> Subcommand {
    Subcommand {
        name: "capture",
        about: "Record what a PyTorch script communicates, with no GPU, and check it",
        examples: &["capture --nproc 4 train.py -- --steps 2", "capture --nproc 2 train.py --fix -o program.json"],
        argument: Some("script"),
        common: &["nproc", "args", "python", "max_steps", "time_limit", "fix", "output"],
        adjust: |command| {
            command
                .mut_arg("script", |arg| arg.index(1))
                .mut_arg("args", |arg| arg.long(None).index(2).last(true).num_args(1..))
        },
        ..Subcommand::of::<CaptureSpec>()
    }
}

fn export() -> Subcommand {
    Subcommand {
        name: "export",
        about: "Write a schedule in another format",
        examples: &[
            "export zb-v -p 4 -m 16 --to pytorch -o schedule.csv",
            "export interleaved --transfer-time 200us --transfers tuned --to pytorch-2.11-comms",
            "export 1f1b -p 2 -m 2 --to program",
        ],
        argument: Some("schedule"),
        common: &["workers", "microbatches", "chunks", "transfers", "to", "output", "allow_unsafe"],
        has_json: false,
        adjust: |command| command.mut_arg("to", |arg| arg.required(true)),
        ..Subcommand::of::<ExportSpec>()
    }
}

fn compare() -> Subcommand {
    Subcommand {
        name: "compare",
        about: "Rank every built-in pipeline that fits the shape, for the same model",
        examples: &[
            "compare -p 4 -m 8 --transfer-time 100us --activation 1GiB -o all.svg",
            "compare -p 4,8 -m 16-32:16 --model llama3-8b --memory-limit 70GiB --chart chart.svg",
            "compare -p 8 -m 32 --model llama3-8b --transfers megatron-overlap",
        ],
        common: &[
            "workers",
            "microbatches",
            "model",
            "transfers",
            "transfer_time",
            "activation",
            "memory_limit",
            "output",
        ],
        argument: Some("schedule"),
        adjust: |command| command.mut_arg("schedule", |arg| arg.required(false)),
        ..Subcommand::of::<CompareSpec>()
    }
}

fn search() -> Subcommand {
    const CHUNKS: &str = "Stages on each worker. Defaults to the best of 1 to 4";
    const OUTPUT: &str = "Write the winner as a PyTorch .csv, or draw it as .svg, .html or .json. May be repeated";
    Subcommand {
        name: "search",
        about: "Find the fastest schedule within a memory limit",
        examples: &[
            "search -p 4 -v 2 -m 8 --transfer-time 100us --activation 1GiB --memory-limit 8GiB",
            "search -p 4 -m 8 --model llama3-8b --memory-limit 70GiB --transfers tuned -o best.csv",
            "search -p 8 -m 32 --model llama3-8b --transfers megatron-overlap --time-limit 2s",
        ],
        common: &[
            "workers",
            "microbatches",
            "model",
            "transfers",
            "transfer_time",
            "activation",
            "memory_limit",
            "output",
        ],
        argument: Some("schedule"),
        adjust: |command| {
            command.mut_args(|arg| match arg.get_id().as_str() {
                "schedule" => arg.required(false),
                "chunks" => arg.help(CHUNKS).long_help(CHUNKS),
                "output" => arg.help(OUTPUT).long_help(OUTPUT),
                "lead" | "group_size" | "forward_only" => arg.hide(true),
                _ => arg,
            })
        },
        ..Subcommand::of::<SearchSpec>()
    }
}

fn diagnose() -> Subcommand {
    Subcommand {
        name: "diagnose",
        about: "Find out from profiler traces why a job's step was slow, and what each cause costs",
        examples: &["diagnose traces/", "diagnose traces/ --layers 32 -o stragglers.svg"],
        argument: Some("traces"),
        common: &["layers", "output"],
        ..Subcommand::of::<DiagnoseSpec>()
    }
}

fn import() -> Subcommand {
    Subcommand {
        name: "import",
        about: "Make a latency table from PyTorch profiler traces",
        examples: &["import traces/ -o table.json --schedule ran.csv", "import rank0.json.gz rank1.json.gz"],
        argument: Some("traces"),
        has_json: false,
        ..Subcommand::of::<ImportSpec>()
    }
}

fn profile() -> Subcommand {
    Subcommand {
        name: "profile",
        about: "Measure operators, a model's layers or the links on the GPU",
        examples: &[
            "profile -o operators.json",
            "profile --model llama3-8b --tensor-parallel 1,2 -o llama3-8b.json",
            "profile --model config.json --parts layer --tokens 2048,4096 -o table.json",
            "profile --links -p 8 -o links.json",
        ],
        common: &["output", "model", "tensor_parallel", "microbatch_size", "tokens", "links", "workers"],
        adjust: |command| command.mut_arg("output", |arg| arg.required(true)),
        ..Subcommand::of::<ProfileSpec>()
    }
}

fn plot() -> Subcommand {
    const OUTPUT: &str = "Draw it as .svg, or a replay also as .html or .json (for Perfetto). May be repeated";
    Subcommand {
        name: "plot",
        about: "Summarise and draw a latency table, a saved replay or a validation",
        examples: &[
            "plot llama3-8b",
            "plot llama3-70b --tensor-parallel 8 -o table.svg",
            "plot run.json -o replay.html",
        ],
        argument: Some("file"),
        adjust: |command| command.mut_arg("output", |arg| arg.help(OUTPUT).long_help(OUTPUT)),
        ..Subcommand::of::<PlotSpec>()
    }
}

fn replay() -> Subcommand {
    Subcommand {
        name: "replay",
        about: "Run a schedule on the GPU, and compare the result with the simulation",
        examples: &[
            "replay 1f1b -p 4 -m 8 --transfer-time 100us -o replay.svg",
            "replay zb-v -p 4 -m 8 --compute layers --save run.json",
            "replay dualpipe --compute train --optimizer adam --steps 5",
            "replay hangs.csv --allow-unsafe --via nccl",
        ],
        argument: Some("schedule"),
        common: &["workers", "microbatches", "compute", "via", "allow_unsafe", "save", "output"],
        ..Subcommand::of::<ReplaySpec>()
    }
}

fn validate() -> Subcommand {
    Subcommand {
        name: "validate",
        about: "Replay a fixed suite, and report how far to trust the simulation on this GPU",
        examples: &["validate", "validate --only timing -o h100", "plot h100/result.json -o timing.svg"],
        ..Subcommand::of::<ValidateSpec>()
    }
}
