# shellcheck shell=bash disable=SC2154
# Hands tests to the hosts, longest first, and ends a host that hangs. The script that sources this sets the variables
# that it reads. The other end of the conversation is test/e2e/harness_queue_test.go.

queue_dir=$(dirname "${BASH_SOURCE[0]}")
default_hosts=$(($(nproc) < 4 ? $(nproc) : 4))
unlisted_seconds=30 # the length of a test that tests.txt does not list
boot_seconds=15     # how long an emulated host takes to boot on the machine that tests.txt was measured on
silent_seconds=1800 # how long a host may be silent on that machine, until its tests name their own limit

# fill_queue writes the chosen tests to $work/expected, and to $work/queue as lines of "SECONDS PATTERN".
fill_queue() {
	local top=${pattern%%/*}
	"$program" -test.list "$top" >"$work/listed"
	if [ -n "$short" ] && [ "$top" = . ] &&
		awk '!/^#/ && $3 == "short" { print $2 }' "$queue_dir/tests.txt" | grep -vxFf "$work/listed" >&2; then
		echo "The short set in test/queue/tests.txt names the tests above, which do not exist." >&2
		exit 1
	fi
	awk -v short="$short" -v skip="$skip" -v unlisted=$unlisted_seconds '
		NR == FNR { if (!/^#/) { seconds[$2] = $1; in_short[$2] = $3 == "short" }; next }
		skip != "" && skip !~ "/" && $1 ~ skip { next }
		!short || in_short[$1] { print ($1 in seconds ? seconds[$1] : unlisted), $1 }
	' "$queue_dir/tests.txt" "$work/listed" | sort -snr >"$work/chosen"
	if [ ! -s "$work/chosen" ]; then
		echo "No test matches." >&2
		exit 1
	fi
	cut -d' ' -f2 "$work/chosen" >"$work/expected"
	local seconds name
	while read -r seconds name; do
		echo "$seconds ^$name\$${pattern#"$top"}"
	done <"$work/chosen" >"$work/queue"
}

# take_test removes the queue's first line and prints it. It prints an empty line when no test is left.
take_test() {
	{
		flock 3
		printf '%s\n' "$(head -n 1 "$work/queue")"
		sed -i 1d "$work/queue"
	} 3>"$work/queue.lock"
}

# supervise starts host number $1 with the function $2, answers it, and keeps what it prints.
supervise() {
	local host=$1 start=$2 began=$SECONDS limit=$silent_seconds line status
	local console=$work/console$host
	mkfifo "$work/input$host" "$work/output$host"
	exec 4<>"$work/input$host"
	$start "$host" <&4 >"$work/output$host" 2>&1 &
	echo $! >"$work/pid$host"
	: >"$console"
	while :; do
		status=0
		IFS= read -r -t "$limit" line || status=$?
		[ $status -eq 0 ] || break
		line=${line%$'\r'}
		case $line in
		'runner: next test') take_test >&4 ;;
		'runner: booted') limit=$((silent_seconds * (1 + (SECONDS - began) / boot_seconds))) ;;
		'runner: limit '*)
			read -r _ _ limit _ <<<"$line"
			limit=$((limit * 5 / 4)) # the test's own limit comes first, because that one prints the stacks
			;;&
		*) printf '%s\n' "$line" >>"$console" && printf '[%s] %s\n' "$host" "$line" ;;
		esac
	done <"$work/output$host"
	if [ $status -gt 128 ]; then
		echo "runner: host $host was stopped after $limit s of silence" | tee -a "$console"
		kill "$(<"$work/pid$host")"
	fi
	wait || true
	rm "$work/pid$host"
}

stop_hosts() {
	local file
	for file in "$work"/pid*; do
		[ ! -e "$file" ] || kill "$(<"$file")" 2>/dev/null || true
	done
}

# run_directly is a host that is only a process on this machine.
run_directly() {
	"$program" "${flags[@]}" <&0 &
	local tests=$! status=0
	trap 'kill $tests' TERM
	wait $tests || status=$?
	echo "runner: the tests exited with $status"
}

# run_hosts starts $1 hosts with the function $2, waits for them, and prints the summary.
run_hosts() {
	local hosts=$1 start=$2 host
	trap 'echo "Interrupted."; stop_hosts' INT TERM
	for ((host = 1; host <= hosts; host++)); do
		supervise $host "$start" &
	done
	wait || wait # an interrupt ends the first
	awk -v hosts="$hosts" -v seconds=$SECONDS -f "$queue_dir/summary.awk" "$work/expected" "$work"/console*
}
