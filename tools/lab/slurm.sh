# shellcheck shell=bash disable=SC2154
# Sourced by tools/netlab, which has `names`, `on` and `await`.

configure_slurm() {
  mkdir -p /run/munge /run/slurm/state
  mungekey --create --keyfile /run/munge/key
  export SLURM_CONF=/run/slurm/slurm.conf
  # The hosts share one kernel, so Slurm is kept away from its control groups. A requeued job waits for cred_expire.
  echo CgroupPlugin=cgroup/v1 >/run/slurm/cgroup.conf
  cat >$SLURM_CONF <<END
ClusterName=netlab
SlurmctldHost=${names[0]}
SlurmUser=root
AuthInfo=cred_expire=10
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=sched_interval=1,batch_sched_delay=0
SlurmdParameters=config_overrides
MailProg=/bin/true
StateSaveLocation=/run/slurm/state
SlurmctldPidFile=/run/slurm/controller.pid
SlurmctldLogFile=/run/slurm/controller.log
SlurmdPidFile=/run/slurm/%n/pid
SlurmdLogFile=/run/slurm/%n/log
SlurmdSpoolDir=/run/slurm/%n/spool
TmpFS=/run/slurm/%n/tmp
PartitionName=all Nodes=ALL Default=YES
END
  for host in "${names[@]}"; do
    mkdir -p "/run/slurm/$host"/{spool,tmp}
    echo "NodeName=$host CPUs=16" >>$SLURM_CONF
  done
}

all_idle() { [[ $(on "${names[0]}" sinfo --noheader --format %T 2>/dev/null) == idle ]]; }

start_slurm() {
  munged --force --key-file /run/munge/key --log-file /run/munge/log --pid-file /run/munge/pid --seed-file /run/munge/seed
  on "${names[0]}" slurmctld
  for host in "${names[@]}"; do on "$host" slurmd; done
  await all_idle
}
