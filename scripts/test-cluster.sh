#!/usr/bin/env bash
# A throwaway, real Kubernetes cluster for tests. Needs root and cgroup v1; pulls no images.
#   test-cluster.sh up DIR             start two nodes, or NODES; on a running cluster, only import DIR/images/*.tar
#   test-cluster.sh load DIR           import the image archive on standard input
#   test-cluster.sh down DIR           stop it and drop its state; DIR/{tools,images,logs} stay
#   DIR/enter COMMAND...               run COMMAND where the API is reachable, with KUBECONFIG set
# Images: localhost/sh-only:test (dash and nothing else), and Debian's BusyBox under the name of contd's helper.
# shellcheck disable=SC2009,SC2016
set -euo pipefail
die() { echo "test-cluster: $*" >&2; exit 1; }
[[ $# -ge 2 && $1 =~ ^(up|down|load|_control|_node)$ ]] || die "usage: $0 up|down DIR"
[[ $EUID == 0 ]] || die "must run as root"
SELF=$(realpath "$0") DIR=$(realpath -m "$2") NODES=${NODES:-2}
[[ $DIR =~ ^[[:alnum:]/._-]+$ && ! $DIR/ =~ ^/(run|var/lib|var/log)/ ]] ||
  die "DIR must be a plain path outside /run, /var/lib and /var/log"
ID=k8s-$(sha256sum <<<"$DIR" | cut -c1-8) # prefix of every namespace and cgroup made here
S=$DIR/state NET=10.199.0 PATH=$DIR/tools/bin:$PATH:/usr/sbin:/sbin

retry() { local end=$((SECONDS + 60)); until "$@" &>/dev/null; do ((SECONDS < end)) || die "timed out: $* (see $DIR/logs)"; sleep 0.2; done; }
kc() { ${INSIDE-"$DIR/enter"} kubectl --kubeconfig "$S/kubeconfig" --cache-dir "$S/cache" --request-timeout 5s "$@"; }
alive() { [[ -f $S/$1.pid && $(ip netns identify "$(<"$S/$1.pid")" 2>/dev/null) == "$ID-$1" ]]; }
run() { "$@" &>"$DIR/logs/$HOSTNAME-$1.log" & }
# Each host has its own network, PID, mount and UTS namespace: ending one process ends it all.
spawn() { # HOST VERB [ARG]
  setsid env -i PATH="$PATH" HOSTNAME="$1" INSIDE= nsenter --net="/run/netns/$ID-$1" \
    unshare --pid --kill-child --mount-proc --uts bash "$SELF" "$2" "$DIR" "${@:3}" </dev/null &>"$DIR/logs/$1.log" &
  echo $! >"$S/$1.pid"
}
install_tools() {
  "${SELF%/*}/install-packages.sh" containerd runc containernetworking-plugins busybox-static iproute2 openssl procps
  [[ -x $DIR/tools/bin/kubelet ]] || # 1.35 and later refuse cgroup v1 by default
    micromamba create -qy -p "$DIR/tools" -c conda-forge kubernetes-{server,node,client}=1.34 etcd
}
image() { # NAME CMD_JSON [TAG]: pack $S/rootfs/NAME as a `docker save` archive
  local t=$S/rootfs/$1.pack && mkdir -p "$t" && tar -C "$S/rootfs/$1" -cf "$t/layer.tar" .
  printf '{"architecture":"%s","os":"linux","config":{"Env":["PATH=/bin"],"Cmd":%s},"rootfs":{"type":"layers","diff_ids":["sha256:%s"]}}' \
    "$(dpkg --print-architecture)" "$2" "$(sha256sum "$t/layer.tar" | cut -c1-64)" >"$t/config.json"
  echo '[{"Config":"config.json","RepoTags":["'"${3-localhost/$1:test}"'"],"Layers":["layer.tar"]}]' >"$t/manifest.json"
  tar -C "$t" -cf "$DIR/images/$1.tar" manifest.json config.json layer.tar
}
make_images() {
  local r=$S/rootfs f
  mkdir -p "$r"/{pause,busybox,sh-only}/bin && mkdir -m 1777 "$r"/{busybox,sh-only}/tmp
  cp /bin/busybox "$r/pause/bin/sleep" && cp /bin/busybox "$r/busybox/bin/" && cp /bin/dash "$r/sh-only/bin/sh"
  for f in $(/bin/busybox --list); do [[ $f == busybox ]] || ln -s busybox "$r/busybox/bin/$f"; done
  for f in $(ldd /bin/dash | grep -o '/[^ ]*'); do install -D "$f" "$r/sh-only$f"; done
  image pause '["sleep","2147483647"]'; image busybox '["sh"]' busybox:1.37-musl; image sh-only '["sh"]'
}
cert() { openssl req -x509 -days 30 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256 -keyout "$S/$1.key" -out "$S/$1.crt" -subj "${@:2}" 2>>"$DIR/logs/openssl.log"; }
make_access() { # one admin identity serves every component; RBAC applies to the accounts tests create
  local leaf=(-CA "$S/ca.crt" -CAkey "$S/ca.key" -addext basicConstraints=CA:FALSE)
  cert ca /CN=test-ca; cert admin /O=system:masters/CN=admin "${leaf[@]}"
  cert api /CN=api "${leaf[@]}" -addext "subjectAltName=IP:$NET.254"
  cat >"$S/kubeconfig" <<END
--- {apiVersion: v1, kind: Config, current-context: test, contexts: [{name: test, context: {cluster: test, user: admin}}],
 clusters: [{name: test, cluster: {server: "https://$NET.254:6443", certificate-authority: $S/ca.crt}}],
 users: [{name: admin, user: {client-certificate: $S/admin.crt, client-key: $S/admin.key}}]}
END
  printf '#!/bin/sh\nPATH=%s:$PATH KUBECONFIG=%s exec nsenter --net=%s "$@"\n' \
    "$DIR/tools/bin" "$S/kubeconfig" "/run/netns/$ID-control" >"$DIR/enter" && chmod +x "$DIR/enter"
}
_control() {
  run etcd --data-dir "$S/etcd" --listen-client-urls http://127.0.0.1:2379 --advertise-client-urls http://127.0.0.1:2379
  run kube-apiserver --etcd-servers http://127.0.0.1:2379 --advertise-address "$NET.254" --service-cluster-ip-range 10.199.255.0/24 \
    --tls-cert-file "$S/api.crt" --tls-private-key-file "$S/api.key" --client-ca-file "$S/ca.crt" --authorization-mode RBAC \
    --service-account-issuer test --service-account-key-file "$S/api.crt" --service-account-signing-key-file "$S/api.key" \
    --kubelet-client-certificate "$S/admin.crt" --kubelet-client-key "$S/admin.key" --kubelet-preferred-address-types InternalIP \
    --allow-privileged --feature-gates SizeBasedListCostEstimate=false # floods the log with etcd 3.4
  retry kc get --raw /readyz
  local common=(--kubeconfig "$S/kubeconfig" --leader-elect=false --secure-port 0)
  run kube-scheduler "${common[@]}"
  run kube-controller-manager "${common[@]}" --root-ca-file "$S/ca.crt" --flex-volume-plugin-dir "$S/flex"
  wait -n # one daemon gone takes the host with it
}
_node() { # N
  local n=$S/node$1 t
  hostname "node$1"; mkdir -p "$n"/{lib,log,cni,sysctl}
  # containerd, runc, CNI and kubelet hard-code paths in these three, so each node gets its own.
  mount -t tmpfs tmpfs /run; mount --bind "$n/lib" /var/lib; mount --bind "$n/log" /var/log
  # kubelet reads the values it wants from plain files; the real tunables are read-only here.
  for t in vm kernel fs; do mount --bind -o ro "/proc/sys/$t" "/proc/sys/$t"; done
  for t in vm/{overcommit_memory=1,panic_on_oom=0} kernel/{panic=10,panic_on_oops=1,keys/root_max{keys=1000000,bytes=25000000}}; do
    echo "${t#*=}" >"$n/sysctl/${t##*/}"; mount --bind "$n/sysctl/${t##*/}" "/proc/sys/${t%=*}"
  done
  mount --make-rshared / # new peer groups: unshare has already cut the link to the machine's
  for t in $(findmnt -rnt cgroup,cgroup2 -o TARGET); do mkdir -p "$t/$ID-node$1"; done
  echo '{"cniVersion":"0.4.0","name":"pods","plugins":[{"type":"bridge","bridge":"cni0","isGateway":true,"ipam":{"type":"host-local",
    "subnet":"10.199.'"$1"'.0/24","routes":[{"dst":"10.199.0.0/16"}]}}]}' >"$n/cni/pods.conflist"
  cat >"$n/containerd.toml" <<END
