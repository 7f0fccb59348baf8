# shellcheck shell=bash
# What systemd-faults and docker-faults share. GUEST_ARGS may have:
#   cases:N         the size of each scenario's sample (5)
#   seed:N          another sample
#   only:A,B        the scenarios whose names start like this; `controls` is one
#   users:A,B       for systemd, `dev` or `root` (both)

# setting NAME DEFAULT
setting() {
    if [[ ${GUEST_ARGS:-} =~ $1:([^ ]+) ]]; then echo "${BASH_REMATCH[1]}"; else echo "$2"; fi
}

# campaign USER GROUP. Each user draws another sample.
campaign() {
    local variables scenarios scenario output status=0
    # A case takes 1 to 3 s of an emulated processor, and on a busy host the guest gets only a part of one.
    variables="TENURE_TEST_BINARY=/usr/local/bin/tenure TENURE_TEST_SYSTEMD=1 TENURE_TEST_PATIENCE=25"
    variables+=" TENURE_TEST_FAULTS=$(setting cases 5) TENURE_TEST_SEED=$1-$(setting seed 0)"
    IFS=, read -ra scenarios <<<"$(setting only ,)"
    output=$(mktemp)
    for scenario in "${scenarios[@]}"; do
        runuser -l "$1" -c "$variables suite --test-threads 1 faults::campaign::$2::$scenario" 2>&1 |
            tee "$output" || status=1
        # A filter that matches nothing, or only ignored tests, would pass.
        grep -q 'result: ok. [1-9].* 0 ignored' "$output" || status=1
    done
    return "$status"
}
