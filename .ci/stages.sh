# A small scheduler for `.ci/run`, which sources this file.
#
#     stage NAME [after OTHER...] -- COMMAND...
#
# starts COMMAND in the background as soon as the OTHER stages have passed, and skips it if one of
# them has not. `finish` waits for all stages, prints a summary, and fails unless all have passed.
# A stage's output is printed in one piece: when it passes, or at the very end if it fails.
#
# shellcheck shell=bash

# How long a stage's processes have to clean up after SIGTERM, before they get SIGKILL.
GRACE_SECONDS=20

# For each stage, NAME.log holds the output, and NAME.result holds "outcome start duration".
records=$PWD/target/ci
rm -rf "$records"
mkdir -p "$records"
stages=()

stage() {
    local name=$1 prerequisites=()
    shift
    if [ "$1" = after ]; then
        shift
        while [ "$1" != -- ]; do
            [[ " ${stages[*]} " = *" $1 "* ]] || { echo "$name: no earlier stage is named $1" >&2; exit 2; }
            prerequisites+=("$1")
            shift
        done
    fi
    shift
    stages+=("$name")
    # Job control gives the supervisor a process group of its own. Without it, Bash would make the
    # supervisor and all that it starts ignore SIGINT, which some tests send.
    set -m
    supervise "$@" </dev/null &
    set +m
}

# Runs the stage `$name` after its `$prerequisites`, and ends whatever it leaves running.
supervise() {
    outcome=stopped group='' start=$SECONDS
    trap 'trap "" TERM; end_group "$group"; record_result' EXIT
    trap 'exit 1' TERM

    local other
    for other in "${prerequisites[@]}"; do
        until [ -e "$records/$other.result" ]; do sleep 0.5; done
        start=$SECONDS
        [ "$(outcome_of "$other")" = passed ] || { outcome=skipped; exit; }
    done

    # The command gets a process group, and not a session: Linux may schedule each session as one
    # unit, and `nice` would then have no effect on the other stages.
    set -m
    "$@" >"$records/$name.log" 2>&1 &
    group=$!
    set +m
    if wait "$group"; then outcome=passed; else outcome=FAILED; fi
    exit
}

end_group() {
    [ -n "$1" ] && kill -TERM -- "-$1" 2>/dev/null || return 0
    # A test may have paused a server, which then cannot handle the signal.
    kill -CONT -- "-$1" 2>/dev/null || true
    local deadline=$((SECONDS + GRACE_SECONDS))
    while ((SECONDS < deadline)) && kill -0 -- "-$1" 2>/dev/null; do sleep 0.2; done
    kill -KILL -- "-$1" 2>/dev/null || true
}

record_result() {
    local duration=$((SECONDS - start))
    # The rename keeps other stages from reading half of the file.
    echo "$outcome $start $duration" >"$records/$name.partial"
    mv "$records/$name.partial" "$records/$name.result"
    # The lock keeps the output of two stages apart.
    {
        flock 9
        echo "=== $name: $outcome after $(minutes $duration)"
        [ "$outcome" != passed ] || cat "$records/$name.log"
    } 9>"$records/output.lock"
}

outcome_of() {
    cut -d ' ' -f 1 "$records/$1.result"
}

minutes() {
    printf '%d:%02d' $(($1 / 60)) $(($1 % 60))
}

finish() {
    wait
    trap - EXIT
    report
}

# Prints the output of the stages that did not pass, and then the summary. Fails unless all passed.
report() {
    local name outcome start duration status=0
    for name in "${stages[@]}"; do
        [ "$(outcome_of "$name")" != passed ] || continue
        status=1
        if [ -e "$records/$name.log" ]; then
            printf '\n=== The output of %s, which did not pass:\n' "$name"
            cat "$records/$name.log"
        fi
    done
    printf '\n%-20s %-8s %6s %6s\n' stage outcome start took
    for name in "${stages[@]}"; do
        read -r outcome start duration <"$records/$name.result"
        printf '%-20s %-8s %6s %6s\n' "$name" "$outcome" "$(minutes "$start")" "$(minutes "$duration")"
    done
    printf '%-36s %6s\n' total "$(minutes $SECONDS)"
    return $status
}

# The script ends early on a signal or on a mistake in it. Its stages then end too.
stop_stages() {
    trap '' INT TERM HUP
    jobs -pr | xargs --no-run-if-empty kill -TERM 2>/dev/null || true
    wait
    report || true
}
trap 'stop_stages; exit 1' EXIT
trap 'exit 1' INT TERM HUP
