#!/bin/bash
# Plants each bug in this directory, or those named, in a copy of the tree, and fails unless the
# cluster scenario finds it, or the one that the patch names. SEEDS is how many seeds each may take.
set -euo pipefail
planted=$(dirname "$(realpath "$0")")
cd "$planted/../.."
copy=$PWD/target/planted
mkdir -p "$copy/tree"
export CARGO_TARGET_DIR=$copy/target

# Each file gets the present time, so that cargo keeps nothing that an earlier run had planted.
git ls-files -z | tar --null --files-from - --create | tar --extract --touch --directory "$copy/tree"
cd "$copy/tree"
mapfile -t all < <(basename --suffix .patch "$planted"/*.patch)
[ $# -gt 0 ] || set -- "${all[@]}"

missed=0
for bug in "$@"; do
    patch --quiet --strip 1 --no-backup-if-mismatch --input "$planted/$bug.patch"
    cargo build --quiet --workspace --bin klamm-sim
    patch --quiet --strip 1 --no-backup-if-mismatch --reverse --input "$planted/$bug.patch"
    scenario=$(sed --quiet 's/^Scenario: //p' "$planted/$bug.patch")
    report=$("$CARGO_TARGET_DIR/debug/klamm-sim" --scenario "${scenario:-cluster}" --seeds "${SEEDS:-1000}") || true
    # A panic or a stall says less than a checker that names what became of the data.
    if finding=$(grep --max-count 1 --after-context 1 --extended-regexp \
        '^(Lost|ShownThenLost|OffsetLost|Unsettled|Resurrected|Unseen|Doubled|Reordered|Two[A-Za-z]+|Diverging[A-Za-z]+):' <<<"$report"); then
        echo "$bug: $finding"
    else
        echo "$bug: MISSED: $(grep --invert-match '^ *[0-9]' <<<"$report" || true)"
        missed=1
    fi
done
exit $missed
