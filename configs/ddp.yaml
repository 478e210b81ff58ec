# Every GPU holds the whole model. Give the count when launching:
#   accelerate launch --config_file configs/ddp.yaml --num_processes 8 train_incondiff.py ...
compute_environment: LOCAL_MACHINE
distributed_type: MULTI_GPU
mixed_precision: bf16
num_machines: 1
num_processes: 2
