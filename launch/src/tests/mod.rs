mod round_trip;

use debubble_model::architecture::{Architecture, Mask};
use debubble_model::job::JobOptions;
use serde_json::{Value, json};

use crate::{Given, Launch, Result, read_launch};

const MODEL: &str = "--num-layers 24 --hidden-size 1024 --num-attention-heads 16 --seq-length 2048 \
    --max-position-embeddings 2048 --vocab-size 32000 --micro-batch-size 2 --bf16";

const TOML: &str = "[model]\nname = 'llama3'\nflavor = '8B'\n[training]\nlocal_batch_size = 4\nseq_len = 8_192\n";

fn read_with(text: &str, options: Value) -> Result<Launch> {
    let options: JobOptions = serde_json::from_value(options).unwrap();
    let read_file = |name: &str| if name == "a.toml" { Ok(TOML.into()) } else { Err("no such file".into()) };
    read_launch("job", text, Given { options: &options, model: None, vocabulary: None, read_file: &read_file })
}

fn read(text: &str) -> Launch {
    read_with(text, json!({})).unwrap_or_else(|error| panic!("{text}: {error}"))
}

fn megatron(more: &str) -> String {
    format!("torchrun --nnodes 4 --nproc_per_node=8 pretrain_gpt.py {MODEL} {more}")
}

fn check_options(text: &str, expected: Value) {
    let options = serde_json::to_value(read(text).options).unwrap();
    for (name, value) in expected.as_object().unwrap() {
        assert_eq!(&options[name], value, "{name} of {text}");
    }
}

#[test]
fn megatrons_defaults_are_its_own() {
    let Architecture { mlp, attention, tied_embeddings, learned_positions, hidden_dropout, .. } =
        read(&megatron("")).model;
    assert_eq!((mlp.width, mlp.gated, mlp.bias, attention.kv_heads), (4096, false, true, 16));
    assert_eq!((tied_embeddings, learned_positions, hidden_dropout), (true, 2048, true));
    assert_eq!(read(&megatron("--swiglu")).model.mlp.width, 2688);
    assert_eq!(read(&megatron("--num-query-groups 4")).model.attention.kv_heads, 16);
    let expected = json!({"sharding": "none", "overlap_grad_reduce": "off", "sequence_parallel": "off", "tokens": 512});
    check_options(&megatron("--seq-length=512"), expected);
}

#[test]
fn layers_take_their_kinds_from_patterns() {
    let more = "--num-experts 8 --moe-layer-freq '([0]*2+[1,0]*11)' --window-size 127,0 --window-attn-skip-freq 2";
    let kinds: Vec<_> =
        read(&megatron(more)).model.layers.iter().map(|layer| (layer.has_experts, layer.mask)).collect();
    assert_eq!(
        kinds[..4],
        [(false, Mask::Window(128)), (false, Mask::Causal), (true, Mask::Window(128)), (false, Mask::Causal)]
    );
}

#[test]
fn every_way_to_split_the_pipeline_is_read() {
    for (flags, chunks, layout) in [
        ("4 --num-layers-per-virtual-pipeline-stage 2", 3, Value::Null),
        ("2 --num-virtual-stages-per-pipeline-rank 4", 4, Value::Null),
        ("2 --account-for-embedding-in-pipeline-split --account-for-loss-in-pipeline-split", 1, json!("12,12")),
        ("4 --decoder-last-pipeline-num-layers 3", 1, json!("7,7,7,3")),
        ("2 --decoder-first-pipeline-num-layers 10 --num-virtual-stages-per-pipeline-rank 2", 2, json!("5,7,5,7")),
        ("2 --pipeline-model-parallel-layout \"Et*6\\|(t*7\\|)*2,t*4L\"", 2, json!("Et*6|(t*7|)*2,t*4L")),
    ] {
        check_options(
            &megatron(&format!("--pipeline-model-parallel-size {flags}")),
            json!({"chunks": chunks, "layout": layout}),
        );
    }
}

#[test]
fn launchers_give_the_gpus() {
    for (launcher, gpus, per_node) in [
        ("#SBATCH -N 3\n##SBATCH -N 9\n#SBATCH --ntasks-per-node=4\nsrun python", 12, Some(4)),
        ("#SBATCH --nodes=2 --gres=gpu:8\nsrun torchrun --nnodes $SLURM_NNODES --nproc-per-node gpu", 16, Some(8)),
        ("#SBATCH -N 2 --ntasks-per-node 1\nsrun torchrun --nnodes $(hosts) --nproc-per-node 4", 8, Some(4)),
        ("#SBATCH -N 9\nsrun -N2 -n 16 python", 16, Some(8)),
        ("#SBATCH -N 3\nsrun torchrun --nproc-per-node 8", 24, Some(8)),
        ("mpirun -np 24 python", 24, None),
        ("torchrun --nproc-per-node 2", 2, Some(2)),
    ] {
        let launch = read(&format!("{launcher} pretrain_gpt.py {MODEL}"));
        assert_eq!((launch.options.gpus, launch.gpus_per_node), (Some(gpus), per_node), "{launcher}");
    }
    assert_eq!(read(&format!("#SBATCH --gres=gpu:h200:8\n{}", megatron(""))).gpu, Some("h200"));
}

