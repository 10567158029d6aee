#!/bin/sh
# Runs a suite that `probity export` wrote, and prints TAP.
#
#   run.sh [PROGRAM [TEST...]]
#
# PROGRAM is the build to test; if it is empty or missing, the one that the suite was made for. There is no sandbox.
# Exit status: 0 if every test passed, 1 if one failed, 2 if none could be run.
#
# This script is the same for every suite. All else is in data/, where a word is a line with escapes for `printf %b`.
set -u
LC_ALL=C
export LC_ALL
umask 022

# Starting processes is nearly all that a small test costs, so those that can be are started once for a batch.
batch_size=100

bail_out() {
    printf 'Bail out! %s\n' "$1" | tr -c '\n -~' '[?*]'
    exit 2
}

# Sets $word to the bytes that a line stands for. The dot keeps line feeds at their end.
decode() {
    word=$1
    case $1 in *\\*)
        word=$(printf '%b.' "$1")
        word=${word%.}
        ;;
    esac
}

read_word() {
    IFS= read -r word <"$1" && decode "$word"
}

# Sets $program to an absolute path. A name with no slash is looked for in folder $2, and then on PATH.
find_program() {
    case $1 in
    /*) program=$1 ;;
    */*) program=$2/$1 ;;
    *)
        program=$2/$1
        folders=$PATH:
        while [ ! -f "$program" ] && [ -n "$folders" ]; do
            case $folders in /*) program=${folders%%:*}/$1 ;; esac
            folders=${folders#*:}
        done
        ;;
    esac
    [ -f "$program" ] || bail_out "cannot find the program $1; name it: run.sh PROGRAM"
}

remove() {
    rm -rf "$1" 2>/dev/null || { chmod -R u+rwx "$1" && rm -rf "$1"; }
}

# Sets $count to the number of files in the scratch folder, and fails if it holds anything but files that can be read.
count_plain_files() {
    [ ! -L "$scratch" ] && [ -d "$scratch" ] && [ -r "$scratch" ] && [ -w "$scratch" ] && [ -x "$scratch" ] || return
    count=0
    for entry in "$scratch"/* "$scratch"/.[!.]* "$scratch"/..?*; do
        [ ! -L "$entry" ] || return
        [ -e "$entry" ] || continue
        [ -f "$entry" ] && [ -r "$entry" ] || return
        count=$((count + 1))
    done
}

# The files get the date that they had when the results were recorded.
set_date() {
    TZ=UTC0 find "$@" -type f -exec touch -t 200109090146.40 {} +
}

copy_fixtures() {
    cp -R "$data/fixtures" "$work" && chmod 700 "$work/fixtures" && chmod -R u+w "$work/fixtures" &&
        set_date "$work/fixtures"
}

# Both streams are pipes, as they were when the results were recorded, and each test has its own.
open_batch() (
    mkdir "$batch" && cd "$batch" && mkdir inputs stdout stderr stdout-pipes stderr-pipes reports || return
    cd "$data/inputs" && cp -- "$@" "$batch/inputs" && cd "$batch" && chmod -R u+w inputs && set_date inputs || return
    cd stdout-pipes && mkfifo -- "$@" && cd ../stderr-pipes && mkfifo -- "$@" ../lifeline
)

# Empties and fills the scratch folder. Where it holds just the last test's input, that is simply replaced.
prepare() {
    replaced=0
    [ ! -f "$data/input-is-file" ] || [ ! -f "$scratch/input" ] || replaced=1
    if ! count_plain_files || [ "$count" != "$replaced" ]; then
        remove "$scratch" && mkdir -m 700 "$scratch" || return
    fi
    [ ! -d "$work/fixtures" ] || cp -Rp "$work/fixtures/." "$scratch" || return
    stdin=$batch/inputs/$name
    [ -f "$data/input-is-file" ] || return 0
    mv -f "$stdin" "$scratch/input" && stdin=/dev/null
}

# The program is started through a link on its PATH, which is how a shell can choose its argv[0].
start() {
    set -- "PATH=$search_path"
    if [ -f "$data/probity-harness" ]; then
        set -- "$@" "PROBITY_LIBRARY=$program"
    fi
    while IFS= read -r line; do
        decode "$line"
        set -- "$@" "$word"
    done <"$test/command"
    set -- env -i "$@"
    if command -v timeout >/dev/null; then
        set -- timeout -s KILL "$seconds" "$@"
    fi
    ulimit -f "$blocks"
    cd "$scratch" && exec "$@"
}

# Saves what comes through each test's pipe for stream $1. Past the limit on output it goes on to the next.
collect() {
    stream=$1
    shift
    trap '' XFSZ
    ulimit -f "$blocks"
    cd "$batch/$stream-pipes" && exec cp -- "$@" "$batch/$stream"
}

# If standard input ends with no line, the script has died, and nothing will open the other pipes.
collect_both() {
    collect stdout "$@" &
    first=$!
    collect stderr "$@" &
    read -r line || kill "$first" "$!"
    wait
} 2>/dev/null

# Every pipe is opened whatever goes wrong, as its reader waits for that. Opening waits for the last test's to close.
run_tests() {
    for name; do
        test=$data/tests/$name
        {
            if prepare; then
                (start) <"$stdin" >&3 2>&4 3>&- 4>&- 5>&-
                { check_status "$?"; check_files; } >"$batch/reports/$name" 2>&1
            fi
        } 3>"$batch/stdout-pipes/$name" 4>"$batch/stderr-pipes/$name" 2>/dev/null
    done
}

# Prints how file $3, called $1, differs from $2. If $4 is given, $4.any stands for any contents, and $4.sed blanks the
# unchecked lines.
compare() {
    gaps=/dev/null
    if [ -n "${4-}" ]; then
        [ ! -f "$4.any" ] || return 0
        [ ! -f "$4.sed" ] || gaps=$4.sed
    fi
    if [ ! -f "$2" ]; then
        printf 'the exported suite lacks %s\n' "$2"
        return
    fi
    if { [ ! -s "$2" ] && [ ! -s "$3" ]; } || cmp -s "$2" "$3"; then
        return
    fi
    if [ ! -f "$work/scratch.sed" ]; then
        printf '%s\n' "$scratch" |
            sed -e 's/[][\\.*^$+?(){}|/]/\\&/g' -e 's|.*|s/&/\\/tmp\\/probity/g|' >"$work/scratch.sed"
    fi
    # The added line feed keeps sed from changing a last line that has none.
    { cat "$2" && echo; } >"$work/expected"
    { cat "$3" && echo; } | sed -E -f "$work/scratch.sed" -f "$data/masks.sed" -f "$gaps" >"$work/actual"
    if ! cmp -s "$work/expected" "$work/actual"; then
        printf '%s differs (- expected, + actual):\n' "$1"
        diff -u "$work/expected" "$work/actual" | sed -e 1,2d -e 42q | cut -b 1-200
    fi
}

is_kind() {
    [ -L "$2" ] && { [ "$1" = link ]; return; }
    case $1 in
    file | fixture | input) [ -f "$2" ] ;;
    folder) [ -d "$2" ] ;;
    special) [ -e "$2" ] && [ ! -f "$2" ] && [ ! -d "$2" ] ;;
    removed) [ ! -e "$2" ] ;;
    *) false ;;
    esac
}

# What an instrumented build writes is no part of a result.
entries() {
    (cd "$scratch" && find . ! -path . ! -path ./probity-cov ! -path './probity-cov/*' ! -path ./gmon.out \
        ! -name '*.gcda' ! -name '*.profraw' "$@")
}

check_files() {
    count_plain_files || { count=unknown && chmod -R u+rX "$scratch"; }
    index=0
    while IFS= read -r line; do
        index=$((index + 1))
        kind=${line%% *}
        wanted=$test/file-$index
        decode "${line#* }"
        if ! is_kind "$kind" "$scratch/$word"; then
            printf '%s in the scratch folder: expected %s\n' "$word" "$kind"
            continue
        fi
        case $kind in
        file) compare "$line" "$wanted" "$scratch/$word" "$wanted" ;;
        fixture) compare "$line" "$data/fixtures/$word" "$scratch/$word" ;;
        input) compare input "$data/inputs/$name" "$scratch/$word" ;;
        link) readlink -n "$scratch/$word" >"$work/link" && compare "$line" "$wanted" "$work/link" "$wanted" ;;
        esac
    done <"$test/files"
    if read_word "$test/entries" && [ "$word" != unchecked ] && [ "$count" != "$word" ]; then
        marks=$(entries -exec printf 'x%.0s' {} +)
        if [ "${#marks}" != "$word" ]; then
            echo "the scratch folder should have $word entries, but has these:"
            entries | sed 20q
        fi
    fi
}

check_status() {
    read_word "$test/status"
    if [ "$word" = unchecked ]; then
        [ "$1" -le 128 ] || [ "$1" -gt 192 ] || echo "expected an exit, but got status $1"
    else
        [ "$1" = "$word" ] || echo "expected status $word, but got $1"
    fi
}

# Prints the sizes and contents of these tests' streams in folder $1.
bundle() (
    folder=$1
    shift
    for stream in stdout stderr; do
        cd "$folder/$stream" && wc -c -- "$@" && cat -- "$@" || return
    done
) 2>/dev/null

has_exact_streams() {
    bundle "$data" "$@" >"$work/expected" && bundle "$batch" "$@" >"$work/actual" &&
        cmp -s "$work/expected" "$work/actual"
}

run_batch() {
    open_batch "$@" || bail_out "cannot copy the inputs"
    collect_both "$@" <"$batch/lifeline" &
    { run_tests "$@"; echo >&5; } 5>"$batch/lifeline"
    wait
    # For a few tests it is quicker to compare each.
    if [ "$#" -gt 5 ] && has_exact_streams "$@"; then streams=''; else streams='stdout stderr'; fi
    for name; do
        number=$((number + 1))
        report=$batch/reports/$name
        [ -f "$report" ] || bail_out "cannot fill the scratch folder"
        for stream in $streams; do
            compare "$stream" "$data/$stream/$name" "$batch/$stream/$name" "$data/tests/$name/$stream" >>"$report" 2>&1 ||
                [ -s "$report" ] || bail_out "cannot compare the output of $name"
        done
        if [ -s "$report" ]; then
            failed=1
            echo "not ok $number - $name"
            tr -c '\n -~' '[?*]' <"$report" | sed 's/^/# /'
        else
            echo "ok $number - $name"
        fi
    done
}

case $0 in /*) here=$0 ;; *) here=$PWD/$0 ;; esac
here=$(cd -P "${here%/*}/" && pwd) || bail_out "cannot find my own folder"
data=$here/data
if ! read_word "$data/format" || [ "$word" != "probity-export 1" ]; then
    bail_out "$data is not of the format probity-export 1"
fi
if [ -n "${1-}" ]; then
    find_program "$1" "$PWD"
else
    read_word "$data/program"
    case $word in */*) find_program "$word" "$here" ;; *) find_program "$word" /dev/null ;; esac
