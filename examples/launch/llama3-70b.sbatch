#!/bin/bash
#SBATCH --job-name=llama3-70b
#SBATCH --nodes=16 --ntasks-per-node=1 --gpus-per-node=8

export CUDA_DEVICE_MAX_CONNECTIONS=1
TP=${TP:-4}
HEAD=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | head -n 1)

MODEL=(
    --num-layers 80 --hidden-size 8192 --ffn-hidden-size 28672 --vocab-size 128256
    --num-attention-heads 64 --group-query-attention --num-query-groups 8
    --swiglu --normalization RMSNorm --disable-bias-linear --untie-embeddings-and-output-weights
    --position-embedding-type rope --max-position-embeddings 8192 --hidden-dropout 0 --attention-dropout 0
)
PARALLEL=(
    --tensor-model-parallel-size "$TP" --context-parallel-size 2
    --pipeline-model-parallel-size 4 --num-virtual-stages-per-pipeline-rank 5
    --use-distributed-optimizer --overlap-grad-reduce --overlap-param-gather
)
if [ "$TP" -gt 1 ]; then
    PARALLEL+=(--sequence-parallel --tp-comm-overlap)
fi

srun torchrun --nnodes "$SLURM_NNODES" --nproc-per-node 8 --rdzv-backend c10d --rdzv-endpoint "$HEAD:29500" \
    pretrain_gpt.py "${MODEL[@]}" "${PARALLEL[@]}" \
    --bf16 --cross-entropy-loss-fusion --seq-length 8192 --micro-batch-size 1 --global-batch-size $((16 * SLURM_NNODES)) \
    --mock-data --tokenizer-type NullTokenizer --train-iters 100 --lr 1e-4
