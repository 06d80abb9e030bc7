#!/usr/bin/env bash
# Sourced by tools/gpu-check: what each stage checks.
: "${root:?}" "${scratch:?}" "${simulated:?}" "${limit:?}" "${data?}" "${launch[*]:-}"

if $simulated; then
  export TRAINCTL_SIM_GPUS=${TRAINCTL_SIM_GPUS:-h100,h100,h100}
  trainctl=("${launch[@]}" "$root/build/tests/trainctl-sim")
  tests=("$root/build/tests/trainctl_sim_tests" --gtest_filter='*Ops.MatchesReferenceOn_gpu/*')
  shapes=(--dataset shapes --image-shape '3,16,16' --num-examples 1536 --num-val-examples 256 --lr 0.05)
  resnet=resnet8 densenet=densenet10 batch=24 epochs=3 shapes_floor=40
else
  trainctl=("${launch[@]}" "$root/build/trainctl")
  tests=("$root/build/tests/trainctl_tests" --gtest_filter='*gpu*:CudnnPlans.*')
  shapes=(--dataset shapes)
  resnet=resnet20 densenet=densenet40 batch=128 epochs=10 shapes_floor=80
fi

# cuDNN and cuBLAS may be there only inside PyTorch's wheels.
use_wheel_libraries() {
  local folders
  folders=$(python3 -c 'import glob, sys
print(":".join(folder for path in sys.path for folder in glob.glob(path + "/nvidia/*/lib")))' 2>/dev/null) || return
  [[ -n $folders ]] || return
  export LD_LIBRARY_PATH=${LD_LIBRARY_PATH:+$LD_LIBRARY_PATH:}$folders
  note <<<"NVIDIA's libraries are those of python3's packages"
}

# The doctor asks CUDA, which obeys CUDA_VISIBLE_DEVICES; nvidia-smi does not.
find_cards() {
  "${trainctl[@]}" --version &>/dev/null || use_wheel_libraries
  limited "${trainctl[@]}" --version || return
  # What else it finds broken is for the stage tests to report.
  limited "${trainctl[@]}" doctor --json
  awk -F '"' '$2 == "topic" { topic = $4 } $2 == "state" { state = $4 }
    $2 == "detail" && topic == "GPU" { print state ": " $4 }' "$scratch/output" >"$scratch/cards"
  [[ -s $scratch/cards ]] || return
  : >"$scratch/output"
  if $simulated; then note <<<"SIMULATED cards ($TRAINCTL_SIM_GPUS): nothing here runs on a GPU"; fi
  sed 's/^ok: //' "$scratch/cards" | note
  cards=$(grep -c '^ok: ' "$scratch/cards")
}

passes_tests() {
  local status=0
  limited "${launch[@]}" "$@" --gtest_color=no --gtest_brief=0 || status=1
  awk -f "$root/tools/gpu/judge-tests.awk" "$scratch/output" >"$scratch/verdict" || status=1
  note <"$scratch/verdict"
  return $status
}

sanitizes() {
  local sanitizer only_ours=()
  # The host's own matches its driver.
  if ! sanitizer=$(command -v compute-sanitizer); then
    sanitizer=$root/build/compute-sanitizer/compute-sanitizer
    [[ ! -f $root/CMakeLists.txt ]] || limited "$root/tools/gpu/fetch-sanitizer" || return
  fi
  if [[ ! -x $sanitizer ]]; then
    note <<<"this bundle has no compute-sanitizer. Put the CUDA toolkit's on the PATH"
    return 1
  fi
  # cuDNN's kernels can overrun our buffers, but their races and barriers are their own affair.
  [[ $1 == memcheck ]] || only_ours=(--kernel-name kns=trainctl)
  # The back end checks each call's status itself, and passes over an engine that fails.
  passes_tests "$sanitizer" --tool "$1" --error-exitcode 1 --report-api-errors no "${only_ours[@]}" \
    "${tests[0]}" --gtest_filter='*Ops.MatchesReferenceOn_gpu/*:Graphs.*_gpu' || return
  grep -E '^=+ (ERROR|RACECHECK) SUMMARY: 0 ' "$scratch/output" >>"$scratch/notes"
}

train() {
  folder=$(mktemp -d -p "$scratch")
  limited "${trainctl[@]}" train --output-dir "$folder" "$@"
}

# learns PERCENT FLAG...: chance is 10%.
learns() {
  local floor=$1
  shift
  train "$@" || return
  if ! [[ $(<"$scratch/output") =~ validation\ accuracy\ (([0-9]+)[.0-9]*%) ]]; then
    note <<<"it printed no validation accuracy"
    return 1
  fi
  note <<<"validation accuracy ${BASH_REMATCH[1]}; it needs $floor%"
  ((BASH_REMATCH[2] >= floor))
}

learns_shapes() { learns "$shapes_floor" "${shapes[@]}" --num-epochs "$epochs" "$@"; }

repeats() {
  local flags=("${shapes[@]}" --network "$resnet" --batch-size "$batch" --num-epochs 2 --gpus '0,0' --deterministic)
  train "${flags[@]}" || return
  local first=$folder
  train "${flags[@]}" || return
  # cmp is not among coreutils.
  [[ -s $first/model.safetensors &&
    $(sha256sum <"$first/model.safetensors") == "$(sha256sum <"$folder/model.safetensors")" ]] && return
  note <<<"the two runs' weights differ"
  return 1
}

# For a step in bfloat16, which trainctl refuses on an older card.
if_ampere() {
  "$@" && return
  grep -m 1 'needs an Ampere' "$scratch/output" >"$scratch/refusal" || return 1
  : >"$scratch/notes"
  does_not_apply "$(<"$scratch/refusal")"
}

if_several_cards() {
  ((cards > 1)) || does_not_apply "there is one card" || return
  "$@"
}

shapes_stage() {
  # One run that hangs must leave time for the others.
  # shellcheck disable=SC2034 # steps.sh reads it.
  command_limit=$(((limit + 2) / 3))
  local one=(--network "$resnet" --batch-size "$batch") store
  step "$resnet learns shapes" learns_shapes "${one[@]}" --gpus 0
  step "and in bfloat16" if_ampere learns_shapes "${one[@]}" --gpus 0 --dtype bfloat16
  step "and $densenet in bfloat16" \
    if_ampere learns_shapes --network "$densenet" --batch-size "$batch" --gpus 0 --dtype bfloat16
  step "two workers with 1bit learn shapes" \
    learns_shapes --network "$resnet" --batch-size $((batch / 2)) --gpus 0 --kv-store dist_sync --gc-type 1bit
  step "two replicas on one card learn shapes" learns_shapes "${one[@]}" --gpus 0,0
  step "NCCL with one rank learns shapes" learns_shapes "${one[@]}" --gpus 0 --kv-store nccl
  step "--deterministic repeats bit for bit" repeats
  for store in local device nccl; do
    step "all cards together learn shapes under $store" if_several_cards learns_shapes --network "$resnet" \
      --num-gpus "$cards" --device-batch-size $(((batch + cards - 1) / cards)) --kv-store $store
  done
}

images_stage() {
  if [[ -z $data ]]; then
    step "the main job" does_not_apply "there are no real images. Pass --data-dir, here or when packing"
    return
  fi
  local images passes floor network flags codec place=(--gpus 0) sharing="sharing card 0"
  if ((cards >= 3)); then place=(--num-gpus 1) sharing="a card each"; fi
  images=$(($(cat "$data"/data_batch_[1-5].bin | wc -c) / 3073))
  if $simulated; then
    ((images <= 1536)) || images=1536
    network=resnet8 passes=3 floor=20 flags=(--num-val-examples 500 --batch-size 16 --lr 0.05)
  else
    # As many steps from a bundle's few images as from three epochs of them all.
    network=resnet110 passes=$((149999 / (images + 1) + 1)) floor=35 flags=(--batch-size 64 --warmup-epochs 1)
  fi
  for codec in none 2bit 1bit; do
    step "a server and three workers, $sharing, train $network under $codec: $passes epochs of $images images" \
      learns $floor --data-dir "$data" --num-examples "$images" --network $network --num-epochs "$passes" \
      --kv-store dist_sync -s 1 -n 3 --gc-type $codec "${place[@]}" "${flags[@]}"
  done
}

# shows LINES COMMAND...: the log has the rest.
shows() {
  local lines=$1
  shift
  limited "$@" || return
  head -n "$lines" "$scratch/output" | note
}

profile_stage() {
  local profile=(shows 16 "${trainctl[@]}" bench step --dataset shapes --gpus 0 --network)
  step "ResNet-110, op by op" "${profile[@]}" resnet110
  step "DenseNet-BC-100, op by op" "${profile[@]}" densenet100 --batch-size 64
  step "ResNet-50 in bfloat16, op by op" \
    if_ampere "${profile[@]}" resnet50 --batch-size 256 --image-shape 3,224,224 --dtype bfloat16
}

bench_stage() {
  local bench=(shows 16 python3 -u "$root/tools/benchmarks/steps.py" --gpu --rounds 1 "$1")
  # PyTorch must not load the bundle's libraries, so only trainctl is started through its launcher.
  ((${#launch[@]} == 0)) || bench+=(--trainctl "$root/tools/gpu/trainctl")
  if [[ $1 == sparse-adam ]]; then
    step "sparse Adam beside PyTorch's" "${bench[@]}"
    return
  fi
  step "$1 in bfloat16 beside eager PyTorch" if_ampere "${bench[@]}" --dtype bfloat16
  [[ $1 == resnet50 ]] || step "$1 in float32 beside eager and compiled PyTorch" "${bench[@]}" --compile
}

run_stage() {
  if $simulated && [[ $1 == *check || $1 == profile || $1 == bench-* ]]; then
    step "$1" does_not_apply "it needs a real card, and these are simulated"
    return
  fi
  case $1 in
    tests)
      step "the doctor finds nothing broken" limited "${trainctl[@]}" doctor
      step "GPU tests" passes_tests "${tests[@]}"
      ;;
    *check) step "compute-sanitizer's $1 finds nothing" sanitizes "$1" ;;
    bench-*) bench_stage "${1#bench-}" ;;
    *) "$1_stage" ;;
  esac
}