#[test]
fn a_list_and_a_log_equal_the_script() {
    let script = read(&megatron("--use-distributed-optimizer --disable-bias-linear --fp8-format hybrid"));
    let list =
        format!("# mine\r\n{} \\ \r\n--use-distributed-optimizer\r\n--disable-bias-linear --fp8-format=hybrid", MODEL);
    assert_eq!(read_with(&list, json!({"gpus": 32})).unwrap().options, script.options);

    let table = "num_layers 24,hidden_size 1024,num_attention_heads 16,seq_length 2048,max_position_embeddings 2048,\
        vocab_size None,padded_vocab_size 32000,micro_batch_size 2,bf16 True,swiglu False,world_size 32,fp8 hybrid,\
        use_distributed_optimizer True,add_bias_linear False,cp_comm_type ['p2p'],exp_avg_dtype torch.float32";
    let lines = table.split(',').map(|row| format!(" 0:   {}\n", row.replace(' ', " ........ ")));
    let log = read(&format!("using world size: 32 (\n{}", lines.collect::<String>()));
    assert_eq!((log.model, log.options, log.warnings), (script.model, script.options, vec![]));
}

#[test]
fn torchtitan_reads_its_toml_and_then_its_flags() {
    let command = "torchrun --nnodes 2 --nproc-per-node 8 -m torchtitan.train --job.config_file a.toml";
    let expected =
        json!({"microbatch_size": 4, "global_batch": 64, "recompute": "full", "recompute_every": 2, "compile": "off"});
    check_options(command, expected);
    let more = "--parallelism.pipeline_parallel_degree 4 --parallelism.pipeline-parallel-schedule Interleaved1F1B";
    let expected =
        json!({"microbatch_size": 1, "global_batch": 16, "schedule": "interleaved", "layout": "4,5,4,4,4,4,4,3"});
    check_options(&format!("{command} {more}"), expected);
    check_options("NGPU=4 CONFIG_FILE=a.toml ./run_train.sh --training.seq_len 512", json!({"gpus": 4, "tokens": 512}));
    let ddp = "[parallelism]\ndata_parallel_replicate_degree = 4\ndata_parallel_shard_degree = 1";
    check_options(&format!("{TOML}{ddp}"), json!({"gpus": 4, "sharding": "none"}));
}

#[test]
fn faults_name_their_cause() {
    for (text, expected) in [
        (
            megatron("--tensor-model-parallel-size $TP"),
            "is unknown: line 1: $TP is not set in the file. Set it in the file, or give --tensor-parallel",
        ),
        (
            format!("[ -d x ] && A=--swiglu\n{}", megatron("$A")),
            "whether --swiglu is given is unknown: line 1: it depends on a condition",
        ),
        (megatron("").replace("--vocab-size 32000", "--tokenizer-type HuggingFaceTokenizer"), "--vocab-size is needed"),
        (format!("B=<your batch>\n{}", megatron("--global-batch-size $B")), "line 2: $B is not set"),
        (megatron("--global-batch-size 1k"), "--global-batch-size is \"1k\", and must be a whole number above 0"),
        (megatron("--pipeline-model-parallel-size 5"), "the 24 layers do not divide by 5 pipeline stages"),
        (megatron("--num-experts 8 --moe-layer-freq [1]*3"), "it lists 3 layers, and the model has 24"),
        (megatron("--hybrid-override-pattern M-M"), "a model with --hybrid-override-pattern cannot be described"),
        (format!("A='# --swiglu'\n{}", megatron("$A")), "a # after --bf16 is in quotes"),
        (megatron("–swiglu"), "has a dash or a space that is not ASCII"),
        (megatron("").replace("gpt", "bert"), "it runs pretrain_bert.py"),
        (
            format!("for t in 1 2; do {}; done", megatron("--tensor-model-parallel-size $t")),
            "it may start different jobs",
        ),
        (MODEL.into(), "the count of GPUs is unknown"),
        (TOML.into(), "the count of GPUs is unknown"),
        (TOML.replace("8B", "9B"), "in the flavor \"9B\" are not known"),
        (TOML.replace("= 4", "4"), "line 5: it cannot be read as TOML"),
        ("torchrun -m torchtitan.train --job.config_file b.toml".into(), "b.toml: no such file"),
        ("torchrun -m torchtitan.train --module llama3 --config llama3_8b".into(), "A Python recipe"),
        ("import nemo_run as run".into(), "this is Python"),
        ("# nothing\n".into(), "it is empty"),
    ] {
        let error = read_with(&text, json!({})).unwrap_err().to_string();
        assert!(error.contains(expected), "{text}: {error}");
    }
}

#[test]
fn an_option_stands_in_for_an_unknown_value() {
    let launch =
        read_with(&megatron("--tensor-model-parallel-size $TP --save $DIR"), json!({"tensor_parallel": 2})).unwrap();
    assert_eq!((launch.options.tensor_parallel, launch.warnings), (Some(2), vec![]));
}

#[test]
fn what_is_left_out_is_warned_of() {
    for (text, expected) in [
        (megatron("--optimizer-cpu-offload"), "--optimizer-cpu-offload would change the answer, and is not modelled"),
        (megatron("--optimizer muon"), "--optimizer muon would change the answer"),
        (megatron("--sequence-paralel"), "is it meant to be --sequence-parallel?"),
        (megatron("--swiglu $EXTRA"), "$EXTRA is not set in the file, so any flags that it adds are left out"),
        (megatron("").replace("--bf16", ""), "trains in float32"),
        (format!("source sizes.sh\n{}", megatron("")), "it includes sizes.sh, which is not read"),
    ] {
        let warnings = read(&text).warnings;
        assert!(matches!(&warnings[..], [warning] if warning.contains(expected)), "{text}: {warnings:?}");
    }
}
