#!/usr/bin/env bash
# Train for nine minutes on one large GPU, from the kit of pack_gpu_kit.py. Run it again to go on.
# Further arguments go to train_incondiff.py and override these. See docs/training.md.
set -euo pipefail
cd "$(dirname "$0")/.."

work=${WORK:-runs/gpu}
mkdir -p "$work/kit"
tar -xf kit/kit.tar.xz -C "$work/kit"
if compgen -G 'kit/*.whl' >/dev/null; then
  python3 -m pip install -q --no-index --no-deps --no-compile --upgrade --target "$work/site" kit/*.whl
fi

PYTHONPATH="src:$work/site" OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 exec python3 train_incondiff.py \
  --preset compact --pretrained_model_name_or_path "${FROM-src/incondiff_diffusers/checkpoint}" \
  --train_data_dir "$work/kit/train" --perceptual_model "$work/kit/lpips.safetensors" \
  --output_dir "$work/model" --resume_from_checkpoint latest --checkpoints_total_limit 2 --save_dtype float16 \
  --max_minutes 9 --max_train_steps 20000 --checkpointing_steps 2000 --validation_steps 2000 \
  --num_validation_images 48 --train_batch_size 8 --lr_scheduler linear --lr_warmup_steps 200 \
  --optimizer muon --learning_rate 1e-3 --resolution 256 --replay_margin 96 \
  --mixed_precision bf16 --compile --replay_size 7000 --dataloader_num_workers "$(($(nproc) - 1))" "$@"
