# shellcheck shell=bash disable=SC2154
# Sourced by tools/netlab, which has `names` and `on`.

configure_ssh() {
  mkdir -p /run/sshd /run/ssh /run/home/{root,ann}/.ssh
  ssh-keygen -q -t ed25519 -N '' -f /run/ssh/host_key
  ssh-keygen -q -t ed25519 -N '' -f /run/home/root/.ssh/id_ed25519
  cp /run/home/root/.ssh/id_ed25519.pub /run/ssh/authorized_keys
  for host in "${names[@]}"; do echo "$host $(</run/ssh/host_key.pub)"; done >/run/home/root/.ssh/known_hosts
  # ssh finds a user's files through the password file. The sntrup761 exchange would take most of a login's time.
  echo "KexAlgorithms curve25519-sha256" >/run/home/root/.ssh/config
  {
    echo "root:*:0:0::/run/home/root:/bin/bash"
    echo "ann:*:61077:61077::/run/home/ann:/bin/bash"
    grep -v -E '^(root|ann):' /etc/passwd
  } >/run/ssh/passwd
  mount --bind /run/ssh/passwd /etc/passwd
  chown -R ann /run/home/ann
  # With our paths, the hosts have the same MPI.
  cat >/run/ssh/sshd_config <<END
HostKey /run/ssh/host_key
AuthorizedKeysFile /run/ssh/authorized_keys
PidFile none
StrictModes no
SetEnv TMPDIR=$TMPDIR "PATH=$PATH" "LD_LIBRARY_PATH=${LD_LIBRARY_PATH:-}"
END
}

start_ssh() {
  for host in "${names[@]}"; do on "$host" "$(command -v sshd)" -f /run/ssh/sshd_config -E /run/ssh/log; done
}
