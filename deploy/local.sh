#!/usr/bin/env bash
# Runs Ruvio on this machine, for trying it out: one server, a group that fails over, or a cluster.
set -euo pipefail

usage() {
    cat >&2 <<END
Usage: local.sh up [--ha | --cluster] | down | status

  up             One server
  up --ha        A managed group of three, and three coordinators. Run it again to restart what has died
  up --cluster   The same with two such groups, a and b, which share the slots
  down           Stops them, and keeps their data
  status         Lists them, and fails unless all are running

  RUVIO        The program [default: ruvio on PATH, or else this checkout's release build]
  LOCAL_DIR    The directory for data, settings and logs [default: ./ruvio-local]
  LOCAL_PORT   The first server's port. Other servers and coordinators take the next ports [default: 6379]
END
    exit 2
}

dir=$(realpath -m "${LOCAL_DIR:-ruvio-local}")
port=${LOCAL_PORT:-6379}
host=127.0.0.1
groups=""

fail() {
    echo "local.sh: $*" >&2
    exit 1
}

find_program() {
    local built
    built=$(dirname "$0")/../target/release/ruvio
    program=$(type -P "${RUVIO:-ruvio}" || { [ -z "${RUVIO:-}" ] && type -P "$built"; }) ||
        fail "cannot find ${RUVIO:-ruvio}. Run 'cargo build --release', or set RUVIO"
    program=$(realpath "$program")
}

# After a reboot the process id may belong to another program, so its directory is checked too.
is_running() {
    [ -f "$1/pid" ] && [ "/proc/$(cat "$1/pid")/cwd" -ef "$1" ]
}

start() {
    local home=$dir/$1
    shift
    is_running "$home" && return
    mkdir -p "$home"
    : >"$home/log"
    (cd "$home" && exec setsid "$program" "$@" </dev/null >>log 2>&1) &
    echo $! >"$home/pid"
    until grep -q 'serving on' "$home/log"; do
        kill -0 $! 2>/dev/null || fail "${home##*/} has not started: $(tail -n 1 "$home/log")"
        sleep 0.05
    done
}

start_server() {
    local number=$1
    shift
    start "server-$number" --address "$host:$((port + number - 1))" "$@"
}

# Prints the lines of the replies that match a pattern, as one line.
ask() {
    (exec 3<>"/dev/tcp/$host/$1" && printf '%s\r\nQUIT\r\n' "$2" >&3 && timeout 2 cat <&3) 2>/dev/null |
        tr -d '\r' | grep -E "$3" | paste -s -d ' ' || true
}

# Starts three servers from the given number on, and adds their group to $groups.
start_group() {
    local name=$1 first=$2 number members=""
    shift 2
    for number in "$first" $((first + 1)) $((first + 2)); do
        start_server "$number" --replication-role managed "$@"
        members+="{ address = \"$host:$((port + number - 1))\" }, "
    done
    groups+=$'\n'"[[groups]]"$'\n'"name = \"$name\""$'\n'"members = [${members%, }]"$'\n'
}

# Starts three coordinators, on the ports that follow those of the first $1 servers.
start_coordinators() {
    local base=$((port + $1 - 1)) number peers=""
    for number in 1 2 3; do
        peers+="\"$number@$host:$((base + number))\", "
    done
    for number in 1 2 3; do
        mkdir -p "$dir/coordinator-$number"
        cat >"$dir/coordinator-$number/coordinator.toml" <<END
id = $number
listen = "$host:$((base + number))"
data_dir = "data"
peers = [${peers%, }]
down_after_ms = 1000
$groups
END
        start "coordinator-$number" coordinator --config coordinator.toml
    done
}

# Waits until the text $1 appears $2 times in the status.
await_status() {
    for _ in $(seq 600); do
        [ "$(status | grep -o "$1" | wc -l)" = "$2" ] && return
        sleep 0.1
    done
    fail "not all groups are healthy. 'status' and $dir/*/log say why"
}

up_one() {
    [ ! -d "$dir/coordinator-1" ] ||
        fail "$dir is from 'up --ha', and its servers need their coordinators. Choose another LOCAL_DIR"
    start_server 1
}

up_ha() {
    start_group main 1
    start_coordinators 3
    await_status 3/3,state=ok 3
}

up_cluster() {
    start_group a 1 --cluster-group a
    groups+=$'shards = 1\nslots = ["0-8191"]\n'
    start_group b 4 --cluster-group b
    groups+=$'shards = 1\nslots = ["8192-16383"]\n'
    start_coordinators 6
    await_status 3/3,state=ok 6
    await_status cluster_known_nodes:6 6
}

# Refuses a directory that another kind of set-up created, whose data the servers would misread.
prepare() {
    find_program
    mkdir -p "$dir"
    [ ! -f "$dir/kind" ] || [ "$(cat "$dir/kind")" = "$1" ] ||
        fail "$dir is from 'up' $([ "$1" = cluster ] && echo without || echo with) --cluster. Choose another LOCAL_DIR"
    echo "$1" >"$dir/kind"
}

down() {
    local home
    # The coordinators sort first, so they are stopped before they could start a failover.
    for home in "$dir"/*/; do
        is_running "$home" || continue
        kill "$(cat "$home/pid")"
        while is_running "$home"; do sleep 0.05; done
    done
}

status() {
    local home address outcome=0
    [ -d "$dir" ] || fail "nothing has been started in $dir"
    for home in "$dir"/*/; do
        if is_running "$home"; then
            address=$(sed -n 's/.*serving on \([^ ]*\).*/\1/p' "$home/log")
            echo "$(basename "$home") $address $(ask "${address##*:}" $'INFO\r\nCLUSTER INFO' '^(role|group_.*|cluster_known_nodes):')"
        else
            echo "$(basename "$home") is down"
            outcome=1
        fi
    done
    return $outcome
}

case "$*" in
up) prepare plain; up_one; status ;;
"up --ha") prepare plain; up_ha; status ;;
"up --cluster") prepare cluster; up_cluster; status ;;
down) down ;;
status) status ;;
*) usage ;;
esac