version = 2
disabled_plugins = ["io.containerd.internal.v1.opt"]
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "localhost/pause:test"
restrict_oom_score_adj = true # lowering a score needs CAP_SYS_RESOURCE
cni = { bin_dir = "/usr/lib/cni", conf_dir = "$n/cni" }
END
  cat >"$n/kubelet.yaml" <<END
--- {apiVersion: kubelet.config.k8s.io/v1beta1, kind: KubeletConfiguration, authentication: {x509: {clientCAFile: $S/ca.crt}},
 cgroupDriver: cgroupfs, cgroupRoot: /$ID-node$1, protectKernelDefaults: true, oomScoreAdj: 0, failSwapOn: false,
 makeIPTablesUtilChains: false, resolvConf: "", volumePluginDir: $n/flex, nodeStatusUpdateFrequency: 2s,
 imageGCHighThresholdPercent: 100, evictionHard: {memory.available: 50Mi}}
END
  run containerd --config "$n/containerd.toml"
  retry ctr version; retry kc get --raw /readyz
  run kubelet --config "$n/kubelet.yaml" --kubeconfig "$S/kubeconfig" --node-ip "$NET.$1"
  wait -n
}
start() {
  local hub=$ID-control ns i j
  down; mkdir -p "$DIR"/{logs,images}; mkdir -m 700 "$S"; touch "$S/$ID"
  trap down EXIT # a failed start leaves only its logs
  install_tools; make_images; make_access
  # No link to the machine's network and no default route: nothing can leave the cluster.
  ip netns add "$hub"; ip -n "$hub" -b - <<<$'link set lo up\nlink add br0 up type bridge\n'"addr add $NET.254/24 dev br0"
  spawn control _control
  for i in $(seq "$NODES"); do
    ns=$ID-node$i; ip netns add "$ns"
    ip -n "$hub" link add "node$i" up master br0 type veth peer name eth0 netns "$ns"
    ip -n "$ns" -b - <<<$'link set lo up\nlink set eth0 up\n'"addr add $NET.$i/24 dev eth0"
    for j in $(seq "$NODES"); do ((i == j)) || ip -n "$ns" route add "10.199.$j.0/24" via "$NET.$j"; done
    spawn "node$i" _node "$i"
  done
  for i in $(seq "$NODES"); do retry settled "node$i"; alive "node$i" || die "node$i exited (see $DIR/logs)"; done
  retry kc get serviceaccount/default configmap/kube-root-ca.crt
  trap - EXIT
}
settled() { ! alive "$1" || [[ $(kc get node "$1" -o 'jsonpath={.spec.taints}{.status.conditions[?(@.type=="Ready")].status}') == True ]]; }
up() {
  [[ $NODES =~ ^[1-9]$ ]] || die "NODES must be 1 to 9"
  [[ -d /sys/fs/cgroup/memory ]] || die "only cgroup v1 (plain or hybrid) is supported"
  local p f healthy=true
  for p in control $(seq -f node%g "$NODES"); do alive "$p" || healthy=false; done
  if ! { $healthy && kc get --raw /readyz &>/dev/null; }; then start; fi
  for f in "$DIR"/images/*.tar; do load <"$f"; done
  echo "ready: $DIR/enter kubectl get nodes"
}
load() {
  local archive pid
  archive=$(mktemp) && cat >"$archive"
  for pid in "$S"/node*.pid; do nsenter -t "$(<"$pid")" -m -n ctr -n k8s.io images import - <"$archive" >/dev/null; done
  rm "$archive"
}
down() {
  local ns host cg
  for ns in $(ip netns list | grep -o "^$ID-[a-z0-9]*"); do
    host=${ns#"$ID-"}
    if alive "$host"; then kill -KILL "$(<"$S/$host.pid")"; fi
    retry stopped "$host"; ip netns delete "$ns"
  done
  for cg in /sys/fs/cgroup/*/"$ID"-*; do [[ ! -d $cg ]] || retry find "$cg" -depth -type d -delete; done
  if [[ -e $S/$ID ]]; then rm -rf --one-file-system "$S" "$DIR/enter"; fi # only state made here
}
stopped() { [[ ! -f $S/$1.pid ]] || ! ps -s "$(<"$S/$1.pid")" -o stat= | grep -v Z >/dev/null; }
"$1" "${@:3}"
