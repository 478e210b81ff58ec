#!/usr/bin/env bash
# Train on one large GPU from the kit of pack_gpu_kit.py, and be done within MINUTES (10). It leaves the model and all
# that resuming needs in $WORK/model.tar.gz; run it again, here or wherever that archive is put, to go on.
# Further arguments go to train_incondiff.py and override these. See docs/training.md.
set -euo pipefail
cd "$(dirname "$0")/.."

work=${WORK:-runs/gpu}
archive=$work/model.tar.gz
minutes=${MINUTES:-10}
# Seconds kept back from training. More is safer on a slow machine, and costs steps.
finishing=75 # For starting Python, saving, the last validation and the archive.
packing=20   # Of those, for the archive alone: whatever still runs by then is stopped.
if ! [[ $minutes =~ ^[1-9][0-9]*$ ]] || ((60 * minutes <= finishing)); then
  echo "error: MINUTES must be a whole number, 2 or more; got $minutes" >&2
  exit 2
fi

mkdir -p "$work/kit"
tar -xf kit/kit.tar.xz -C "$work/kit"
if compgen -G 'kit/*.whl' >/dev/null; then
  python3 -m pip install -q --no-index --no-deps --no-compile --upgrade --target "$work/site" kit/*.whl
fi
if [[ -f $archive ]]; then
  tar -xf "$archive" -C "$work" --skip-old-files
fi

pack() {
  if compgen -G "$work/model/checkpoint-*" >/dev/null; then
    tar -czf "$archive.partial" -C "$work" --exclude .partial model
    mv "$archive.partial" "$archive"
    echo "The model and its training state are in $archive"
  fi
}
trap pack EXIT

left=$((60 * minutes - SECONDS))
PYTHONPATH="src:$work/site" OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 \
  timeout --foreground --kill-after 10 "$((left > packing ? left - packing : 1))" python3 train_incondiff.py \
  --preset compact --pretrained_model_name_or_path "${FROM-src/incondiff_diffusers/checkpoint}" \
  --train_data_dir "$work/kit/train" --perceptual_model "$work/kit/lpips.safetensors" \
  --output_dir "$work/model" --resume_from_checkpoint latest --checkpoints_total_limit 2 --save_dtype float16 \
  --max_minutes "$((left > finishing ? (left - finishing) * 100 / 60 : 0))e-2" --decay_by_clock \
  --max_train_steps 1000000 --checkpointing_steps 250 --validation_steps 2000 \
  --num_validation_images 16 --train_batch_size 8 --lr_scheduler linear --lr_warmup_steps 50 \
  --optimizer muon --learning_rate 1e-3 --resolution 256 --replay_margin 96 \
  --mixed_precision bf16 --compile --replay_size 7000 --dataloader_num_workers "$(($(nproc) - 1))" "$@"