fi
[ "$#" = 0 ] || shift
if [ "$#" = 0 ]; then
    [ ! -s "$data/left-out" ] || sed 's/^/# left out: /' "$data/left-out"
    # A test's name has no space or wildcard in it.
    # shellcheck disable=SC2046
    set -- $(cat "$data/list")
    [ "$#" != 0 ] || bail_out "$data/list names no test"
elif [ "$#" != 1 ]; then
    [ -z "$(printf '%s\n' "$@" | sort | uniq -d)" ] || bail_out "a test is named twice"
fi
for name; do
    case $name in *[!A-Za-z0-9_-]*) false ;; esac && [ -f "$data/tests/$name/command" ] && continue
    bail_out "there is no test named $name"
done

# mkdir fails if the name is taken, by a link too.
attempt=0
until work=${TMPDIR:-/tmp}/probity-$$-$attempt && mkdir -m 700 -- "$work" 2>/dev/null; do
    attempt=$((attempt + 1))
    [ "$attempt" -lt 100 ] || bail_out "cannot make a folder in ${TMPDIR:-/tmp}"
done
work=$(CDPATH='' cd -P -- "$work" && pwd) || bail_out "cannot enter the temporary folder"
trap 'remove "$work"' EXIT
trap 'exit 2' HUP INT PIPE TERM
scratch=$work/scratch
batch=$work/batch

executable=$program
if [ -f "$data/probity-harness" ]; then
    executable=$work/probity-harness
    cp "$data/probity-harness" "$data/libprobity-harness.so" "$work" && chmod 700 "$executable"
fi
[ -x "$executable" ] || bail_out "$executable is not executable"
read_word "$data/argv0"
{ mkdir -m 700 "$work/bin" "$scratch" && ln -s "$executable" "$work/bin/$word"; } || bail_out "cannot link to the program"
read_word "$data/path" && search_path=$word
read -r seconds blocks <"$data/limits" || bail_out "$data lacks the limits"
[ ! -d "$data/fixtures" ] || copy_fixtures || bail_out "cannot copy the fixtures"

echo "1..$#"
number=0
failed=0
waiting=''
left=$#
for next; do
    waiting="$waiting $next"
    left=$((left - 1))
    [ "$((($# - left) % batch_size))" = 0 ] || [ "$left" = 0 ] || continue
    [ ! -d "$batch" ] || remove "$batch"
    # shellcheck disable=SC2086
    run_batch $waiting
    waiting=''
done
exit "$failed"
