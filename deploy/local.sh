#!/usr/bin/env bash
# Runs Ruvio on this machine, for trying it out: one server, or a group that fails over.
set -euo pipefail

usage() {
    cat >&2 <<END
Usage: local.sh up [--ha] | down | status

  up        One server
  up --ha   A primary, two replicas and three coordinators. Run it again to restart what has died
  down      Stops them, and keeps their data
  status    Lists them, and fails unless all are running

  RUVIO        The program [default: ruvio on PATH, or else this checkout's release build]
  LOCAL_DIR    For data, settings and logs [default: ./ruvio-local]
  LOCAL_PORT   Of the first server. The others and the coordinators take the next five [default: 6379]
END
    exit 2
}

dir=$(realpath -m "${LOCAL_DIR:-ruvio-local}")
port=${LOCAL_PORT:-6379}
host=127.0.0.1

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

# After a reboot the number may be another process's, so its directory is checked too.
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
    start "server-$number" --address "$host:$((port + number - 1))" --durability everysec "$@"
}

# Prints the first line of a reply that matches a pattern.
ask() {
    (exec 3<>"/dev/tcp/$host/$1" && printf '%s\r\nQUIT\r\n' "$2" >&3 && timeout 2 cat <&3) 2>/dev/null |
        tr -d '\r' | grep -m 1 -E "$3" || true
}

up_ha() {
    local number members="" peers=""
    start_server 1 --replication-role primary
    for number in 2 3; do
        start_server $number --replication-role replica --replication-primary "$host:$port"
    done
    for number in 1 2 3; do
        members+="{ address = \"$host:$((port + number - 1))\" }, "
        peers+="\"$number@$host:$((port + 2 + number))\", "
    done
    for number in 1 2 3; do
        mkdir -p "$dir/coordinator-$number"
        cat >"$dir/coordinator-$number/coordinator.toml" <<END
id = $number
listen = "$host:$((port + 2 + number))"
data_dir = "data"
peers = [${peers%, }]
down_after_ms = 1000

[[groups]]
name = "main"
members = [${members%, }]
END
        start "coordinator-$number" coordinator --config coordinator.toml
    done
    for _ in $(seq 600); do
        [ "$(status | grep -c '3/3,state=ok')" = 3 ] && return
        sleep 0.1
    done
    fail "the coordinators have found no primary. See $dir/*/log"
}

down() {
    local home
    # The coordinators come first, and so start no failover.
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
            echo "$(basename "$home") $address $(ask "${address##*:}" INFO '^(role|group_main):')"
        else
            echo "$(basename "$home") is down"
            outcome=1
        fi
    done
    return $outcome
}

case "$*" in
up) find_program; start_server 1; status ;;
"up --ha") find_program; up_ha; status ;;
down) down ;;
status) status ;;
*) usage ;;
esac
