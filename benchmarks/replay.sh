#!/usr/bin/env bash
# Times `probity test` on 1,000 small tests against a bare shell loop over the same inputs, in alternating runs.
# Usage: benchmarks/replay.sh PROBITY
set -euo pipefail
probity=$(realpath "$1")
source=$(realpath "$(dirname "$0")/../examples/interlock/interlock.c")
work=$(mktemp -d)
trap 'rm -r "$work"' EXIT
cd "$work"

cc -O2 -o prog "$source"
"$probity" gen --max-runs 1 -- ./prog >/dev/null
rm probity-suite/{inputs,expected}/*
for number in $(seq 1000); do
    printf '%064d' "$number" >"probity-suite/inputs/t$number"
    printf 'status 99\nstdout\nstderr\n' >"probity-suite/expected/t$number"
done
"$probity" test --update >/dev/null
"$probity" test

# shellcheck disable=SC2016 # The loop is for sh to expand.
loop() { sh -c 'for input in probity-suite/inputs/*; do ./prog <"$input" || :; done'; }
one_job() { "$probity" test --jobs 1; }
all_jobs() { "$probity" test; }

TIMEFORMAT=%R
for _ in $(seq 9); do
    for way in loop one_job all_jobs; do
        { time "$way" >/dev/null 2>&1; } 2>>"$way.seconds"
    done
done
for way in loop one_job all_jobs; do
    echo "$way: median $(sort -n "$way.seconds" | sed -n 5p) s, least $(sort -n "$way.seconds" | sed -n 1p) s"
done
